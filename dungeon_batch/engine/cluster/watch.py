"""Monitor a cluster: count its cores, check the workers that join, and notice if it stalls or is lost."""

import asyncio
import operator
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dungeon_batch.engine.cluster import internals, on_worker
from dungeon_batch.engine.cluster.connection import Cluster
from dungeon_batch.errors import DungeonBatchError, FatalError, listed, option

_WATCH_SECONDS = 1.0
WorkerCheck = Callable[[], set[str]]  # runs on every new worker, and returns its problems
OnLost = Callable[[str], None]  # told the name of each worker that leaves while tasks run


class Watch:
    """Monitors one cluster. Its coroutines run on the client's loop."""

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
                raise lost() from None
            raise

    async def check_scheduler(self) -> None:
        """Fail if the scheduler has other versions than the client."""
        with self.scheduler_calls():
            try:
                asked = self._client.run_on_scheduler(on_worker.mismatch, on_worker.versions(False), False)
                problem = await asyncio.wait_for(asked, self._cluster.wait)
            except ImportError as error:
                problem = uninstalled(error)
        if problem:
            raise FatalError(f"The scheduler {problem}")

    async def keep_watching(self, keys: Collection[str]) -> None:
        """Call `look` every second. `keys` is the caller's live set of the tasks that it waits for."""
        self.saw_work()  # a cluster may shrink to nothing while it has no tasks
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            await self.look(keys)

    async def look(self, keys: Collection[str] = ()) -> None:
        """Count the cores, check the workers that are new, and fail if the cluster has stalled for too long."""
        if self._client.status != "running":
            raise lost()
        with self.scheduler_calls():
            threads, stuck = await asyncio.wait_for(self._survey(keys), self._cluster.wait)
        await self.notice_losses()
        if not self._cluster.is_local and (new := sorted(threads.keys() - self._checked)):
            with suppress(TimeoutError):  # they are asked again, and each task checks for itself too
                await asyncio.wait_for(self._check_workers(new), self._cluster.wait)
        self.workers, self.cores = len(threads), sum(threads.values())
        if stuck is None:
            self.saw_work()
        elif time.monotonic() - self._last_working > self._cluster.wait:
            raise _stalled(stuck, self._cluster.wait)

    async def notice_losses(self) -> None:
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
        """Return the threads of each working worker, and the paused workers' names if no work can go on, else None."""
        threads = await internals.running_threads(self._client)
        paused = {}
        if len(await self._client.nthreads()) > len(threads):  # spares a large cluster the full description
            known = await internals.workers(self._client)
            paused = {address: worker for address, worker in known.items() if worker["status"] == "paused"}
        if any(map(internals.is_executing, paused.values())):  # it may resume once its task has ended
            return threads, None
        # Dask leaves a paused worker the tasks that it was given, however idle the others are.
        if threads and not (paused and keys and await self._hold_all(list(paused), keys)):
            return threads, None
        return threads, sorted(str(worker["name"]) for worker in paused.values())

    async def _hold_all(self, addresses: list[str], keys: Collection[str]) -> bool:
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
                problem = str(answer) if isinstance(answer, DungeonBatchError) else uninstalled(answer)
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


def lost() -> FatalError:
    return FatalError(
        "The scheduler is lost. Once it is back, run the same command again: finished parts are kept."
    )


def unfit(worker: str, problem: str) -> FatalError:
    return FatalError(f"Worker {worker} is unfit: {problem}")


def uninstalled(error: BaseException) -> str:
    return f"cannot run dungeon-batch ({error}). Install the client's version there."
