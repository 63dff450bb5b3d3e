"""The counts, times and sampled rows of a part in the making, which become its receipt.

`doubles.py` looks for the sampled rows in other files, once their own input is gone.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import xxhash
from msgspec.structs import replace

from dungeon_batch import codes
from dungeon_batch.engine.jit.compiling import Array, work_clock
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.errors import FatalError, option
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.layout import Layout
from dungeon_batch.inputs.formats.format import Piece
from dungeon_batch.job.plan import IdPartition, Partition
from dungeon_batch.outputs.receipts import EXAMPLES, FORMAT, GenerateReceipt, Receipt, Segment, SolveReceipt
from dungeon_batch.solver.labels.facts import grid_hashes
from dungeon_batch.version import __version__

SAMPLED_ROWS, _SAMPLED_COLUMNS = 7, 16  # of a segment
GRID = ""  # the key of a sample's grid; its other keys are column names in lower case
# These columns are not sampled, since rewriting a file changes them.
_ROW_LABELS = {"source_file", "source_row", "__index_level_0__", "__null_dask_index__"}
_ROW_LABELS |= {"index", "unnamed: 0", "column_1"}  # pandas' index, after `reset_index` or through CSV
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

Samples: TypeAlias = dict[str, bytes]  # by column, a little-endian 32-bit hash of each sampled row


def rejection(path: str, row: int, code: int, explanation: str = "") -> FatalError:
    return FatalError(
        f"{path}, row {row}: {codes.explain(code, explanation)}. "
        f"Mend the row, or leave out {option('on_error', 'fail')} to keep it with its code."
    )


class SegmentStats:
    """Counts the rows of one segment as they are solved. `blank` is its record, without those counts."""

    def __init__(self, blank: Segment, telling_columns: Sequence[str]) -> None:
        self.blank, self._telling = blank, telling_columns
        self._errors: Counter[str] = Counter()
        self._examples: list[tuple[int, str]] = []
        self._explanations: list[str] = []
        self._to_sample, self._samples = _sampled_rows(blank.rows), defaultdict[str, bytes](bytes)
        self._cells = self._rows = 0

    @property
    def next_row(self) -> int:
        return self.blank.first_row + self._rows

    def count(self, table: pa.RecordBatch, dungeons: Batch, places: range, stop_at_reject: bool) -> None:
        """Count the segment's next rows, which lie at these places of a batch."""
        own = dungeons.codes[places.start : places.stop]
        if own.any():
            self._count_rejects(dungeons, places, stop_at_reject)
        ahead = [row - self._rows for row in self._to_sample if 0 <= row - self._rows < len(places)]
        if sampled := [places.start + place for place in ahead if not own[place]]:
            for name, hashes in hash_rows(table, self._telling, dungeons, np.array(sampled)).items():
                self._samples[name] += hashes.tobytes()
        self._cells += int(dungeons.counts[places.start : places.stop].sum())
        self._rows += len(places)

    def _count_rejects(self, dungeons: Batch, places: range, stop_at_reject: bool) -> None:
        rejected = places.start + np.flatnonzero(dungeons.codes[places.start : places.stop])
        for place in rejected[: max(EXAMPLES - len(self._examples), 0)].tolist():
            row, code = self.next_row + place - places.start, dungeons.codes[place]
            if stop_at_reject:
                raise rejection(self.blank.source.path, row, code, dungeons.explanation(place))
            self._examples.append((row, codes.NAMES[code]))
            self._explanations.append(dungeons.explanation(place))
        for number, count in enumerate(np.bincount(dungeons.codes[rejected]).tolist()):
            if count:
                self._errors[codes.NAMES[number]] += count

    def segment(self) -> Segment:
        """Return the segment with its counts. If the answers were copied and no row was solved, that is `blank`."""
        if not self._rows:
            return self.blank
        return replace(
            self.blank,
            rows=self._rows,
            cells=self._cells,
            errors=dict(self._errors),
            examples=tuple(self._examples),
            explanations=tuple(self._explanations) if any(self._explanations) else (),
            samples=as_samples(self._samples),
        )


