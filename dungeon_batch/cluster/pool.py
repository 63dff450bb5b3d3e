"""Run tasks on a cluster through a bounded window, and notice when the cluster is unfit or gone."""

import asyncio
import operator
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar
from uuid import uuid4

from distributed import KilledWorker

from dungeon_batch.cluster import internals, remote
from dungeon_batch.cluster.connection import Cluster
from dungeon_batch.errors import DungeonBatchError, FatalError
from dungeon_batch.progress import Progress
from dungeon_batch.spelling import option

T = TypeVar("T")
R = TypeVar("R")

_WATCH_SECONDS = 1.0
Check = Callable[[], set[str]]  # run on every new worker; it gives what makes that one unfit


class TaskKilledWorkers(DungeonBatchError):
    """Given in place of a result. Dask blames every task of a dead worker, so this one may be innocent."""


@dataclass(frozen=True, slots=True)
class Outcome(Generic[T, R]):
    task: T
    worker: str
    result: R | DungeonBatchError


@contextmanager
def open_pool(cluster: Cluster, check: Check, progress: Progress) -> Iterator["Pool"]:
    with cluster.connected(progress) as client:
        pool = Pool(client, cluster, check)
        pool.await_workers(progress)
        yield pool


class Pool:
    def __init__(self, client: Any, cluster: Cluster, check: Check) -> None:
        self._client, self._cluster, self._check = client, cluster, check
        self._checked: set[str] = set()
        self._staffed = time.monotonic()
        self.cores = 0

    def await_workers(self, progress: Progress) -> None:
        if not self._cluster.is_local:
            self._start(self._check_scheduler()).result()
        self._start(self._watch()).result()
        if not self.cores:
            progress.say(f"Waiting up to {self._cluster.wait} s for a worker.")
        while not self.cores:
            time.sleep(0.2)
            self._start(self._watch()).result()

    def map(
        self, function: Callable[[T], R], tasks: Iterable[T], alone: bool = False
    ) -> Iterator[Outcome[T, R]]:
        """Each task with its result or its error, as they finish. With `alone`, one runs at a time."""
        waiting, label = iter(tasks), function.__name__.strip("_")
        running: dict[futures.Future[Any], tuple[T, Any]] = {}
        watch = self._start(self._watch_for_ever())
        try:
            while True:
                room = (1 if alone else 2 * max(self.cores, 1) + 2) - len(running)
                for task in islice(waiting, max(room, 0)):
                    with self._talking():
                        future = self._client.submit(
                            remote.run, remote.Call(function, task), key=f"{label}-{uuid4().hex}"
                        )
                    running[self._start(self._outcome(future))] = task, future
                if not running:
                    return
                done, _ = futures.wait([watch, *running], return_when=futures.FIRST_COMPLETED)
                if watch in done:
                    watch.result()
                for outcome in done:
                    task, future = running.pop(outcome)
                    future.release()
                    yield Outcome(task, *outcome.result())
        finally:
            watch.cancel()
            for outcome, (_, future) in running.items():
                outcome.cancel()
                future.release()  # the scheduler forgets a task that no one holds

    def results(self, function: Callable[[T], R], tasks: Iterable[T]) -> Iterator[tuple[T, R]]:
        """As `map`, but the first error ends it."""
        for outcome in self.map(function, tasks):
            if isinstance(outcome.result, DungeonBatchError):
                raise outcome.result
            yield outcome.task, outcome.result

    def _start(self, coroutine: Coroutine[Any, Any, R]) -> futures.Future[R]:
        """Run on the client's loop, so that a silent scheduler or worker can never block this thread."""
        if (loop := internals.running_loop(self._client)) is None:
            coroutine.close()
            raise FatalError("The Dask client is closed. Pass an open one.")
        return asyncio.run_coroutine_threadsafe(coroutine, loop)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            lost = isinstance(error, OSError | futures.CancelledError) or self._client.status != "running"
            if isinstance(error, DungeonBatchError) or not lost:
                raise
            raise self._lost() from None

    def _lost(self) -> FatalError:
        return FatalError(
            "The scheduler is lost. Once it is back, run the same command again: finished parts are kept."
        )

    async def _outcome(self, future: Any) -> tuple[str, Any]:
        """The name of the worker, and what the task gave."""
        try:
            with self._talking():
                worker, result = await future
        except KilledWorker as error:
            return str(error.last_worker.name), TaskKilledWorkers(
                f"{error.allowed_failures + 1} workers died while running it, last {error.last_worker.name}. "
                "Their logs say why; most often it is a lack of memory."
            )
        except ImportError as error:
            await self._watch()  # names the worker, if it is still there
            raise FatalError(f"A worker {_uninstalled(error)}") from None
        return worker, unfit(worker, str(result)) if isinstance(result, remote.UnfitWorker) else result

    async def _check_scheduler(self) -> None:
        with self._talking():
            try:
                asked = self._client.run_on_scheduler(remote.mismatch, remote.versions(False), False)
                problem = await asyncio.wait_for(asked, self._cluster.wait)
            except ImportError as error:
                problem = _uninstalled(error)
        if problem:
            raise FatalError(f"The scheduler {problem}")

    async def _watch_for_ever(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            await self._watch()

    async def _watch(self) -> None:
        """Count the cores, and check the workers that are new."""
        if self._client.status != "running":
            raise self._lost()
        with self._talking():
            threads = await asyncio.wait_for(self._client.nthreads(), self._cluster.wait)
            if not self._cluster.is_local and (new := sorted(threads.keys() - self._checked)):
                with suppress(TimeoutError):  # they are asked again, and each task checks for itself too
                    await asyncio.wait_for(self._check_workers(new), self._cluster.wait)
        self.cores = sum(threads.values())
        if threads:
            self._staffed = time.monotonic()
        elif time.monotonic() - self._staffed > self._cluster.wait:
            raise FatalError(
                f"The cluster has had no workers for {self._cluster.wait} s. Start some with `dask worker`, or raise "
                f"{option('wait')}. Finished parts are kept."
            )

    async def _check_workers(self, addresses: list[str]) -> None:
        call = remote.Call(operator.call, self._check)
        answers = await self._client.run(remote.run_beside_loop, call, workers=addresses, on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, set):
                # What the client cannot see either has changed meanwhile, which is no fault of the worker's.
                if not (unseen := answer and answer - await asyncio.to_thread(self._check)):
                    self._checked.add(address)
                    continue
                problem = min(unseen)
            elif isinstance(answer, OSError):  # a worker on its way out
                continue
            else:
                problem = str(answer) if isinstance(answer, DungeonBatchError) else _uninstalled(answer)
            known = await internals.workers(self._client)
            name = known.get(address, {}).get("name", address)
            raise unfit(name if name == address else f"{name} ({address})", problem)


def unfit(worker: str, problem: str) -> FatalError:
    return FatalError(f"Worker {worker} is unfit: {problem}")


def _uninstalled(error: BaseException) -> str:
    return f"cannot run dungeon-batch ({error}). Install the client's version there."
