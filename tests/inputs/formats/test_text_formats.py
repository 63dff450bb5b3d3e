"""CSV, TSV and text files."""

import csv
import io
import json
import re
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from support import strategies
from support.files import write
from support.formats import grids_of, saved, table_of

from dungeon_batch import DungeonBatchError, min_hp, solve_frame
from dungeon_batch.verification.reference import plain_dp

A, B, C = [[-2, -3, 3], [5, 10, 1]], [[4, -9, 1]], [[1, 2], [3, 4]]
FRAME = pd.DataFrame(A)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("-2 -3 3\n5 10 1", [A]),
        ("# saved\r\n-2,\t-3, 3,\r\n5,\t10, 1,\r\n\r\n\r\n4, -9, 1\r\n", [A, B]),
        ("2 3\n-2 -3 3\n5 10 1\n", [A]),
        ("2\n2 3\n-2 -3 3 5 10 1\n\n1 3\n4\n-9\n1\n", [A, B]),
        ("2 3 -2 -3 3 5 10 1\n1 3 4 -9 1\n0 0\n", [A, B]),
        ("-2 -3 3; 5 10 1\n1 2; 3 4;\n", [A, C]),
        (f"{A}\n[[1, 2], [3\n{B}\n", [A, "unparsable", B]),
        (f"2\n{json.dumps(A, indent=1)}\n[[1 2]\n [3 4]]\n", [A, C]),
        (FRAME.to_string(), [A]),
        (f"[{A},\n {B},\n {C}]\n", [A, B, C]),
        ("[[[1 2]\n  [3 4]]\n\n [[1 2]\n  [3 4]]]\n", [C, C]),
        ("1 2 3\n4 5\n\n1 x\n\n1,000 2,000\n", ["ragged", "unparsable", "unparsable"]),
        ("\n", []),
        ("1\n1 2\n2 4\n", [[[2, 4]]]),
        ("1 2\n3 4\n\n5 6\n7 8\n", [C, [[5, 6], [7, 8]]]),
        ("3 3\n1 2 3\n4 5 6\n", ["ragged"]),
        ("1 2\n# next\n3 4\n", ["unparsable"]),
        ("-1,5;-2,5\n-3,5;-4,5\n", ["unparsable"]),
        (f"dungeon =\n{A}\ndungeon = {B}\n", [A, B]),
        (
            "# name: a\n# type: int8 matrix\n# ndims: 2\n 2 2\n 1\n 3\n 2\n 4\n\n\n"
            "# name: b\n# type: matrix\n 4 -9 1\n",
            [C, B],
        ),
        ("\t2\t3\n4\t\t6\n\n1\t\t3\n4\t5\t6\n", ["null_cell"] * 2),
        ("\t-2\t\t-3\t3\t\n\t5\t\t10\t1\t\n", [A]),
        ("2\t\t\n2\t2\t\n1\t2\t\n3\t4\t\n1\t3\t\n4\t-9\t1\n", [C, B]),
        (FRAME.to_csv(sep="\t"), [A]),
    ],
)
def test_text(tmp_path, content, expected):
    assert grids_of(saved(tmp_path / "a.txt", content)) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("-2,-3,3\n5,10,1\n", [A]),
        ("\ufeffsep=;\r\nLevel 1;;;;\r\n;;;;\r\n;-2;-3;3;\r\n;5;10;1;\r\n;;;;\r\n", [A]),
        ("Levels,draft\n\n-2,-3,3\n5,10,1\n", [A]),
        ("Grid\n-2,-3,3\n5,10,1\n", [A]),
        ("-2,-3,3\r\r\n5,10,1\r\r\n", [A]),
        ("# a b c\n-2.0e+00 -3 3\n5 10 1\n", [A]),
        (FRAME.to_csv(sep="\t"), [A]),
        (FRAME.rename(columns="c{}".format).to_csv(), [A]),
        (FRAME.rename(columns="c{}".format, index="r{}".format).to_csv(), [A]),
        ("1,,2\n3,4,5\n", ["null_cell"]),
        (",7\n3,4\n", ["null_cell"]),
        ("1,2\n,\n3,4\n", ["null_cell"]),
        ("1,2,3\n4,5\n", ["ragged"]),
        ("#N/A,2\n1,2\n", ["unparsable"]),
        (f"grid\n{A}\n{B}\n", [A, B]),
        (f'grid\n"{A}"\n""\n\n"{B}"\n', [A, "missing", B]),
        (f'"{A}"\n"{B}"\n', [A, B]),
        (f'cave,\npit,"{B}"\n', ["missing", B]),
        (f'level,map\n1,\n2,"{A}"\n3,"[[1"\n', ["missing", A, "unparsable"]),
        ('Levels, all\n\nname, grid\ncave, "-2 -3 3\n5 10 1" \n', [A]),
        (f"name;grid\ncave;{A}\n;\n", [A]),
        ("name,grid\n", []),
        (f',name,map\n0,cave,oops\n1,pit,"{A}"\n', ["unparsable", A]),
        (f'name,map,\ncave,n/a,a note\npit,"{A}",\n', ["unparsable", A]),
        (f'1,oops\n2,"{A}"\n', ["unparsable", A]),
        ('4 -9 1\n"-2 -3 3\n5 10 1"\n', [B, A]),
        (f'2\n"{A}"\n"{B}"\n', [A, B]),
        (pd.Series([A, B]).to_csv(), [A, B]),
        (pd.DataFrame([("cave", A)]).to_csv(index=False), [A]),
        ('"1",-2,-3,3\n"2",5,10,1\n', [A]),
        ('"","V1","V2","V3"\n"1",-2,-3,3\n"2",5,10,1\n', [A]),
        ('"V1"\t"V2"\t"V3"\n"1"\t-2\t-3\t3\n"2"\t5\t10\t1\n', [A]),
        ("-2|-3|3\n5|10|1\n", [A]),
        ("-20;-30;-3\n-5,-10,1\n10,30,-5\n", ["unparsable"]),
        ('"-20,-30,-3"\n-5,-10,1\n10,30,-5\n', ["unparsable"]),
        ("-2;-3.000\n5;1.000\n", ["unparsable"]),
        ("1,5;2,5\n3,5;4,5\n", ["unparsable"]),
        ("1,3,\n4,5,6\n", ["null_cell"]),
        (f'cave,NULL\npit,"{B}"\n', ["unparsable", B]),
        (f'a,4 -9 1\nb,oops\nc,"{A}"\n', [B, "unparsable", A]),
        ('grid,doors\n4 -9 1,"[[0, 1]]"\n', [B]),
        ('grid,doors\n,"[[0, 1]]"\n', ["missing"]),
        (f'# name, grid\nname,grid\n# first\n#1,"{A}"\n#2,oops\n# the end, at, last\n', [A, "unparsable"]),
        (f"sep=|\nname|map\ncave|{A}\n", [A]),
        (FRAME.rename_axis("line").to_csv(), [A]),
        (FRAME.astype(float).to_csv(sep=";", float_format="%.3f"), [A]),
    ],
)
def test_csv(tmp_path, content, expected):
    assert grids_of(saved(tmp_path / "a.csv", content)) == expected


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.txt", "2 2\n1 2\n3 4\n", {"header": "size"}, [C]),
        ("a.txt", "2 2\n1 2\n3 4\n", {"header": "none"}, [[[2, 2], *C]]),
        ("a.txt", "1\n\n1 2\n3 4\n", {"header": "none"}, [[[1]], C]),
        ("a.txt", "5\n\n7\n\n1 2\n3 4\n", {"header": "none"}, [[[5]], [[7]], C]),
        ("a.txt", "4 -9 1\n\n4 -9 1\n", {"header": "none"}, [B, B]),
        ("a.txt", "0\t7\n1\t8\n", {"header": "none"}, [[[0, 7], [1, 8]]]),
        ("a.csv", FRAME.set_axis(["id", "row", "value"], axis=1).to_csv(), {"header": "labels"}, [A]),
        ("a.csv", FRAME.to_csv(index=False), {"header": "labels"}, [A]),
        ("a.csv", FRAME.to_csv(index=False), {"header": "none"}, [[[0, 1, 2], *A]]),
        ("a.csv", "index,a,b\n0,1,2\n1,3,4\n", {"header": "labels"}, [C]),
        ("a.csv", "0,7\n1,8\n2,9\n", {"header": "none"}, [[[0, 7], [1, 8], [2, 9]]]),
        ("a.txt", "3\n\n4 -9 1\n\n4 -9 1\n", {"header": "none"}, [[[3]], B, B]),
        ("a.csv", 'map,doors\n4 -9 1,"[[0, 1]]"\n', {"column": "MAP"}, [B]),
        ("a.csv", "a,b\n1,2\n3,4\n", {"header": "labels"}, [C]),
        ("a.csv", f'old;new\n"{A}";"{B}"\n', {"column": "new"}, [B]),
        ("a.csv", "1,2\n3,4\n\n4,-9,1\n", {"format": "text"}, [C, B]),
    ],
)
def test_an_option_decides_what_can_be_read_in_two_ways(tmp_path, name, content, options, expected):
    path, (keyword,) = saved(tmp_path / name, content), options
    with pytest.raises(DungeonBatchError, match=f"`{keyword}"):
        grids_of(path)
    assert grids_of(path, **options) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "3\n1 3\n4 -9 1\n1 1\n5\n", "announces 3 grids, but there are 2"),
        ("a.txt", "1\n1 3\n4 -9 1\n1 1\n5\n", "announces 1 grids, but there are 2"),
        ("a.txt", "2 2\n1 2\n3 4\n\n3 3\n1 2 3\n", "line 5 announces 3 rows of 3"),
        ("a.txt", "3\n\n2 2\n1 2\n3 4\n\n2 2\n1 2\n3 4\n", "announces 3 grids, but there are 2"),
        ("a.txt", "3 3\n\n1 2 3\n4 5 6\n", "line 1 announces 3 rows of 3"),
        ("a.txt", "2 2\n1 2\n3 4\n\n2 2\n1 2\n", "line 5 announces 2 rows of 2"),
        ("a.tsv", f'name\tgrid\n"cave\t{A}\nthe "pit"\t{B}\n', "line 2 goes on after its closing quote"),
        ("a.txt", f"3\n{A}\n{B}\n", "announces 3 grids, but there are 2"),
        ("a.txt", f"{A}\n7\n", "line 2 stands outside"),
        ("a.txt", "1 2".encode("utf-16"), "not UTF-8"),
        ("a.csv", f"name,grid\ncave,{A}\n", "line 2 has more than the header's 2 fields"),
        ("a.csv", f'name,grid\ncave,"{A}"\npit,"[[1', "quote in line 3 is never closed"),
        ("a.csv", f'name,grid\nforêt,"{A}"\n'.encode("latin-1"), "not UTF-8"),
        ("a.csv", "id,row,col,value\n0,0,0,-3\n0,0,1,4\n", "a row for each cell"),
        ("a.csv", "-1,0;-2,0\n", "decimal commas"),
        ("a.csv", "name,grid\n".encode("utf-16-le"), "not UTF-8"),
        (
            "a.csv",
            'grid;name\n"[[1]]" ;a\n[[2]];"big\n[[3]];"small\n',
            "line 3 goes on after its closing quote",
        ),
        ("a.csv", "name,tier\ncave,easy\n", "neither a column of grids nor"),
    ],
)
def test_refusals(tmp_path, name, content, message):
    with pytest.raises(DungeonBatchError, match=message):
        grids_of(saved(tmp_path / name, content))


