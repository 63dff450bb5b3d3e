"""Flip one bit of a Parquet file at a time, and solve it: `python -m support.mutations DIRECTORY SEED CASES`.

It runs as a process of its own, since pyarrow may abort. Each case is printed before it begins.
"""

import json
import shutil
import sys
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dungeon_batch import DungeonBatchError
from dungeon_batch.engine.parquet import batch_sizes, reader
from dungeon_batch.engine.parquet.footer import read_footer
from dungeon_batch.engine.parquet.pages import Chunk
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.verification.reference import plain_dp
from support.files import parts, results
from support.tasks import planned_task, run_task

ROWS = 48
PYARROW_OPTIONS = {
    "checksums": {"write_page_checksum": True},
    "v2": {"data_page_version": "2.0", "compression": "zstd", "write_page_index": True},
    "plain": {"use_dictionary": False, "compression": "none", "store_schema": False},
}


def originals(directory):
    grids = np.random.default_rng(0).integers(-9, 5, (ROWS, 2, 3)).tolist()
    others = {"id": range(ROWS), "tags": [["a", "b"][: k % 3] for k in range(ROWS)]}
    tables = {
        "nested": pa.table({"dungeon": grids, **others}),
        "text": pa.table({**others, "dungeon": list(map(json.dumps, grids))}),
        "alone": pa.table({"dungeon": grids}),
    }
    directory.mkdir()
    for name, table in tables.items():
        for style, options in PYARROW_OPTIONS.items():
            path = directory / f"{name}-{style}"
            pq.write_table(table, path, row_group_size=ROWS // 2, max_rows_per_page=10, **options)
        pl.from_arrow(table).write_parquet(directory / f"{name}-polars", row_group_size=ROWS // 2)
        duckdb.from_arrow(table).write_parquet(str(directory / f"{name}-duckdb"))
    return sorted(directory.iterdir())


def regions(path):
    """Return the positions of the footer's bytes, of the page headers', and of the pages'."""
    data = path.read_bytes()
    footer = read_footer(Stores().of(str(path)), str(path), len(data))
    headers, pages = [], []
    for group in footer.stated.row_groups:
        for leaf in (leaf for column in footer.columns for leaf in column.leaves):
            stated = group.columns[leaf.number].meta_data
            at = stated.start
            for page in Chunk(lambda at, count: data[at : at + count], 1, stated, leaf, b"").pages():
                headers += range(at, page.start)
                at = page.start + page.header.compressed_page_size
                pages += range(page.start, at)
    return {"footer": range(footer.data_size, len(data)), "header": headers, "page": pages}


def refusal(path, out):
    """Return the message with which solving ends, if it does not finish."""
    try:
        with planned_task(path, out, column="dungeon") as task:
            failures = [failure for outcome in run_task(task) for failure in outcome.failures]
    except DungeonBatchError as error:
        return str(error)
    return failures[0].message if failures else None


def check_output(out, path, original, values_may_differ):
    table = pa.concat_tables(map(pq.read_table, parts(out)))
    for part in parts(out):
        pq.read_metadata(part).row_group(0).column(0).compression  # noqa: B018  # aborts on a bad footer
    sound = pq.read_table(original)
    try:
        flipped = pq.ParquetFile(path).read()
    except OSError:  # over statistics that the part leaves out; it must then hold the sound values
        flipped = sound
    # A flip can make another valid file: one of other types, or with no checksum one of other values.
    is_retyped = flipped.schema != sound.schema
    source = flipped if values_may_differ or is_retyped else sound
    assert len(table) == ROWS
    for name in source.column_names:
        assert raw(table[name]) == raw(source[name]), name
    grids = raw(sound["dungeon"])
    for grid, read, result in zip(
        grids, grids if is_retyped else raw(source["dungeon"]), results(table), strict=True
    ):
        is_rejected = isinstance(result, str)
        if read == grid and not (is_retyped and is_rejected):
            assert result == plain_dp.min_hp(json.loads(grid) if isinstance(grid, bytes) else grid)
        elif isinstance(read, list) and not is_rejected:
            assert result == plain_dp.min_hp(read)


def raw(column):
    """Return the values, with strings as bytes, since damaged ones need not be UTF-8."""
    if "string" not in str(column.type):
        return column.to_pylist()
    as_bytes = pa.large_list(pa.large_binary()) if pa.types.is_nested(column.type) else pa.large_binary()
    try:
        return column.cast(as_bytes).to_pylist()
    except pa.ArrowNotImplementedError:  # a list that the flip made a struct
        return column.to_pylist()


def main(directory, seed, cases):
    files = {path: regions(path) for path in originals(directory / "originals")}
    random, out = np.random.default_rng(seed), directory / "out"
    for case in range(cases):
        original = list(files)[random.integers(len(files))]
        region = ("footer", "footer", "header", "page")[case % 4]
        at, bit = int(random.choice(files[original][region])), int(random.integers(8))
        # These files are small, so lower limits lead them into the code for large ones.
        limits = random.choice([0, 2**26], 2).tolist()
        reader.DIRECT_FROM_BYTES, batch_sizes.MEASURED_FROM_BYTES = limits
        print(f"{original.name} {region} byte {at} bit {bit} limits {limits}:", end=" ", flush=True)
        data, path = bytearray(original.read_bytes()), directory / f"case-{case}.parquet"
        data[at] ^= 1 << bit
        path.write_bytes(data)
        if message := refusal(path, out):
            assert path.name in message, message
            print("refused")
        else:
            check_output(out, path, original, region == "page" and "checksums" not in original.name)
            print("right")
        path.unlink()
        shutil.rmtree(out, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
