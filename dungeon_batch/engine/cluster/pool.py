"""Run tasks on a cluster, a limited number at a time, and fail if the cluster stalls, is lost or has unfit workers."""

import asyncio
import operator
import time
from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Generic, TypeVar
from uuid import uuid4

from distributed import KilledWorker

from dungeon_batch.engine.cluster import internals, on_worker
from dungeon_batch.engine.cluster.connection import Cluster
from dungeon_batch.engine.progress import Progress
from dungeon_batch.errors import DungeonBatchError, FatalError, listed, option

T = TypeVar("T")
R = TypeVar("R")

# An adaptive cluster asks for a core for every five seconds of work that its scheduler can see. So on a cluster that
# may grow, many more tasks are submitted than can run, up to this number and these bytes of pickles.
_BACKLOG, _BACKLOG_PER_CORE, _BACKLOG_BYTES = 2048, 16, 2**26
_POLL_SECONDS = 1.0
WorkerCheck = Callable[[], set[str]]  # runs on every new worker, and returns its problems
OnLost = Callable[[str], None]  # told the name of each worker that leaves while tasks run


class TaskKilledWorkers(DungeonBatchError):
    """Workers died while running a task. Dask blames all tasks of a dead worker, so another may be the cause."""


@dataclass(frozen=True, slots=True)
class TaskResult(Generic[T, R]):
    """A task, the worker that ran it, and its result or its error."""

    task: T
    worker: str
    result: R | DungeonBatchError


@dataclass(frozen=True, slots=True)
class _Submitted(Generic[T]):
    """A task that has been submitted, with the size of its pickle."""

    task: T
    future: Any
    size: int


@contextmanager
def open_pool(
    cluster: Cluster, check: WorkerCheck, progress: Progress, on_lost: OnLost | None = None
) -> Iterator["Pool"]:
    """Yield a pool once the cluster has a worker that passes `check`.

    If the check has a true `needs_this_process`, the default cluster starts no processes.
    """
    with cluster.connected(progress, getattr(check, "needs_this_process", False)) as client:
        pool = Pool(client, cluster, check, on_lost)
        pool.await_workers(progress)
        yield pool


