"""One rule chooses the column of dungeons, in every format and frame."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from msgspec.structs import force_setattr
from pyarrow import feather
from support.files import write
from support.formats import grids_of, opened, saved

import dungeon_batch as db
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.grids.grammar import REVISION
from dungeon_batch.grids.layout import Layout
from dungeon_batch.inputs.detect_layouts import with_layouts
from dungeon_batch.inputs.find import open_files
from dungeon_batch.outputs.contents import inspect
from dungeon_batch.reporting import terminal

GRID, PATH, ANSWER = [[-2, -3], [-5, 10]], [[0, 0], [0, 1], [1, 1]], 6
FLAT = {"tiles": [-2, -3, -5, 10], "rows": 2, "cols": 2}


def from_file(name, save):
    def answers(folder, record, **options):
        save(folder / name, record)
        return list(map(db.min_hp, grids_of(folder / name, **options)))

    return answers


def from_frame(make):
    return lambda _, record, **options: list(np.array(db.solve_frame(make([record]), **options)["min_hp"]))


@pytest.fixture(
    params={
        "parquet": from_file("a.parquet", lambda path, record: write(path, pa.Table.from_pylist([record]))),
        "arrow": from_file(
            "a.arrow", lambda path, record: feather.write_feather(pa.Table.from_pylist([record]), path)
        ),
        "jsonl": from_file("a.jsonl", lambda path, record: saved(path, json.dumps(record))),
        "json": from_file("a.json", lambda path, record: saved(path, json.dumps([record], indent=1))),
        "table": from_frame(pa.Table.from_pylist),
        "pandas": from_frame(pd.DataFrame),
        "polars": from_frame(pl.DataFrame),
    }.items(),
    ids=lambda door: door[0],
)
def answers(request, tmp_path):
    return lambda record, **options: request.param[1](tmp_path, record, **options)


@pytest.mark.parametrize(
    "record",
    [
        {"path": PATH, "Grid": f"grid = {GRID}"},
        {"path": PATH, "level": "-2 -3\n-5 10"},
        {"level": "easy", "map": GRID},
        {"tags": ["dark", "3"], "map": GRID},
        {"board": "A1", "grid": GRID},
        {"name": "cave 3", "map": str(GRID), "day": "2024-01-01"},
        {"id": 1, "metadata": {"index": 0, "matrix": GRID}},
        FLAT,
    ],
    ids=str,
)
def test_a_usual_name_or_the_only_candidate_is_taken(answers, record):
    assert answers(record) == [ANSWER]


@pytest.mark.parametrize(
    ("record", "column"),
    [
        ({"map": str(GRID), "path": PATH}, "MAP"),
        ({"map": "-2 -3; -5 10", "path": PATH}, "map"),
        ({"map": "-5 0", "path": PATH}, "map"),
        ({**FLAT, "path": PATH}, "tiles"),
        ({"metadata": {"index": 0, "matrix": GRID}, "path": PATH}, "Metadata.Matrix"),
        ({"map": GRID, "grid": ["-2 -3", "-5 10"]}, "map"),
        ({"map": GRID, "tiles": ["-2 -3", "-5 10"]}, "map"),
        ({"map": GRID, "tiles": [["-2", "-3"], ["-5", "10"]]}, "map"),
        ({"map": GRID, "floors": [{"number": 1, "tiles": PATH}]}, "map"),
        ({"map": GRID, "tiles": "[1, 2, 3, 4]", "rows": 2, "cols": 2}, "map"),
        ({"task": {"before": GRID, "after": PATH}}, "task.before"),
    ],
    ids=str,
)
def test_with_a_rival_the_job_asks(answers, record, column):
    with pytest.raises(db.DungeonBatchError, match=f'Several columns.*"{column.lower()}".*`column`'):
        answers(record)
    assert answers(record, column=column) == [ANSWER]


@pytest.mark.parametrize("beside", [{"paths": [PATH, PATH]}, {"moves": [{"path": PATH}]}], ids=str)
def test_a_list_inside_a_json_record_is_not_taken_for_the_records(tmp_path, beside):
    def grids(record):
        return grids_of(saved(tmp_path / "a.json", json.dumps(record | beside)))

    assert grids({"grid": "-9 4"}) == [[[-9, 4]]]
    assert grids({"grid": None}) == ["missing"]
    assert grids({"cells": [-9, 4], "rows": 1, "cols": 2}) == [[[-9, 4]]]
    for record in (FLAT, {"map": "-9 4"}, {"metadata": {"grid": GRID}}):
        with pytest.raises(db.DungeonBatchError, match=r"Several columns|several keys"):
            grids(record)


def test_a_text_that_only_could_be_a_grid_is_not_taken(answers):
    with pytest.raises(db.DungeonBatchError, match='No column looks like dungeons, unless "position" does'):
        answers({"name": "cave", "position": "3,4"})


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_counts_under_a_usual_name_are_not_grids_of_one_cell(tmp_path, name):
    frame, path = pd.DataFrame({"cells": ["4"], "map": [str(GRID)]}), tmp_path / name
    frame.to_csv(path) if name == "a.csv" else frame.to_parquet(path)
    with pytest.raises(db.DungeonBatchError, match=r'"cells" hold no grid of several cells.*`column`'):
        grids_of(path)
    assert grids_of(path, column="map") == [GRID]


def test_a_rival_counts_however_late_its_values_begin(tmp_path):
    table = pa.table({"path": [PATH] * 300, "map": [None] * 299 + [str(GRID)]})
    with pytest.raises(db.DungeonBatchError, match="Several columns"):
        grids_of(write(tmp_path / "a.parquet", table, row_group_size=100))


def test_a_shard_without_dungeons_does_not_offer_another_column(solve, tmp_path):
    whole = saved(tmp_path / "a.jsonl", json.dumps({"path": PATH, "dungeon": GRID}))
    assert solve(whole)["min_hp"].to_pylist() == [ANSWER]
    with pytest.raises(db.DungeonBatchError, match=r'b\.jsonl has no dungeons, unless "path"'):
        solve(whole, saved(tmp_path / "b.jsonl", json.dumps({"path": PATH})))


@pytest.mark.parametrize("first", [{"grid": [GRID]}, {"grid": [GRID], "path": [PATH]}, {"maze": [GRID]}])
@pytest.mark.parametrize("is_archived", [False, True])
def test_a_column_is_not_taken_by_its_shape_if_another_input_has_another(solve, tmp_path, first, is_archived):
    levels = write(tmp_path / "in/levels.parquet", first)
    solve(tmp_path / "in")
    write(tmp_path / "in/answers.parquet", {"path": [PATH]})
    if is_archived:
        levels.unlink()
    with pytest.raises(
        db.DungeonBatchError, match=r'answers\.parquet has no dungeons, unless "path".*levels'
    ):
        solve(tmp_path / "in", on_missing="keep", overwrite=True)


def test_an_input_whose_results_go_has_no_say_in_the_choice(solve, tmp_path):
    solve({"grid": [[[-1]]]})
    other = write(tmp_path / "other.parquet", {"maze": [GRID]})
    assert solve(other, on_missing="drop", overwrite=True)["min_hp"].to_pylist() == [ANSWER]


@pytest.mark.parametrize(
    "names", ["num_rows,num_cols", "nrows,ncols", "nrow,ncol", "Rows,Columns", "h,w", "m,n"]
)
def test_a_flattened_grid_is_not_solved_as_a_corridor_beside_its_sides(solve, tmp_path, names):
    solved = solve(saved(tmp_path / "a.csv", f"{names},cells\n2,2,-2 -3 -5 10\n1,4,-2 -3 -5 10\n"))
    assert solved.select(["min_hp", "error"]).to_pydict() == {
        "min_hp": [None, 11],
        "error": ["shape_mismatch", None],
    }


def test_a_column_of_words_named_shape_is_not_needed_to_read_the_grids(solve, client, tmp_path):
    solve(path := saved(tmp_path / "a.csv", f'shape,grid\nsquare,"{GRID}"\n'), drop="shape")
    path.unlink()
    assert db.verify(tmp_path / "out", client=client).rows_checked == 1


@pytest.mark.parametrize("kind", ["read", "dask", "polars"])
def test_a_lazy_frame_finds_text_grids_under_any_name(tmp_path, kind):
    path = write(tmp_path / "a.parquet", {"name": ["cave"], "maze": [str(GRID)]})
    solved = db.solve_frame({"read": db.read, "dask": dd.read_parquet, "polars": pl.scan_parquet}[kind](path))
    frame = solved.collect() if kind == "polars" else solved.compute(scheduler="sync")
    assert list(frame["min_hp"]) == [ANSWER]


@pytest.mark.parametrize("shape", ["[2, 2]", "(2, 2)", "2x2"])
def test_a_flattened_grid_is_not_solved_as_a_corridor_beside_a_shape_in_text(solve, client, tmp_path, shape):
    records = [
        (shape, "-2 -3 -5 10"),
        (shape, GRID),
        ("[1, 4]", "-2 -3 -5 10"),
        ("long", "-2 -3"),
        ("", "-2"),
    ]
    text = "shape,grid\n" + "".join(f'"{shape}","{grid}"\n' for shape, grid in records)
    solved = solve(saved(tmp_path / "a.csv", text))
    assert solved["min_hp"].to_pylist() == [None, ANSWER, 11, 6, 3]
    assert solved["error"][0].as_py() == "shape_mismatch"
    assert db.verify(tmp_path / "out", client=client).rows_checked == 5


def test_a_dask_frame_is_judged_by_its_values():
    def answers(record):
        frame = pa.Table.from_pylist([record]).to_pandas(types_mapper=pd.ArrowDtype)
        return db.solve_frame(dd.from_pandas(frame, 1))["min_hp"].compute(scheduler="sync").tolist()

    assert answers({"level": "easy", "map": GRID}) == [ANSWER]
    with pytest.raises(db.DungeonBatchError, match="Several columns"):
        answers({"path": PATH, "map": str(GRID)})


def test_a_column_reaches_into_dicts_of_arrays():
    frame = pd.DataFrame({"path": [PATH] * 3, "task": [{"map": np.array(GRID)}, None, {"map": str(GRID)}]})
    assert db.solve_frame(frame, column="task.map")["min_hp"].fillna(0).tolist() == [ANSWER, 0, ANSWER]
    with pytest.raises(db.DungeonBatchError, match="Several columns"):
        db.solve_frame(frame)


def test_the_summary_says_what_was_read(solve):
    for _ in range(2):  # the rerun reads nothing
        solve({"grid": [GRID]}, {"grid": [PATH]}, {"board": ["1 3\n1 2 3"]})
        assert solve.summary.columns_read == [
            '"grid" as nested lists',
            '"board" as text that begins with its size',
        ]
    assert '  read column "grid" as nested lists' in terminal.summary(solve.summary, "Solved")


@pytest.mark.parametrize(("revision", "column"), [(1, "grid"), (REVISION, "path")])
def test_only_a_layout_by_todays_rules_is_reused(solve, tmp_path, revision, column):
    solve(path := write(tmp_path / "a.parquet", {"path": [PATH], "grid": [GRID]}))
    stores, out = Stores(), str(tmp_path / "out")
    contents = inspect(stores.of(out), out)
    (part,) = contents.parts.values()
    force_setattr(part.receipt.segments[0], "layout", Layout("path", "nested", grammar=revision))
    (file,) = with_layouts(stores, open_files(stores, [str(path)]), part.receipt.settings, contents)
    assert file.layout.column == column


@pytest.mark.parametrize("grids", [[GRID], GRID], ids=["stack", "one"])
def test_arrays_follow_the_same_rule(tmp_path, grids):
    np.savez(tmp_path / "a.npz", Map=grids, path=[PATH])
    with pytest.raises(db.DungeonBatchError, match="Several arrays"):
        grids_of(tmp_path / "a.npz")
    assert grids_of(tmp_path / "a.npz", column="mAP") == [GRID]


@pytest.mark.parametrize(
    ("record", "description"),
    [
        ({"grid": GRID}, '"grid" as nested lists'),
        ({"task": FLAT}, '"task.tiles" as flat lists, shaped by "rows" and "cols"'),
        ({"grid": "1 3\n1 2 3"}, '"grid" as text that begins with its size'),
    ],
)
def test_a_layout_says_what_is_read(tmp_path, record, description):
    path = write(tmp_path / "a.parquet", pa.Table.from_pylist([record]))
    assert opened(path, column=next(iter(record))).layout.describe() == description
