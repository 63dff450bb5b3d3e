"""Making a part, on a worker: what `generate` and `solve` have in common."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.cluster.remote import worker_name
from dungeon_batch.errors import DamagedFileError, DungeonBatchError, FatalError
from dungeon_batch.grids.batch import Batch
from dungeon_batch.inputs.opening import Failure
from dungeon_batch.labels.added import added_schema, solve_batch
from dungeon_batch.labels.compute import Labeller
from dungeon_batch.outputs import receipts
from dungeon_batch.outputs.claim import Run
from dungeon_batch.outputs.receipts import Receipt
from dungeon_batch.parquet.writer import KeyValues, Writer
from dungeon_batch.planning.plan import Partition
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import Settings
from dungeon_batch.stores.store import DiskFullError, retried
from dungeon_batch.version import __version__

EXAMPLES = 5


@dataclass(frozen=True, slots=True)
class Work:
    """All that the tasks of one run share."""

    run: Run
    settings: Settings
    schema: Schema
    stop_at_reject: bool
    make: Callable[["Work", Partition], Receipt]


def make_parts(task: tuple[Work, tuple[Partition, ...]]) -> list[Receipt | Failure]:
    work, partitions = task
    return [_make_part(work, partition) for partition in partitions]


def _make_part(work: Work, partition: Partition) -> Receipt | Failure:
    try:
        return retried(lambda: work.make(work, partition))
    except (FatalError, DiskFullError):
        raise
    except (DungeonBatchError, MemoryError, pa.ArrowException) as error:
        return failure(partition, error)


def failure(partition: Partition, error: Exception) -> Failure:
    cause = error if isinstance(error, DungeonBatchError) else f"{type(error).__name__}: {error}"
    path = partition.source.path if partition.source else ""
    return Failure(path, f"{partition}: {cause}", isinstance(error, DamagedFileError))


def rejection(path: str, row: int, code: int) -> FatalError:
    return FatalError(
        f"{path}, row {row}: {codes.explain(code)}. "
        "Mend the row, or leave out --on-error fail to keep it with its code."
    )


class Part:
    """Solves the batches that it is given, writes them, and keeps the counts and times for the receipt."""

    def __init__(self, work: Work, partition: Partition, writer: Writer) -> None:
        self._work, self._partition, self._writer = work, partition, writer
        self._path = partition.source.path if partition.source else ""
        self._worker, self._started, self._lap = worker_name(), time.time(), time.perf_counter()
        self._seconds = dict.fromkeys(("read", "solve", "write"), 0.0)
        self._errors: Counter[str] = Counter()
        self._examples: list[tuple[int, str]] = []
        self._cells = self._attempts = self._rows = 0

    @property
    def next_row(self) -> int:
        return self._partition.first_row + self._rows

    def _spent(self, stage: str) -> None:
        began, self._lap = self._lap, time.perf_counter()
        self._seconds[stage] += self._lap - began

    def add(
        self, columns: dict[str, pa.Array], batch: Batch, routes: pa.Array | None = None, attempts: int = 0
    ) -> None:
        """The time since the last call counts as reading, or drawing, this batch."""
        self._work.run.check_now_and_then()
        self._count(batch)
        self._spent("read")
        settings = self._work.settings
        if settings.solve:
            added = solve_batch(Labeller(batch, self._path, self.next_row), settings, self._worker, routes)
            columns = columns | dict(zip(added_schema(settings).names, added, strict=True))
        self._spent("solve")
        self._writer.write(pa.RecordBatch.from_arrays(list(columns.values()), list(columns)))
        self._rows, self._attempts = self._rows + len(batch), self._attempts + attempts
        self._spent("write")

    def _count(self, batch: Batch) -> None:
        self._cells += int(batch.counts.sum())
        if len(bad := np.flatnonzero(batch.codes)):
            if self._work.stop_at_reject:
                raise rejection(self._path, self.next_row + int(bad[0]), batch.codes[bad[0]])
            self._errors.update(
                {codes.NAMES[c]: int(n) for c, n in enumerate(np.bincount(batch.codes)) if c and n}
            )
            room = bad[: EXAMPLES - len(self._examples)]
            self._examples += [(self.next_row + int(d), codes.NAMES[batch.codes[d]]) for d in room]

    def end_group(self, index: int) -> None:
        self._spent("read")
        self._writer.end_group(index)
        self._spent("write")

    def finish(self, inherited: KeyValues, not_copied_because: str) -> Receipt:
        made = []

        def key_values(digest: str) -> KeyValues:
            self._spent("write")
            made.append(self._receipt(digest, not_copied_because))
            return {**inherited, **receipts.encode(made[0])}

        self._writer.finish(key_values)
        return made[0]

    def _receipt(self, digest: str, reason: str) -> Receipt:
        partition = self._partition
        return Receipt(
            format=receipts.FORMAT,
            name=partition.name,
            package=__version__,
            settings=self._work.settings,
            int96=tuple(sorted(self._work.schema.int96)),
            source=partition.source,
            layout=partition.layout,
            start=partition.start,
            stop=partition.stop,
            first_row=partition.first_row,
            rows=self._rows,
            cells=self._cells,
            errors=dict(self._errors),
            examples=tuple(self._examples),
            attempts=self._attempts,
            digest=digest,
            writer="encode" if reason else "copy",
            writer_reason=reason,
            worker=self._worker,
            started=self._started,
            read_seconds=self._seconds["read"],
            solve_seconds=self._seconds["solve"],
            write_seconds=self._seconds["write"],
        )