class Pool:
    """Runs functions on a cluster's workers, while a `_Monitor` checks the cluster."""

    def __init__(self, client: Any, cluster: Cluster, check: WorkerCheck, on_lost: OnLost | None) -> None:
        self._client, self._cluster = client, cluster
        self._monitor = _Monitor(client, cluster, check, on_lost)

    @property
    def cores(self) -> int:
        """The number of cores to divide the work for, including those that may still join."""
        cores, workers = self._monitor.cores, max(self._monitor.workers, 1)
        requested = 0 if self._cluster.is_local else internals.requested_workers(self._client)
        return max(cores, requested * cores // workers, self._cluster.expected_cores)

    @property
    def is_fixed(self) -> bool:
        """Whether the cluster is known not to scale by itself."""
        return self._cluster.is_local or internals.is_fixed(self._client)

    def await_workers(self, progress: Progress) -> None:
        """Wait until a worker can take tasks. Fail if none can within the cluster's `wait`."""
        if self._client.status in ("closing", "closed"):  # a closed client may still have its cluster's loop
            raise _closed()
        if not self._cluster.is_local:
            self._start(self._monitor.check_scheduler()).result()
            # An adaptive cluster starts no worker until it has a task, and keeps one while it holds a result.
            self._cluster.at_close(self._submit("wake-up", abs, 0).release)
        self._start(self._monitor.poll()).result()
        if not self._monitor.cores:
            progress.say(f"Waiting up to {self._cluster.wait} s for a worker.")
        while not self._monitor.cores:
            time.sleep(0.2)
            self._start(self._monitor.poll()).result()

    def map(
        self, function: Callable[[T], R], tasks: Iterable[T], alone: bool = False
    ) -> Iterator[TaskResult[T, R]]:
        """Yield each task with its result or its error, as they finish. With `alone`, one runs at a time."""
        waiting, label = iter(tasks), function.__name__.strip("_")
        running: dict[futures.Future[Any], _Submitted[T]] = {}
        keys: set[str] = set()
        held_bytes = 0
        finished: SimpleQueue[futures.Future[Any]] = SimpleQueue()
        polling = self._start(self._monitor.keep_polling(keys))
        polling.add_done_callback(finished.put)
        try:
            while True:
                # Finished tasks are handled first, so that a failure does not wait for the backlog to fill.
                while not running or (
                    not alone and self._has_room(len(running), held_bytes, backlog=finished.empty())
                ):
                    try:
                        task = next(waiting)
                    except StopIteration:
                        break
                    call = on_worker.Call(function, task)
                    future = self._submit(label, on_worker.run, call)
                    outcome = self._start(self._outcome(future))
                    running[outcome] = _Submitted(task, future, call.size)
                    keys.add(future.key)
                    held_bytes += call.size
                    outcome.add_done_callback(finished.put)
                if not running:
                    self._start(self._monitor.report_lost_workers()).result()  # since the last poll
                    return
                outcome = finished.get()
                if outcome.cancelled():  # the client has closed its loop
                    raise _closed()
                worker, result = outcome.result()  # `polling` ends only by raising
                submitted = running.pop(outcome)
                keys.remove(submitted.future.key)
                held_bytes -= submitted.size
                self._monitor.saw_work()
                yield TaskResult(submitted.task, worker, result)
        finally:
            polling.cancel()
            if loop := internals.running_loop(self._client):
                loop.call_soon_threadsafe(
                    _cancel_unfinished, [submitted.future for submitted in running.values()]
                )

    def results(self, function: Callable[[T], R], tasks: Iterable[T]) -> Iterator[tuple[T, R]]:
        """Yield each task with its result, as they finish, and raise the first error."""
        for outcome in self.map(function, tasks):
            if isinstance(outcome.result, DungeonBatchError):
                raise outcome.result
            yield outcome.task, outcome.result

    def _has_room(self, tasks: int, size: int, backlog: bool) -> bool:
        """Return True if another task may be submitted, given the number and bytes of those that are running."""
        cores = max(self._monitor.cores, 1)
        if tasks < 2 * cores + 2:
            return True
        if not backlog or self.is_fixed:
            return False
        return tasks < _BACKLOG + _BACKLOG_PER_CORE * cores and size < _BACKLOG_BYTES

    def _submit(self, label: str, function: Callable[[Any], Any], argument: object) -> Any:
        with self._monitor.scheduler_calls():
            return self._client.submit(function, argument, key=f"{label}-{uuid4().hex}")

    def _start(self, coroutine: Coroutine[Any, Any, R]) -> futures.Future[R]:
        """Start a coroutine on the client's loop, so that a silent scheduler or worker cannot block this thread."""
        if (loop := internals.running_loop(self._client)) is None:
            coroutine.close()
            raise _closed()
        return asyncio.run_coroutine_threadsafe(coroutine, loop)

    async def _outcome(self, future: Any) -> tuple[str, Any]:
        """Wait for a task, and return its worker's name with its result or its error.

        Never cancel this: a client fetches the results of all its users in one shared call, which would end too.
        """
        try:
            worker, result = await future
        except KilledWorker as error:
            return str(error.last_worker.name), TaskKilledWorkers(
                f"{error.allowed_failures + 1} workers died while running it, last {error.last_worker.name}. "
                "Their logs say why; most often it is a lack of memory."
            )
        except ImportError as error:
            await self._monitor.poll()  # names the worker, if it is still there
            raise FatalError(f"A worker {_not_installed(error)}") from None
        except (OSError, futures.CancelledError) as error:
            if future.status == "error":  # the task itself raised it
                raise
            is_connected = self._client.status == "running" and not internals.lost_scheduler(error)
            if isinstance(error, OSError) or not is_connected:
                raise _lost_scheduler() from None
            raise FatalError(
                "The job's tasks were cancelled, or the cluster was restarted. Run the same command again: "
                "finished parts are kept."
            ) from None
        finally:
            future.release()  # the scheduler forgets a task that no one holds
        if isinstance(result, on_worker.UnfitWorker):
            return worker, unfit(worker, str(result))
        if isinstance(result, on_worker.SystemFailure):
            return worker, FatalError(f"A task failed on worker {worker}: {result}")
        return worker, result


def _cancel_unfinished(unwanted: list[Any]) -> None:
    """Cancel the unfinished futures. Finished ones are left, or the client would warn of a missing result."""
    for future in unwanted:
        if not future.done():
            future.release()


def _closed() -> FatalError:
    return FatalError("The Dask client is closed. Pass an open one.")


class _Monitor:
    """Counts a cluster's cores, checks the workers that join, and notices a stall. It runs on the client's loop."""

    def __init__(self, client: Any, cluster: Cluster, check: WorkerCheck, on_lost: OnLost | None) -> None:
        self._client, self._cluster, self._check, self._on_lost = client, cluster, check, on_lost
        self._names: dict[str, str] = {}  # of the workers, by address
        self._checked: set[str] = set()
        self._last_working = time.monotonic()
        self.workers = self.cores = 0  # of those that take tasks

    def saw_work(self) -> None:
        """Restart the time after which the cluster counts as stalled."""
        self._last_working = time.monotonic()

    @contextmanager
    def scheduler_calls(self) -> Iterator[None]:
        """Report a connection error in the block as a lost scheduler."""
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) or self._client.status != "running":
                raise _lost_scheduler() from None
            raise

    async def check_scheduler(self) -> None:
        """Fail if the scheduler has other versions than the client."""
        with self.scheduler_calls():
            try:
                versions = on_worker.versions(worker=False)
                asked = self._client.run_on_scheduler(on_worker.mismatch, versions, False)
                problem = await asyncio.wait_for(asked, self._cluster.wait)
            except ImportError as error:
                problem = _not_installed(error)
        if problem:
            raise FatalError(f"The scheduler {problem}")

    async def keep_polling(self, keys: Collection[str]) -> None:
        """Call `poll` every second. `keys` is the caller's live set of the tasks that it waits for."""
        self.saw_work()  # a cluster may shrink to nothing while it has no tasks
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self.poll(keys)

    async def poll(self, keys: Collection[str] = ()) -> None:
        """Count the cores, check the workers that are new, and fail if the cluster has stalled for too long."""
        if self._client.status != "running":
            raise _lost_scheduler()
        with self.scheduler_calls():
            threads, paused = await asyncio.wait_for(self._survey(keys), self._cluster.wait)
        await self.report_lost_workers()
        if not self._cluster.is_local and (new := sorted(threads.keys() - self._checked)):
            with suppress(TimeoutError):  # the next poll asks again, and each task checks versions too
                await asyncio.wait_for(self._check_workers(new), self._cluster.wait)
        self.workers, self.cores = len(threads), sum(threads.values())
        if paused is None:
            self.saw_work()
        elif time.monotonic() - self._last_working > self._cluster.wait:
            raise _stalled(paused, self._cluster.wait)

    async def report_lost_workers(self) -> None:
        """Tell `on_lost` of the workers that have left. One that was restarted has a new address."""
        if self._on_lost is None:
            return
        with self.scheduler_calls():
            addresses = await asyncio.wait_for(self._client.nthreads(), self._cluster.wait)
            if addresses.keys() - self._names.keys():
                known = await asyncio.wait_for(internals.workers(self._client), self._cluster.wait)
                self._names |= {
                    address: str(worker["name"]) for address, worker in known.items() if address in addresses
                }
        for address in self._names.keys() - addresses.keys():
            self._on_lost(self._names.pop(address))

    async def _survey(self, keys: Collection[str]) -> tuple[dict[str, int], list[str] | None]:
        """Return the threads of each worker that takes tasks, and why the cluster is stalled.

        The second is None if work can go on. Otherwise it names the paused workers, and is empty if there are none.
        """
        threads = await internals.running_threads(self._client)
        paused = {}
        # Describing every worker is slow on a large cluster, so that is done only if some take no tasks.
        if len(await self._client.nthreads()) > len(threads):
            known = await internals.workers(self._client)
            paused = {address: worker for address, worker in known.items() if worker["status"] == "paused"}
        if any(map(internals.is_executing, paused.values())):  # it may resume once its task has ended
            return threads, None
        # Dask never moves tasks away from a paused worker, even if the others are idle.
        if threads and not (paused and keys and await self._have_all_tasks(list(paused), keys)):
            return threads, None
        return threads, sorted(str(worker["name"]) for worker in paused.values())

    async def _have_all_tasks(self, addresses: list[str], keys: Collection[str]) -> bool:
        """Return True if all these tasks are assigned to these workers."""
        assigned = await self._client.processing()
        return set(keys) <= {key for address in addresses for key in assigned.get(address, ())}

    async def _check_workers(self, addresses: list[str]) -> None:
        """Run the check on these workers, and fail if one has a problem that the client does not have."""
        call = on_worker.Call(operator.call, self._check)
        with self.scheduler_calls():
            answers = await self._client.run(
                on_worker.run_beside_loop, call, workers=addresses, on_error="return"
            )
        for address, answer in answers.items():
            if isinstance(answer, set):
                # A problem that the client has too, such as a deleted file, is not the worker's fault.
                if not (unseen := answer and answer - await asyncio.to_thread(self._check)):
                    self._checked.add(address)
                    continue
                problem = min(unseen)
            elif isinstance(answer, OSError):  # the worker is shutting down
                continue
            else:
                problem = str(answer) if isinstance(answer, DungeonBatchError) else _not_installed(answer)
            with self.scheduler_calls():
                known = await internals.workers(self._client)
            name = known.get(address, {}).get("name", address)
            raise unfit(name if name == address else f"{name} ({address})", problem)


def _stalled(paused: list[str], wait: int) -> FatalError:
    if not paused:
        return FatalError(
            f"The cluster has had no workers for {wait} s. Start some with `dask worker`, or raise "
            f"{option('wait')}. Finished parts are kept."
        )
    return FatalError(
        f"The job has made no progress for {wait} s, since Dask has paused workers that are short of memory: "
        f"{listed(paused, most=3)}. Restart them with a higher memory limit or fewer threads, or raise "
        f"{option('wait')}. Finished parts are kept."
    )


def _lost_scheduler() -> FatalError:
    return FatalError(
        "The scheduler is lost. Once it is back, run the same command again: finished parts are kept."
    )


def unfit(worker: str, problem: str) -> FatalError:
    """Return the error for a worker that cannot run our tasks, such as one that does not see the files."""
    return FatalError(f"Worker {worker} is unfit: {problem}")


def _not_installed(error: BaseException) -> str:
    return f"cannot run dungeon-batch ({error}). Install the client's version there."