def test_a_row_of_cells_is_not_dropped_as_labels(tmp_path):
    with pytest.raises(DungeonBatchError, match="does not begin with a line of column labels"):
        grids_of(saved(tmp_path / "a.csv", FRAME.to_csv(index=False, header=False)), header="labels")


def test_other_columns_stay_text_and_empty_ones_go(tmp_path):
    path = saved(tmp_path / "a.csv", f',tier ,,grid,note,\n0, 01,,"{B}",,\n1,NA,,"{B}"\n')
    assert table_of(path).drop_columns("grid").to_pydict() == {
        "column_1": ["0", "1"],
        "tier": [" 01", "NA"],
        "note": [None, None],
    }


def test_a_padded_size_in_a_sheet(tmp_path):
    assert grids_of(saved(tmp_path / "a.csv", "1,,\n2,3,\n-2,-3,3\n5,10,1\n"), header="size") == [A]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ('name,map\n"",{0}\n,{0}\n', ["", None]),
        ('name,map\r\n"a\r\r\nb",{0}\r\r\n"c\rd",{0}', ["a\r\r\nb", "c\rd"]),
        ('name,map\n"C:\\dir\\",{0}\n"a\\\\b",{0}\n', ["C:\\dir\\", "a\\\\b"]),
        ('name,map\n"a\\\\b",{0}\n"the \\"old\\" pit",{0}\n', ["a\\b", 'the "old" pit']),
        ('"name"\t"map"\n"1"\t"cave"\t{0}\n"2"\t"pit"\t{0}\n', ["cave", "pit"]),
        ("# by hand, on Monday, twice\nname,map\ncave,{0}\npit,{0}\n", ["cave", "pit"]),
    ],
)
def test_values_pass_through_exactly(tmp_path, content, names):
    path = saved(tmp_path / "a.csv", content.format(f'"{A}"'))
    assert (table_of(path)["name"].to_pylist(), grids_of(path)) == (names, [A, A])