class PartStats:
    """Collects the segments and the timings of one part, and makes its receipt."""

    def __init__(self, partition: Partition, worker: str) -> None:
        self._partition, self._worker = partition, worker
        self._started, self._lap = time.time(), work_clock()
        self._seconds = dict.fromkeys(("read", "solve", "write"), 0.0)
        self.segments: list[SegmentStats] = []
        self.drawn_cells = self.attempts = 0

    def spent(self, stage: Literal["read", "solve", "write"]) -> None:
        """Add the time since the last call to this stage's total."""
        began, self._lap = self._lap, work_clock()
        self._seconds[stage] += self._lap - began

    def receipt(self, schema: Schema, digest: str, encoded_because: str) -> Receipt:
        partition, segments = self._partition, tuple(each.segment() for each in self.segments)
        common: dict[str, Any] = {
            "format": FORMAT,
            "name": partition.name,
            "package": __version__,
            "int96": tuple(sorted(schema.int96)),
            "rows": partition.rows,
            "cells": self.drawn_cells + sum(segment.cells for segment in segments),
            "errors": dict(sum((Counter(each.errors) for each in segments if each.errors), Counter[str]())),
            "attempts": self.attempts,
            "digest": digest,
            "writer": "encode" if encoded_because else "copy",
            "writer_reason": encoded_because,
            "worker": self._worker,
            "started": self._started,
            **{f"{stage}_seconds": seconds for stage, seconds in self._seconds.items()},
        }
        if not isinstance(partition, IdPartition):
            return SolveReceipt(**common, settings=partition.settings, segments=segments)
        function = partition.function
        return GenerateReceipt(
            **common,
            settings=partition.settings,
            start=partition.ids.start,
            stop=partition.ids.stop,
            generator_check=function.check if function else "",
            generator_source=function.source if function else "",
        )


def _sampled_rows(rows: int) -> list[int]:
    """Return the rows of a segment to sample, spread evenly."""
    count = min(rows, SAMPLED_ROWS)
    return [(2 * k + 1) * rows // (2 * count) for k in range(count)]


def telling_columns(names: Iterable[str], piece: Piece, layout: Layout) -> list[str]:
    """Return the stored columns that tell equal dungeons apart, such as an id."""
    implied = [name for name, _ in piece.implied.constants]
    implied += [piece.implied.numbering.name] if piece.implied.numbering else []
    others = {name.lower() for name in (*layout.columns, *implied, *_ROW_LABELS)}
    return [name for name in names if name.lower() not in others][:_SAMPLED_COLUMNS]


def hash_rows(
    table: pa.RecordBatch, names: Collection[str], dungeons: Batch | None, places: Array
) -> dict[str, Array]:
    """Return, by column, a hash of each of these rows. It does not depend on the file's format or types."""
    hashes = {
        name.lower(): hash_values(table[name], places.tolist())
        for name in names
        if name in table.schema.names
    }
    return hashes if dungeons is None else hashes | {GRID: hash_grids(dungeons, places)}


def hash_grids(dungeons: Batch, places: Array) -> Array:
    chosen = Batch.of(dungeons.cells, dungeons.starts[places], dungeons.rows[places], dungeons.cols[places])
    return grid_hashes(chosen).astype("<u4")


def hash_values(column: pa.Array, places: Sequence[int]) -> Array:
    scale = _NANOSECONDS[column.type.unit] if pa.types.is_timestamp(column.type) else 0
    column = column.view(pa.int64()) if scale else column
    try:
        values = [column[place].as_py() for place in places]
    except (OverflowError, ValueError, pa.ArrowException):  # Python cannot hold them
        values = [None] * len(places)
    return np.array([hash_value(value * scale if scale and value else value) for value in values], "<u4")


def hash_value(value: object) -> int:
    """Return a 32-bit hash of a value's text, or 0 for null."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return 0 if value is None else xxhash.xxh32_intdigest(str(value).encode(errors="replace"))


def as_samples(hashes: Mapping[str, bytes]) -> Samples:
    """Return the hashes without the columns that are all null, since the input may never have had those."""
    return {name: column for name, column in hashes.items() if any(column)}
