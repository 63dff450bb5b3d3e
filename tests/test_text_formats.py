"""CSV, TSV and text files."""

import csv
import io
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import strategies
from support.formats import grids_of, saved, table_of

from dungeon_batch import DungeonBatchError

A, B, C = [[-2, -3, 3], [5, 10, 1]], [[4, -9, 1]], [[1, 2], [3, 4]]
FRAME = pd.DataFrame(A)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("-2 -3 3\n5 10 1", [A]),
        ("# saved\r\n-2,\t-3, 3,\r\n5,\t10, 1,\r\n\r\n\r\n4;-9;1\r\n", [A, B]),
        ("2 3\n-2 -3 3\n5 10 1\n", [A]),
        ("2\n2 3\n-2 -3 3 5 10 1\n\n1 3\n4\n-9\n1\n", [A, B]),
        ("2 3 -2 -3 3 5 10 1\n1 3 4 -9 1\n0 0\n", [A, B]),
        ("-2 -3 3; 5 10 1\n1 2; 3 4;\n", [A, C]),
        (f"{A}\n[[1, 2], [3\n{B}\n", [A, "unparsable", B]),
        (f"2\n{json.dumps(A, indent=1)}\n[[1 2]\n [3 4]]\n", [A, C]),
        (FRAME.to_string(), [A]),
        ("1 2 3\n4 5\n\n1 x\n\n1,000 2,000\n", ["ragged", "unparsable", "unparsable"]),
        ("\n", []),
        ("1\n1 2\n2 4\n", [[[2, 4]]]),
        ("1 2\n3 4\n\n5 6\n7 8\n", [C, [[5, 6], [7, 8]]]),
        ("5\n\n7\n\n1 2\n3 4\n", [[[5]], [[7]], C]),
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
        ("a.csv", "2,3,\n-2,-3,3\n5,10,1\n", {"header": "size"}, [A]),
        ("a.csv", FRAME.to_csv(index=False), {"header": "labels"}, [A]),
        ("a.csv", FRAME.to_csv(index=False), {"header": "none"}, [[[0, 1, 2], *A]]),
        ("a.csv", "index,a,b\n0,1,2\n1,3,4\n", {"header": "labels"}, [C]),
        ("a.csv", "0,7\n1,8\n2,9\n", {"header": "none"}, [[[0, 7], [1, 8], [2, 9]]]),
        ("a.txt", "3\n\n4 -9 1\n\n4 -9 1\n", {"header": "none"}, [[[3]], B, B]),
        ("a.csv", 'grid,doors\n4 -9 1,"[[0, 1]]"\n', {"column": "grid"}, [B]),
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
        ("a.txt", "3 3\n1 2 3\n4 5 6\n", "line 1 announces 3 rows of 3"),
        ("a.txt", "3 2\n1 2 3\n4 5 6\n", "line 1 announces 3 rows of 2"),
        ("a.txt", "2 2\n1 2\n3 4\n\n3 3\n1 2 3\n", "line 5 announces 3 rows of 3"),
        ("a.txt", "3\n\n2 2\n1 2\n3 4\n\n2 2\n1 2\n3 4\n", "announces 3 grids, but there are 2"),
        ("a.txt", "3 3\n\n1 2 3\n4 5 6\n", "line 1 announces 3 rows of 3"),
        ("a.txt", "2 2\n1 2\n3 4\n\n2 2\n1 2\n", "line 5 announces 2 rows of 2"),
        ("a.csv", "-2;-3.000\n5;1.000\n", "-3.000 may have a decimal point or a thousands separator"),
        ("a.tsv", f'name\tgrid\n"cave\t{A}\nthe "pit"\t{B}\n', "line 2 goes on after its closing quote"),
        ("a.txt", f"3\n{A}\n{B}\n", "announces 3 grids, but there are 2"),
        ("a.txt", f"{A}\n7\n", "line 2 stands outside"),
        ("a.txt", "1 2\n# next\n3 4\n", "comment in line 2"),
        ("a.txt", "1 2".encode("utf-16"), "not UTF-8"),
        ("a.csv", f"name,grid\ncave,{A}\n", "line 2 has more than the header's 2 fields"),
        ("a.csv", f'name,grid\ncave,"{A}"\npit,"[[1', "quote in line 3 is never closed"),
        ("a.csv", f'name,grid\nforêt,"{A}"\n'.encode("latin-1"), "not UTF-8"),
        ("a.csv", "id,row,col,value\n0,0,0,-3\n0,0,1,4\n", "a row for each cell"),
        ("a.csv", "1,5;2,5\n3,5;4,5\n", "neither a column of grids nor"),
        ("a.csv", "name,tier\ncave,easy\n", "neither a column of grids nor"),
    ],
)
def test_refusals(tmp_path, name, content, message):
    with pytest.raises(DungeonBatchError, match=message):
        grids_of(saved(tmp_path / name, content))


def test_a_row_of_cells_is_not_dropped_as_labels(tmp_path):
    with pytest.raises(DungeonBatchError, match="line 1 holds cells"):
        grids_of(saved(tmp_path / "a.csv", FRAME.to_csv(index=False, header=False)), header="labels")


def test_other_columns_stay_text_and_empty_ones_go(tmp_path):
    path = saved(tmp_path / "a.csv", f',tier ,,grid,note,\n0, 01,,"{B}",,\n1,NA,,"{B}"\n')
    assert table_of(path).drop_columns("grid").to_pydict() == {
        "column_1": ["0", "1"],
        "tier": [" 01", "NA"],
        "note": [None, None],
    }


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
    rows=st.lists(st.tuples(st.text('a ,;\t"\né', min_size=1, max_size=5), strategies.grids()), min_size=1),
    delimiter=st.sampled_from(",;\t"),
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
