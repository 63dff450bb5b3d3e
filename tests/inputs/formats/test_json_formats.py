"""JSON Lines and JSON."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import strategies
from support.files import read
from support.formats import batches_of, grids_of, opened, saved, table_of

import dungeon_batch as db
from dungeon_batch import DungeonBatchError
from dungeon_batch.engine import schemas
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.inputs.find import open_files
from dungeon_batch.inputs.formats import json_fields, json_records, jsonl, streams
from dungeon_batch.inputs.formats.format import block_size

A, B = [[-2, -3], [5, 10]], [[0, -9, 1]]
NAN, INF = float("nan"), float("inf")
FRAME = pd.DataFrame({"name": ["cave", "pit"], "grid": [A, B]})


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.jsonl", lines(A, B), [A, B]),
        ("a.jsonl", lines({"grid": A}, B, None), [A, B, "missing"]),
        ("a.jsonl", lines({"level": "easy", "map": A}), [A]),
        ("a.jsonl", lines({"doors": [[0, 1]], "Grid": A}), [A]),
        ("a.jsonl", lines({"doors": [[0, 1]], "rows": 2, "cols": 2, "cells": [-2, -3, 5, 10]}), [A]),
        ("a.jsonl", lines({"old": {"grid": B}, "note": '\\"grid": [[1]]', "grid": A}), [A]),
        ("a.jsonl", lines({"grid": "-2 -3\n5 10"}, {"grid": str(B)}), [A, B]),
        (
            "a.jsonl",
            lines({"grid": A}, {"grid": 5}, {"grid": True}, {}),
            [A, "unparsable", "unparsable", "missing"],
        ),
        ("a.jsonl", '{"grid": [[1e999]]}\n{"grid" : [ [2.0] ]}', ["out_of_range", [[2]]]),
        ("a.jsonl", '{"grid": [[1]], "grid": [[2]]}', [[[2]]]),
        ("a.jsonl", "\ufeff" + lines(A).replace("\n", "\r\n \r\n") + json.dumps(B), [A, B]),
        ("a.jsonl", "\n", []),
        ("a.json", json.dumps(A, indent=1), [A]),
        ("a.json", json.dumps([A, [[1], []], None, B]), [A, "ragged", "missing", B]),
        ("a.json", json.dumps({"grid": A}, indent=1), [A]),
        ("a.json", "\ufeff" + json.dumps([{"grid": A}, {"grid": B}], indent=1), [A, B]),
        ("a.json", json.dumps(["-2 -3", "5 10"]), ["unparsable"]),
        ("a.json", lines({"grid": A}, {"grid": B}), [A, B]),
        ("a.json", "[]", []),
        ("a.jsonl", lines({"grid": "0 -9 1", "doors": [[0, 1]]}), [B]),
        ("a.jsonl", lines({"grid": f"grid = {A}", "path": [[0, 1]]}), [A]),
        ("a.jsonl", lines(*[{"grid": None, "path": [[0, 0]]}] * 200, {"grid": A}), ["missing"] * 200 + [A]),
        ("a.jsonl", lines(*[{"path": [[0, 0]]}] * 200, {"grid": A}), ["missing"] * 200 + [A]),
        ("a.jsonl", lines({"id": 1, "input": {"id": 2, "matrix": A}}), [A]),
        (
            "a.jsonl",
            lines({"grid": [[NAN]]}, {"grid": [[-INF]]}, {"grid": NAN}),
            ["not_integer"] * 2 + ["missing"],
        ),
        ("a.json", json.dumps([[[INF]], A], indent=1), ["not_integer", A]),
        *(
            (name, "\n".join(json.dumps({"grid": g}, indent=2) for g in (A, B)), [A, B])
            for name in ("a.json", "a.jsonl")
        ),
        ("a.json", json.dumps({"grid": A}) + json.dumps({"grid": B}), [A, B]),
        ("a.json", json.dumps({"version": 1, "tags": [{"a": 1}], "data": [{"map": A}, {"map": B}]}), [A, B]),
        ("a.json", json.dumps({"level": "easy", "meta": {"level": 3}, "data": [{"map": A}]}), [A]),
        ("a.json", json.dumps({"grid": "2x2", "size": "2,2", "data": [{"grid": A}]}), [A]),
        ("a.json", json.dumps({"count": 2, "grids": [A, B]}), [A, B]),
        ("a.json", json.dumps({"map": A, "monsters": [{"x": 1}]}), [A]),
        ("a.json", FRAME.to_json(orient="table"), [A, B]),
        ("a.jsonl", FRAME.to_json(orient="records"), [A, B]),
        ("a.json", (FRAME.to_json(orient="records") + "\n") * 2, [A, B, A, B]),
    ],
)
def test_forms(tmp_path, name, content, expected):
    assert grids_of(saved(tmp_path / name, content)) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "[[1]]\n\n[[1]] [[2\n", "line 3 is not JSON"),
        ("a.jsonl", '{"grid": [[1]]}\n{"grid": [[1,,2]]}\n', "line 2 is not JSON"),
        ("a.jsonl", '{"grid": [[1]], "name": "é"}'.encode("latin-1"), "not UTF-8"),
        ("a.jsonl", lines({"before": A, "after": B}), "Several columns.*`column`"),
        ("a.jsonl", lines({"input": {"dungeon": A}, "doors": [[0, 1]]}), "Several columns.*`column`"),
        ("a.json", json.dumps({"id": {"0": 7}, "grid": {"0": A}}), 'orient="records"'),
        ("a.json", json.dumps({"cave": {"grid": A}, "crypt": {"grid": B}}), 'orient="index"'),
        (
            "a.json",
            json.dumps({"id": {"cave": 1, "crypt": 2}, "grid": {"cave": A, "crypt": B}}),
            "holds columns",
        ),
        ("a.jsonl", lines({f"k{k}": 1 for k in range(1001)}), "more than 1,000 fields"),
        ("a.jsonl.gz", gzip.compress(lines(A, B).encode())[:-9], "damaged"),
        ("a.json", "[\n[[1]],\n[[2]]\n[[3]]]", "line 4 is not JSON"),
        (
            "a.json",
            json.dumps({"train": [{"grid": A}], "test": [{"grid": B}]}),
            'several keys: "train", "test".*jq',
        ),
        (
            "a.json",
            json.dumps({"levels": [{"grid": A}], "boss": {"grid": B}}),
            'several keys: "levels", "boss"',
        ),
        ("a.jsonl", '{"grid": [[1]], "x": ' + "[" * 9999 + "]" * 9999 + "}", "nested too deeply"),
        ("a.json", lines(A).encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value[:40],  # gzip's bytes hold the time
)
def test_refusals(tmp_path, name, content, message):
    with pytest.raises(DungeonBatchError, match=message):
        grids_of(saved(tmp_path / name, content))


def test_a_wrapper_around_an_empty_list_has_no_rows(solve, tmp_path):
    pages = {"a": {"count": 1, "data": [{"grid": [[-1]]}]}, "b": {"count": 0, "data": []}}
    paths = [saved(tmp_path / f"{name}.json", json.dumps(page)) for name, page in pages.items()]
    assert solve(*paths)["min_hp"].to_pylist() == [2]


KINDS = [
    ([1, None], pa.int64()),
    ([1, 2**64 - 1], pa.uint64()),
    ([1, 0.5], pa.float64()),
    ([True, False], pa.bool_()),
    (["2024-01-01", "01"], pa.string()),
    ([[], ["a"]], pa.list_(pa.string())),
    (
        [{"a": 1, "b": None}, {"a": None, "b": [2]}],
        pa.struct({"a": pa.int64(), "b": pa.list_(pa.int64())}),
    ),
    ([1, "1"], pa.json_()),
    ([True, 1], pa.json_()),
    ([2**53 + 1, 0.5], pa.json_()),
    ([-1, 2**64], pa.json_()),
    ([{}, None], pa.json_()),
    ([-1, 2**63], pa.json_()),
    ([{"a": 1}, "b"], pa.json_()),
    ([[1], [2**63]], pa.list_(pa.uint64())),
    ([INF, 1], pa.float64()),
    (["NaN", "-Infinity"], pa.string()),
]


@pytest.mark.parametrize(("values", "kind"), KINDS)
def test_other_fields_keep_their_values(tmp_path, values, kind):
    column = table_of(saved(tmp_path / "a.jsonl", lines(*({"grid": A, "x": value} for value in values))))["x"]
    assert column.type == kind
    read = column.to_pylist()
    assert ([text and json.loads(text) for text in read] if kind == pa.json_() else read) == values


@pytest.mark.parametrize("values", [*(values for values, _ in KINDS), [{}, {"a": 1}]])
def test_a_value_does_not_change_with_its_shard(tmp_path, values):
    records = [{"grid": A, "x": value} for value in values]
    whole = table_of(saved(tmp_path / "whole.jsonl", lines(*records)))["x"]
    for k, record in enumerate(records):
        saved(tmp_path / f"in/{k}.jsonl", lines(record))
    files = open_files(Stores(), [str(tmp_path / "in")])
    schema = schemas.unify([("", file.schema) for file in files]).arrow
    shards = pa.Table.from_batches(
        schemas.conform(batch, schema) for file in files for batch in batches_of(file)
    )
    assert (shards["x"].type, shards["x"].to_pylist()) == (whole.type, whole.to_pylist())


def test_a_later_shard_takes_the_type_of_archived_ones(tmp_path):
    first = saved(tmp_path / "in/0.jsonl", lines({"grid": A, "x": "3"}, {"grid": A, "x": 3}))
    db.solve(tmp_path / "in", tmp_path / "out", threads=1, quiet=True)
    first.unlink()
    saved(tmp_path / "in/1.jsonl", lines({"grid": B, "x": "3"}))
    db.solve(tmp_path / "in", tmp_path / "out", on_missing="keep", threads=1, quiet=True)
    assert read(tmp_path / "out")["x"].to_pylist() == ['"3"', "3", '"3"']


def test_what_python_writes_beyond_the_standard(tmp_path):
    records = [
        {"grid": A, "isNaN": NAN, "note": note} for note in ("cut \ud83d", "\U0001f600 NaN", "\\ud83d")
    ]
    for name, content in (("a.jsonl", lines(*records)), ("a.json", json.dumps(records))):
        table = table_of(saved(tmp_path / name, content))
        assert table["note"].to_pylist() == ["cut \ufffd", "\U0001f600 NaN", "\\ud83d"]
        assert np.isnan(table["isNaN"].to_pylist()).all()


@pytest.mark.parametrize("orient", ["columns", "index", "split", "values", "list"])
def test_another_orientation_is_refused_with_the_line_that_converts_it(tmp_path, monkeypatch, orient):
    monkeypatch.chdir(tmp_path)
    content = json.dumps(FRAME.to_dict("list")) if orient == "list" else FRAME.to_json(orient=orient)
    with pytest.raises(DungeonBatchError, match="not records") as refusal:
        grids_of(saved(tmp_path / "a.json", content))
    exec(str(refusal.value).partition("Convert it: ")[2], {"pd": pd})
    assert grids_of(tmp_path / "records.json") == [A, B]


@pytest.mark.slow
def test_a_huge_line_of_objects_is_not_decoded(tmp_path):
    items = "[" + "{}," * 5_000_000 + "{}]"
    path = saved(tmp_path / "a.jsonl", f'{{"grid": [[1]], "x": {items}}}\n{items}\n')
    assert (table_of(path)["x"].to_pylist(), grids_of(path)) == ([items, None], [[[1]], "empty"])
    with pytest.raises(DungeonBatchError, match="at most 4,194,304 objects"):
        grids_of(saved(tmp_path / "a.json", items))


@pytest.mark.parametrize(
    ("last", "kind", "grid"),
    [
        ('{"x": -5, "grid": [[3]]}', pa.int64(), [[3]]),
        ('{"x": -5, "grid": 0}', pa.int64(), "unparsable"),
        ('{"x": -5, "grid": 8}', pa.int64(), "unparsable"),
        ('{"x": 0.5, "grid": [[3]]}', pa.float64(), [[3]]),
        ('{"x": 18446744073709551615, "grid": [[3]]}', pa.uint64(), [[3]]),
        ('{"x": "a", "grid": [[3]]}', pa.json_(), [[3]]),
    ],
)
@pytest.mark.parametrize("before", [999, streams.BATCH_ROWS])
def test_an_odd_record_after_many_of_only_integers(tmp_path, last, kind, grid, before):
    path = saved(tmp_path / "a.jsonl", lines(*({"x": k, "grid": A} for k in range(before))) + last)
    column = table_of(path)["x"]
    assert column.type == kind
    values = [json.loads(value) if kind == pa.json_() else value for value in column.to_pylist()]
    assert values == [*range(before), json.loads(last)["x"]]
    assert grids_of(path) == [A] * before + [grid]


def test_many_records_of_only_integers_are_read_by_the_kernel():
    text = lines(*({"id": k, "grid": A} for k in range(999)))
    (records,) = json_records.parse("a", text.encode(), "grid")
    assert records.fields.integers["id"].tolist() == list(range(999))


scalars = st.one_of(st.none(), st.text('a"\\[]{}\n:,é\u2028', max_size=6))


@given(
    rows=st.lists(
        st.tuples(strategies.grids(), scalars, st.sampled_from(["\n", "\r\n", "\n\n"])), min_size=1
    ),
    separators=st.sampled_from([(",", ":"), (", ", ": "), (" , ", " : ")]),
    data=st.data(),
)
def test_every_cut_gives_each_row_once(tmp_path, rows, separators, data):
    records = [{"name": name, "grid": grid} for grid, name, _ in rows]
    texts = [json.dumps(record, separators=separators, ensure_ascii=False) for record in records]
    text = "".join(text + end for text, (*_, end) in zip(texts, rows, strict=True)).encode()
    # A blank first line moves the end of the first block to any byte of the text.
    blank = b"\n".rjust(block_size(0) - data.draw(st.integers(0, len(text))))
    path = saved(tmp_path / "a.jsonl", blank + text)
    assert [row | {"grid": json.loads(row["grid"])} for row in table_of(path).to_pylist()] == records


@pytest.mark.parametrize("stray", [".5", "e1", "7"])
def test_what_follows_a_late_grid_does_not_become_a_number(tmp_path, stray):
    text = lines(*[{"grid": A}] * 200) + f'{{"grid":[[-9]]{stray}}}\n'
    with pytest.raises(DungeonBatchError, match="line 201 is not JSON"):
        opened(saved(tmp_path / "a.jsonl", text))


@pytest.mark.parametrize(("last", "stored"), [("0", "[0]"), ("[[4]]", "[[4]]"), ("null", None)])
def test_of_two_grids_with_one_name_the_last_counts(tmp_path, last, stored):
    text = lines(*[{"grid": A}] * 200) + f'{{"grid":[[-9]],"grid":{last}}}\n'
    assert table_of(saved(tmp_path / "a.jsonl", text))["grid"][-1].as_py() == stored


def test_late_fields_and_late_damage_are_found_in_any_byte_range(tmp_path):
    early = {"grid": A, "x": 1, "note": "x" * (jsonl.SURVEY_BYTES // 190)}
    text = lines(*[early] * 200, {"grid": B, "x": 0.5, "late": "yes"})
    assert len(opened(saved(tmp_path / "a.jsonl", text)).blocks) > 30
    table = table_of(tmp_path / "a.jsonl")
    assert table["late"].to_pylist() == [None] * 200 + ["yes"]
    assert table["x"].to_pylist() == [1] * 200 + [0.5]
    with pytest.raises(DungeonBatchError, match="line 203 is not JSON"):
        opened(saved(tmp_path / "a.jsonl", text + "\n{\n" + text + "}"))


@pytest.mark.slow
@pytest.mark.parametrize("codec", [None, "gzip"])
def test_lines_longer_than_a_batch_and_more_than_a_batch_of_lines(tmp_path, codec):
    long = json.dumps({"grid": B, "note": "x" * (streams.BATCH_BYTES + 9)}) + "\n"
    data = (long + "[[1]]\n" * (streams.BATCH_ROWS + 9) + long).encode()
    table = table_of(saved(tmp_path / "a.jsonl", pa.compress(data, codec, asbytes=True) if codec else data))
    assert table["grid"].to_pylist() == [str(B), *["[[1]]"] * (streams.BATCH_ROWS + 9), str(B)]


KEYS = st.sampled_from(["a", "b", "", "é", '"', "\n", "field_0", "field_1"])


@given(st.lists(st.dictionaries(KEYS, st.none() | st.integers(0, 3))), st.booleans())
def test_rows_hold_each_field_whether_or_not_the_first_has_it(records, escaped):
    texts = [json.dumps(record, ensure_ascii=escaped).encode() for record in records]
    rows = json_fields.decode(b"".join(text + b"\n" for text in texts), np.arange(len(texts)), "grid")
    assert rows.names == list(dict.fromkeys(name for record in records for name in record))
    for name in [*rows.names, "other"]:
        values = [
            "absent" if raw is json_fields.ABSENT else json.loads(bytes(raw)) for raw in rows.raws(name)
        ]
        assert values == [record.get(name, "absent") for record in records]