def test_records_that_span_the_readers_chunks(tmp_path):
    names = [f'{k}\r\n"' * 999 for k in range(900)] + ["x" * 3_000_000]
    pd.DataFrame({"name": names, "grid": str(B)}).to_csv(
        tmp_path / "a.csv", index=False, lineterminator="\r\n"
    )
    assert table_of(tmp_path / "a.csv")["name"].to_pylist() == names


def rows_of(grid, gap=" "):
    return "\n".join(gap.join(map(str, row)) for row in grid)


WRITERS = {
    "none": lambda grids: "\n\n".join(map(rows_of, grids)),
    "size": lambda grids: "\n".join(
        [str(len(grids)), *(f"{len(g)} {len(g[0])}\n{rows_of(g)}" for g in grids)]
    ),
    "labels": lambda grids: "\n\n".join(rows_of([range(len(g[0])), *g]) for g in grids),
}


@given(
    grids=st.lists(strategies.grids(st.integers(-1, 3)), min_size=1, max_size=3),
    header=st.sampled_from([*WRITERS]),
)
@example(grids=[[[0, 0]]], header="size")  # its last row looks like the mark that ends a file
def test_plain_numbers_are_read_rightly_or_refused(tmp_path, grids, header):
    path = saved(tmp_path / "a.txt", WRITERS[header](grids))
    assert grids_of(path, header=header) == grids
    try:
        decided = grids_of(path)
    except DungeonBatchError as error:
        assert "`header=" in str(error)
    else:
        if header != "labels" or all(len(grid[0]) > 1 for grid in grids):  # a lone 0 is taken for a cell
            assert decided == grids


