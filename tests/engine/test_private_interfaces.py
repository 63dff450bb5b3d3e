"""What we use of other packages beyond their documentation. If an upgrade breaks one, its test names it."""

import asyncio
import io
import os
import subprocess
import sys
from multiprocessing import spawn

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dungeon_batch.engine.cluster import internals
from dungeon_batch.engine.jit import compiling
from dungeon_batch.engine.parquet.arrow_internals import LeafReader
from dungeon_batch.frames import dask_internals
from dungeon_batch.frames.dask_internals import with_arrow_sources


def test_pyarrow_parquet_reader_selects_leaves_and_changes_its_batch_size():
    table = pa.table({"a.b": range(10), "a": [{"b": -k, "c": k} for k in range(10)]})
    pq.write_table(table, stream := io.BytesIO())
    reader = LeafReader(pa.BufferReader(stream.getvalue()), pq.read_metadata(stream))
    assert reader.schema.names == ["a.b", "a"]
    batches = reader.batches(0, [0], 2)
    assert next(batches).to_pydict() == {"a.b": [0, 1]}
    reader.resize_batches(5)
    assert list(map(len, batches)) == [5, 3]


def test_distributed_client_loop_awaits_futures_and_asks_the_scheduler(client):
    async def ask():
        return await client.submit(abs, -3), await client.nthreads(), await internals.workers(client)

    result, threads, workers = asyncio.run_coroutine_threadsafe(ask(), internals.running_loop(client)).result(
        60
    )
    assert (result, list(threads.values())) == (3, [1, 1])
    assert sorted(worker["name"] for worker in workers.values()) == ["w0", "w1"]


def test_multiprocessing_get_preparation_data_names_the_main_module(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__file__", "script.py", raising=False)  # xdist has none

    def main_keys():
        return [
            key
            for key in spawn.get_preparation_data("Dask Worker process (from Nanny)")
            if key.startswith("init_main")
        ]

    with internals.main_hidden():
        assert main_keys() == []
    assert main_keys() != []


def test_dask_from_map_projectable_and_len_let_a_count_ask_for_no_column():
    asked, whole = [], pd.DataFrame({"a": [1, 2], "b": 3})

    def partition(_, columns):
        asked.append(columns)
        return whole[columns]

    frame = dask_internals.from_map(partition, [0], whole[:0])
    assert (len(frame), frame["b"].sum().compute(), asked) == (2, 6, [[], ["b"]])
    assert dask_internals.origin_of(frame) == (partition, [0])
    assert dask_internals.origin_of(frame[["a"]].optimize(fuse=False)) is None


def test_dask_blockwise_and_projection_tell_a_step_the_columns_that_are_asked_of_it():
    asked, whole = [], pd.DataFrame({"a": [1, 2], "b": 3})

    def doubled(partition, columns):
        asked.append((list(partition), columns))
        return partition[columns] * 2

    frame = dask_internals.from_map(lambda _, columns: whole[columns], [0], whole[:0])
    frame = dask_internals.map_partitions(frame.repartition(npartitions=1), doubled, list, whole[:0])
    assert (len(frame), frame["b"].sum().compute(), asked) == (2, 12, [([], []), (["b"], ["b"])])


@pytest.mark.parametrize(
    "source",
    [
        dd.read_parquet,
        lambda path: dd.read_parquet(path, filesystem="arrow"),
        lambda path: dd.from_pandas(pd.read_parquet(path), 2),
    ],
)
def test_dask_sources_can_be_replaced_below_steps_that_only_move_rows(source, tmp_path):
    pq.write_table(pa.table({"id": [0, 1, 2], "lists": [[5], [6], [7]]}), tmp_path / "a.parquet")
    frame = source(str(tmp_path))
    frame = (
        dd.concat([frame[frame["id"] > 0], frame.head(1, compute=False)]).assign(one=1).dropna(subset="id")
    )
    frame = frame.merge(pd.DataFrame({"id": [0, 1, 2]}), on="id").sample(frac=1.0).shuffle("id")
    frame = frame.set_index("id").loc[0:].reset_index().repartition(npartitions=1).partitions[0]
    frame = with_arrow_sources(frame.nlargest(3, "id").sort_values("id").drop(columns="one"))
    assert isinstance(frame.dtypes["lists"], pd.ArrowDtype)
    assert frame["lists"].compute().tolist() == [[5], [6], [7]]


def test_numpy_flags_num_tells_apart_what_numba_compiles_apart():
    frozen = np.zeros(4, np.int16)
    frozen.flags.writeable = False
    kinds = [
        np.zeros(4, np.int16),
        frozen,
        np.zeros(8, np.int16)[::2],
        np.zeros(9, np.int8)[1:].view(np.int16),
    ]
    assert len({array.flags.num & compiling.LAYOUT_FLAGS for array in kinds}) == 4


def run(script, **env):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_numba_nrt_and_wrapper_options_and_cgutils_build_a_vector_kernel():
    script = """
import numba, numpy as np
from dungeon_batch.engine.jit import compiling as jit, intrinsics
comma = jit.helper(lambda data: intrinsics.trailing_zeros(intrinsics.matches(data, 0, 44)))
print(jit.kernel(lambda data: comma(data))(np.frombuffer(b"abc,".ljust(64), np.uint8)))
allocating = lambda: len(np.zeros(2))
try:
    print(jit.kernel(allocating)())
except (numba.NumbaError, RuntimeError):
    print("refused")
print(numba.njit(allocating)())
"""
    assert run(script).split() == ["3", "refused", "2"]


@pytest.mark.slow
def test_numba_cache_goes_by_qualname_and_a_second_process_compiles_nothing(tmp_path):
    script = """
import numpy as np
from numba.core import event
from dungeon_batch.engine import buffers
with event.install_recorder("numba:compile") as recorder:
    for kind in (np.int32, np.int64):
        buffers.narrow(np.zeros(1, kind), np.zeros(1, np.int16))
print(len(recorder.buffer))
"""
    assert int(run(script, NUMBA_CACHE_DIR=str(tmp_path))) > 0
    assert len(list(tmp_path.rglob("*.nbi"))) == 2  # an index for each signature
    assert int(run(script, NUMBA_CACHE_DIR=str(tmp_path))) == 0


@pytest.mark.slow
def test_numba_load_overload_and_add_overload_solve_without_the_compiler(tmp_path):
    script = """
import sys, dungeon_batch as db, numpy as np
print(*set(db.solve_array(np.full((40, 9, 9), -1)).tolist()), "numba.np.arraymath" in sys.modules)
"""
    assert run(script, NUMBA_CACHE_DIR=str(tmp_path)).split() == ["18", "True"]
    assert run(script, NUMBA_CACHE_DIR=str(tmp_path)).split() == ["18", "False"]
