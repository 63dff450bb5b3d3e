"""The counts and times of a part in the making, which become its receipt."""

import time
from collections import Counter
from typing import Any, Literal

import numpy as np

from dungeon_batch import codes
from dungeon_batch.errors import FatalError
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.layout import Layout
from dungeon_batch.outputs.receipts import EXAMPLES, FORMAT, GenerateReceipt, Receipt, SolveReceipt
from dungeon_batch.planning.plan import IdPartition, Partition
from dungeon_batch.schemas import Schema
from dungeon_batch.spelling import option
from dungeon_batch.version import __version__


def rejection(path: str, row: int, code: int, explanation: str = "") -> FatalError:
    return FatalError(
        f"{path}, row {row}: {codes.explain(code, explanation)}. "
        f"Mend the row, or leave out {option('on_error', 'fail')} to keep it with its code."
    )


class Ledger:
    def __init__(self, partition: Partition, worker: str, stop_at_reject: bool) -> None:
        self._partition, self._worker, self._stop_at_reject = partition, worker, stop_at_reject
        self._started, self._lap = time.time(), time.perf_counter()
        self._seconds = dict.fromkeys(("read", "solve", "write"), 0.0)
        self._errors: Counter[str] = Counter()
        self._examples: list[tuple[int, str]] = []
        self._explanations: list[str] = []
        self._cells = self._attempts = self._rows = 0

    @property
    def next_row(self) -> int:
        return self._partition.first_row + self._rows

    def spent(self, stage: Literal["read", "solve", "write"]) -> None:
        """The time since the last call went into this stage."""
        began, self._lap = self._lap, time.perf_counter()
        self._seconds[stage] += self._lap - began

    def count(self, batch: Batch, attempts: int) -> None:
        rejected = np.flatnonzero(batch.codes)
        if len(rejected) and self._stop_at_reject:
            first = int(rejected[0])
            path, row = self._partition.origin.title, self.next_row + first
            raise rejection(path, row, batch.codes[first], batch.explanation(first))
        for code, count in enumerate(np.bincount(batch.codes[rejected]).tolist()):
            if count:
                self._errors[codes.NAMES[code]] += count
        for place in rejected[: EXAMPLES - len(self._examples)].tolist():
            self._examples.append((self.next_row + place, codes.NAMES[batch.codes[place]]))
            self._explanations.append(batch.explanation(place))
        self._cells += int(batch.counts.sum())
        self._rows += len(batch)
        self._attempts += attempts

    def receipt(self, schema: Schema, digest: str, encoded_because: str, layout: Layout | None) -> Receipt:
        partition = self._partition
        common: dict[str, Any] = {
            "format": FORMAT,
            "name": partition.name,
            "package": __version__,
            "int96": tuple(sorted(schema.int96)),
            "start": partition.span.start,
            "stop": partition.span.stop,
            "first_row": partition.first_row,
            "rows": self._rows,
            "cells": self._cells,
            "errors": dict(self._errors),
            "examples": tuple(self._examples),
            "explanations": tuple(self._explanations) if any(self._explanations) else (),
            "attempts": self._attempts,
            "digest": digest,
            "writer": "encode" if encoded_because else "copy",
            "writer_reason": encoded_because,
            "worker": self._worker,
            "started": self._started,
            **{f"{stage}_seconds": seconds for stage, seconds in self._seconds.items()},
        }
        if isinstance(partition, IdPartition):
            check = partition.function.check if partition.function else ""
            return GenerateReceipt(
                **common, settings=partition.settings, source=None, layout=None, generator_check=check
            )
        assert layout
        return SolveReceipt(**common, settings=partition.settings, source=partition.origin, layout=layout)
