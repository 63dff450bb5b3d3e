"""The other ways to do the work, each run as a process of its own: `peers.py NAME INPUT OUTPUT`.

Each imports only what it uses, so that none pays for another's start-up.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


def _on_all_cores(function: Any, source: str) -> None:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(function, sorted(Path(source).iterdir())))


def polars_copy(source: str, output: str, parse: bool = False) -> None:
    import polars as pl

    grids = pl.col("dungeon").str.json_decode(pl.List(pl.List(pl.Int64)))
    added = grids.list.len() if parse else pl.lit(1, pl.Int64)
    pl.scan_parquet(f"{source}/*.parquet").with_columns(min_hp=added).sink_parquet(
        output, compression="snappy"
    )


def duckdb_copy(source: str, output: str, parse: bool = False) -> None:
    import duckdb

    added = "len(dungeon::JSON::BIGINT[][])" if parse else "1::BIGINT"
    duckdb.execute("SET preserve_insertion_order = false")  # its fastest way
    duckdb.execute(
        f"COPY (SELECT *, {added} AS min_hp FROM read_parquet($1)) TO $2 (FORMAT parquet, COMPRESSION snappy)",
        [f"{source}/*.parquet", output],
    )


def polars_parse(source: str, output: str) -> None:
    polars_copy(source, output, parse=True)


def duckdb_parse(source: str, output: str) -> None:
    duckdb_copy(source, output, parse=True)


def duckdb_convert(source: str, output: str) -> None:
    import duckdb

    duckdb.execute("SET preserve_insertion_order = false")
    duckdb.execute(
        "COPY (SELECT * FROM read_json($1)) TO $2 (FORMAT parquet, COMPRESSION snappy)",
        [f"{source}/*.jsonl", output],
    )


def numpy_convert(source: str, output: str) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    stack, step = np.load(f"{source}/dungeons.npy", mmap_mode="r"), 2**15
    os.mkdir(output)

    def write(first: int) -> None:
        grids = pa.array(stack[first : first + step].reshape(-1))
        for side in stack.shape[:0:-1]:
            grids = pa.ListArray.from_arrays(np.arange(0, len(grids) + 1, side, dtype=np.int32), grids)
        pq.write_table(pa.table({"dungeon": grids}), Path(output, f"{first}.parquet"))

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(write, range(0, len(stack), step)))


def pyarrow_read(source: str, _: str) -> None:
    import pyarrow.parquet as pq

    def read(path: Path) -> None:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
            # Small batches are faster.
            for _ in file.iter_batches(2048, columns=["dungeon"], use_threads=False):
                pass

    _on_all_cores(read, source)


def pyarrow_copy(source: str, output: str) -> None:
    import pyarrow.parquet as pq

    os.mkdir(output)
    for path in sorted(Path(source).iterdir()):
        pq.write_table(pq.read_table(path), Path(output, path.name))


def file_copy(source: str, output: str) -> None:
    """What the disk allows: the bytes alone, made as durable as a part is."""
    import shutil

    def copy(path: Path) -> None:
        with open(shutil.copyfile(path, Path(output, path.name)), "rb") as file:
            os.fsync(file.fileno())

    os.mkdir(output)
    _on_all_cores(copy, source)


def dask_apply(source: str, output: str) -> None:
    import dask
    import dask.dataframe as dd

    from dungeon_batch.verification.reference.plain_dp import min_hp

    def solve(grid: Any) -> int:
        return min_hp([row.tolist() for row in grid])

    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.read_parquet(source)
        frame["min_hp"] = frame["dungeon"].apply(solve, meta=("min_hp", "int64"))
        frame.drop(columns="dungeon").to_parquet(output)  # Dask fails to write nested lists


def numpy_nested(count: str, output: str) -> None:
    import inputs  # type: ignore[import-not-found]

    inputs.write(Path(output), "default", int(count))


def numpy_packed(count: str, output: str) -> None:
    import inputs

    inputs.write(Path(output), "packed", int(count), flush=True)


def empty_cluster(*_: str) -> None:
    import numba  # noqa: F401
    import pyarrow.parquet  # noqa: F401
    from distributed import Client, LocalCluster

    where: dict[str, Any] = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **where) as cluster, Client(cluster):
        pass


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
