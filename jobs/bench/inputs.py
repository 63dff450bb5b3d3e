"""The benchmark's inputs: cells within 1000, written by pyarrow or Polars with its defaults, and kept between runs."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq


def _lists(items: pa.Array, size: int) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(0, len(items) + 1, size, dtype=np.int32), items)


def _bracketed(items: pa.Array, size: int) -> pa.Array:
    return pc.binary_join_element_wise("[", pc.binary_join(_lists(items, size), ", "), "]", "")


def table(encoding: str, first: int, count: int, side: int) -> pa.Table:
    """The encoding `default` has the cells and the type that `generate` has by default."""
    low, high = (-15, 5) if encoding == "default" else (-1000, 1000)
    cells = np.random.default_rng(first).integers(low, high + 1, count * side * side, np.int16)
    columns = {"id": pa.array(np.arange(first, first + count))}
    if encoding == "default":
        columns["dungeon"] = _lists(_lists(pa.array(cells.astype(np.int32)), side), side)
        columns["rows"] = columns["cols"] = pa.array(np.full(count, side, np.int32))
    elif encoding in ("nested", "polars"):
        columns["dungeon"] = _lists(_lists(pa.array(cells.astype(np.int64)), side), side)
    elif encoding == "json":
        columns["dungeon"] = _bracketed(_bracketed(pa.array(cells).cast(pa.string()), side), side)
    else:
        offsets = np.arange(count + 1, dtype=np.int32) * (2 * side * side)
        columns["dungeon"] = pa.Array.from_buffers(
            pa.binary(), count, [None, *map(pa.py_buffer, (offsets, cells))]
        )
        columns["rows"] = columns["cols"] = pa.array(np.full(count, side, np.int32))
        columns["cell_type"] = pa.repeat("int16", count)
    return pa.table(columns)


def write(
    directory: Path, encoding: str, count: int, files: int = 32, side: int = 16, flush: bool = False
) -> None:
    def one(k: int) -> None:
        first, stop = count * k // files, count * (k + 1) // files
        rows, path = table(encoding, first, stop - first, side), directory / f"{k:05d}.parquet"
        if encoding == "polars":
            import polars as pl

            pl.DataFrame(rows).write_parquet(path)
        else:
            pq.write_table(rows, path)
        if flush:
            with path.open("rb") as file:
                os.fsync(file.fileno())

    directory.mkdir(parents=True)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(one, range(files)))


def cached(root: Path, encoding: str, count: int, files: int = 32, side: int = 16) -> Path:
    directory = root / f"{encoding}-{count}-{files}-{side}"
    if not directory.exists():
        shutil.rmtree(draft := root / "draft", ignore_errors=True)
        write(draft, encoding, count, files, side)
        draft.rename(directory)
    return directory