@given(
    rows=st.lists(
        st.tuples(st.text('a ,;|\t"\\\r\n#é', min_size=1, max_size=5), strategies.grids()), min_size=1
    ),
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_tables_come_back_as_written(tmp_path, rows, delimiter, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("name", "grid"), *rows])
    path = saved(tmp_path / "a.csv", text.getvalue())
    assert list(zip(table_of(path)["name"].to_pylist(), grids_of(path), strict=True)) == rows


@given(grid=strategies.grids(), delimiter=st.sampled_from(",;\t"))
def test_pandas_sheets_come_back_as_written(tmp_path, grid, delimiter):
    assert grids_of(saved(tmp_path / "a.csv", pd.DataFrame(grid).to_csv(sep=delimiter))) == [grid]


SPELLINGS = [
    *(lambda grid, gap=gap: rows_of(grid, gap) for gap in (" ", ",", ";", "\t", ", ")),
    str,
    lambda grid: str(np.array(grid)),
    lambda grid: "; ".join(rows_of(grid).splitlines()),
    lambda grid: "# a comment\n" + rows_of(grid),
    lambda grid: f"{len(grid)} {len(grid[0])}\n{rows_of(grid)}",
    lambda grid: rows_of([[f"{cell},5" for cell in row] for row in grid * 2], ";"),
    lambda grid: rows_of([[f"{cell}.000" for cell in row] + [1] for row in grid], ";"),
    lambda grid: pd.DataFrame(grid).to_csv(),
    lambda grid: pd.DataFrame(grid).to_csv(index=False),
    lambda grid: pd.DataFrame(grid).to_csv(header=False, sep="\t"),
    lambda grid: pd.DataFrame(grid).add_prefix("c").to_csv(sep=";"),
    lambda grid: pd.DataFrame(grid).rename(columns="abcd".__getitem__).to_csv(),
    lambda grid: pd.DataFrame(grid).to_string(),
]


@given(
    grid=strategies.grids(st.integers(-3, 3)),
    spell=st.sampled_from(SPELLINGS),
    header=st.sampled_from(["auto", "auto", "none", "size", "labels"]),
)
def test_one_text_has_one_meaning_through_every_door(tmp_path, grid, spell, header):
    text = spell(grid)

    def answer(read):
        try:
            found, *others = read()
        except DungeonBatchError as error:
            assume("may be a size or a count" not in str(error))
            return None
        assume(not others)  # only a file can hold several grids, so only there can "1 1 0 / 1 1 0" be two
        return (
            plain_dp.min_hp(found) if isinstance(found, list) else found if isinstance(found, int) else None
        )

    frame = pd.DataFrame({"grid": [text]})
    paths = [saved(tmp_path / name, text) for name in ("a.txt", "a.csv")]
    paths += [write(tmp_path / "a.parquet", {"grid": [text]})]
    paths += [saved(tmp_path / name, json.dumps({"grid": text})) for name in ("a.jsonl", "a.json")]
    paths += [tmp_path / "a.arrow"]
    with pa.ipc.new_file(paths[-1], pa.schema({"grid": pa.string()})) as writer:
        writer.write(pa.record_batch({"grid": [text]}))
    if not re.fullmatch(r"-?\d+\s*", text):  # a column of lone numbers is a column of numbers
        paths += [saved(tmp_path / "table.csv", frame.assign(name="cave").to_csv(index=False))]
    answers = {path.name: answer(partial(grids_of, path, header=header)) for path in paths}
    answers["frame"] = answer(lambda: solve_frame(frame, header=header)["min_hp"].tolist())
    assert answers == dict.fromkeys(answers, answer(lambda: [min_hp(text, header=header)]))
