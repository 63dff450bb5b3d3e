import io
import json
import pickle
from tokenize import TokenError

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.strategies import decoded, grids, int32s, small, unpacked

from dungeon_batch import DungeonBatchError, codes, min_hp
from dungeon_batch.engine import buffers
from dungeon_batch.grids import grammar, objects
from dungeon_batch.grids.decode import decode
from dungeon_batch.grids.layout import Layout
from dungeon_batch.grids.text import BARE_LINES, PENDING, parse_plain

GRID = [[-2, -3], [-5, 10]]
NOTATIONS = [
    json.dumps,
    lambda grid: json.dumps(grid, separators=(",", ":")),
    lambda grid: json.dumps(grid, indent=2).replace("\n", "\r\n"),
    lambda grid: str(tuple(map(tuple, grid))),
    lambda grid: "int[][] a = new int[][] " + str(grid).replace("[", "{").replace("]", "}") + ";",
    lambda grid: "\ufeffdungeon = " + str(grid).replace("-", "\u2212").replace("]", ",]"),
    lambda grid: str(np.array(grid)),
    lambda grid: repr(np.array(grid, np.int32)),
    lambda grid: str(list(np.array(grid))),
    lambda grid: str([list(row) for row in np.array(grid)]),
    lambda grid: str([[float(cell) for cell in row] for row in grid]),
    lambda grid: "\r".join("\t".join(map(str, row)) for row in grid),
    lambda grid: "".join(" ".join(f"{cell:.18e}" for cell in row) + "\n" for row in grid),
    lambda grid: ";".join(",".join(map(str, row)) for row in grid),
    lambda grid: "".join(",".join(map(str, row)) + "\r\r\n" for row in grid),
]
PIECES = [
    *"[](){},;=-+.e \n\r\t0",
    "1",
    "25",
    "[[",
    "]]",
    "],[",
    "null",
    "nan",
    "array(",
    "np.int8(",
    "a=",
    "...",
    "\u2212",
]
pieces = st.sampled_from([piece.encode() for piece in PIECES]) | st.binary(max_size=2)


def matlab(grid):
    return "[" + ";\n".join(" ".join(map(str, row)) for row in grid) + "];"


@st.composite
def near_misses(draw):
    data = draw(st.sampled_from([*NOTATIONS, matlab]))(draw(grids(small | int32s, side=3))).encode()
    for _ in range(draw(st.integers(0, 2))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(pieces) + data[at + draw(st.integers(0, 2)) :]
    return data


@given(grids())
def test_every_notation_gives_the_grid(grid):
    assert decoded([write(grid) for write in NOTATIONS]) == [grid] * len(NOTATIONS)


@given(st.lists(near_misses() | st.lists(pieces, max_size=12).map(b"".join), min_size=1, max_size=12))
def test_any_bytes_agree_with_the_plain_parser(texts):
    assert decoded(texts) == list(map(grammar.parse, texts))


@given(
    st.lists(grids(), min_size=1, max_size=3), st.sampled_from([NOTATIONS[k] for k in (0, 1, 2, 6, 10, 11)])
)
def test_what_programs_write_in_bulk_takes_the_fast_path(own, write):
    data, offsets = buffers.byte_runs(pa.array(map(write, own)))
    found = np.full(len(own), codes.UNPARSABLE, np.uint8)
    parse_plain(
        data,
        offsets,
        np.empty(len(data), np.int32),
        *np.zeros((3, len(own)), np.int64),
        found,
        BARE_LINES,
        np.empty(3 * PENDING, np.uint64),
    )
    assert not found.any()


@given(st.integers(0, 9999), st.integers(0, 31), st.sampled_from([(1, 1100), (30, 30), (600, 1)]), pieces)
def test_long_json_with_one_edit_agrees_with_the_plain_parser(seed, bits, shape, piece):
    random = np.random.default_rng(seed)
    good = NOTATIONS[seed % 2](random.integers(-(2**bits), 2**bits, shape).tolist()).encode()
    at = random.integers(len(good))
    texts = [good[:at] + piece + good[at + seed % 3 :], good]
    assert decoded(texts) == list(map(grammar.parse, texts))


def test_more_commas_than_there_is_room_for_cells():
    assert decoded(["[[" + "," * 5000 + "]]"]) == ["unparsable"]


CASES = {
    "[-2 -3; -5 10]": GRID,
    "np.array([[-2., -3.],\n [-5., 1.e+01]], dtype=np.float32)": GRID,
    "[[2147483647, -2147483648, -0, 100e-2]]": [[2**31 - 1, -(2**31), 0, 1]],
    "-2;-3\n-5;10": GRID,
    "-2; -3;\r\n-5; 10;\r\n": GRID,
    "-2 -3;\n-5 10;": GRID,
    "-2,-3;-5,10\n": GRID,
    "[-2;-3\n-5;10]": GRID,
    "[1 2; 3 4\n\n5 6\n7 8]": [[1, 2], [3, 4], [5, 6], [7, 8]],
    "-2,0;-3,0\n-5,0;10,0": "unparsable",
    "1 2;3 4\n5 6;7 8": "unparsable",
    "1;;2\n3;;4": "unparsable",
    "1 2\n\n3 4\n\n5 6\n": [[1, 2], [3, 4], [5, 6]],
    "1 2\r\r\n3 4\n5 6": [[1, 2], [3, 4], [5, 6]],
    "1 2\n3 4\n\n5 6\n7 8": "unparsable",
    "1 2\r\n \t\r\n3 4\r\n5 6": "unparsable",
    "1 2\r\r\n3 4\r\r\n\r\r\n5 6": "unparsable",
    "1 2\n\n3 4\n\n\n\n5 6\n\n7 8": "unparsable",
    "# saved by NumPy\n-2 -3\n-5 10\n# end": GRID,
    "1 2\n# next\n3 4": "unparsable",
    "#N/A,2\n1,2": "unparsable",
    "-2;-3.000\n5;1.000": "unparsable",
    "-2.000;-3.000\n-5.000;10.000": GRID,
    "\t2\t3\n4\t\t6": "null_cell",
    "# name: a\n# type: int32 matrix\n# ndims: 2\n 2 3\n1\n4\n2\n5\n3\n6\n": [[1, 2, 3], [4, 5, 6]],
    "# name: a\n# type: matrix\n# rows: 2\n# columns: 2\n -2 -3\n -5 10\n": GRID,
    "# name: a\n# type: sparse matrix\n# nnz: 2\n1 1 -2\n2 2 10\n": "unparsable",
    "null": "missing",
    " ": "empty",
    "[[], []]": "empty",
    "[[1], []]": "ragged",
    "1 2\n3": "ragged",
    "[[1], None]": "null_cell",
    "[[nan]]": "not_integer",
    "[[2147483647.0000000000000001]]": "not_integer",
    "[[2147483648]]": "out_of_range",
    "[[18446744073709551617]]": "out_of_range",
    "[[1e99999999999999999999]]": "out_of_range",
    str(np.zeros((40, 40), int)): "unparsable",
    "[1, 2, 3, 4]": "unparsable",
    "1,000 2,000": "unparsable",
    "[[010]]": "unparsable",
    "[[1, 2 3]]": "unparsable",
    "[[1-2]]": "unparsable",
    "[[1,2]][[3,4]]": "unparsable",
    "[[1,2)]": "unparsable",
    "[[true]]": "unparsable",
    '[["1"]]': "unparsable",
    "__import__('os')": "unparsable",
}


def test_the_edges_of_the_grammar():
    assert dict(zip(CASES, decoded(list(CASES)), strict=True)) == CASES
    assert {case: grammar.parse(case.encode()) for case in CASES} == CASES


def test_a_stored_layout_keeps_the_grammar_that_it_was_solved_by():
    stored = msgspec.json.decode(b'{"column": "grid", "kind": "text"}', type=Layout)
    table = pa.record_batch({"grid": ["# note\n1 2", "1 3.000"]})
    assert unpacked(decode(table, stored)) == ["unparsable", [[1, 3]]]
    assert decoded(table["grid"]) == [[[1, 2]], "unparsable"]


def test_input_past_the_limits():
    texts = [
        "[" * 10**6,
        "a" + " " * 10**6,
        "a=new" + " " * 10**6 + "[",
        "1" + "\r" * 10**5 + "x",
        "[[1" + " " * 10**6,
    ]
    assert decoded(texts) == ["unparsable"] * len(texts)
    numbers = ["9" * 10**6, "1e" + "9" * 10**6, "1e-" + "9" * 10**6, "1" + "0" * 10**6 + "e-1000000"]
    assert decoded(numbers) == ["out_of_range", "out_of_range", "not_integer", [[1]]]


@pytest.mark.parametrize(
    ("value", "explanation"),
    [
        ("[[1, 2],\r\n [3, x]]", "line 2, column 6: the value is not a grid"),
        ("\ufeff\u22121 \u22122 ?", "line 1, column 7: the value is not a grid"),
        ("[[1, 2]] [[3]]", "line 1, column 10: the value is not a grid"),
        ("[[1, 2], [3, 4", "line 1, column 15: the value is not a grid"),
        ("5 2\r\r\n3 4\r\r\n  5\r\r\n6", "line 3, column 3: the grid's rows differ"),
        ("[[1, 2.5, 3.5]]", "line 1, column 6: a cell is not a whole"),
        ("[[1],\nnull]", "line 2, column 1: a cell or a row of the grid is null"),
        ("1 2\n3 4\n\n5 6", "line 4, column 1: a second grid"),
        ("1 2\n\n3 4\n5 6", "line 3, column 1: a second grid"),
        ("-2,5;3,5\n1,5;2,5", "line 1, column 4: the separator changes"),
    ],
)
def test_a_rejected_text_says_where(value, explanation):
    batch = objects.decode([GRID, npy(np.array(GRID)), "[[1]]", value, None], "none").take(np.array([4, 3]))
    assert batch.explanation(0) == ""
    assert batch.explanation(1).startswith(explanation)
    with pytest.raises(DungeonBatchError, match=explanation):
        min_hp(value)


@pytest.mark.parametrize(
    "kind", [pa.large_string(), pa.string_view(), pa.binary(), pa.binary_view(), pa.json_()]
)
def test_every_string_type(kind):
    assert decoded(pa.array([str(GRID), None, "x"]).cast(kind)) == [GRID, "missing", "unparsable"]


def test_dictionaries():
    assert decoded(pa.array([str(GRID), None, str(GRID)]).dictionary_encode()) == [GRID, "missing", GRID]


def test_a_flattened_grid_beside_its_shape_is_not_a_corridor():
    assert decoded(["1,2,3,4"] * 2, rows=[2, 1], cols=[2, 4]) == ["shape_mismatch", [[1, 2, 3, 4]]]


def npy(array, version=None):
    np.lib.format.write_array(stream := io.BytesIO(), array, version)
    return stream.getvalue()


@given(
    grids(st.integers(0, 99)),
    st.sampled_from(["i1", ">i2", "<u4", ">i8", ">f4", "<f8"]),
    st.sampled_from("CF"),
)
def test_npy_in_any_order_and_endianness_among_texts(grid, dtype, order):
    array = np.array(grid, dtype, order=order)
    assert decoded([npy(array), str(GRID).encode(), None, npy(array, (2, 0))]) == [
        grid,
        GRID,
        "missing",
        grid,
    ]


def test_npy_that_is_no_grid():
    good = npy(np.array(GRID))
    cases = {
        good[:-1]: "shape_mismatch",
        good.replace(b"(2, 2), }" + b" " * 20, b"(99999999999, 99999999999), }"): "too_large",
        good[:20]: "unparsable",
        npy(np.zeros((0, 3))): "empty",
        npy(np.arange(4)): "unparsable",
        npy(np.array(GRID, object)): "unparsable",
        pickle.dumps(GRID): "unparsable",
    }
    assert decoded(list(cases)) == list(cases.values())


@pytest.mark.filterwarnings("ignore")  # NumPy warns of some altered headers
def test_damaged_npy_gives_what_numpy_reads_or_else_a_code():
    good, random, read = npy(np.array(GRID, np.int16)), np.random.default_rng(0), 0
    for at in range(6, len(good)):
        for byte in (*b" 3", *random.bytes(3)):
            data = good[:at] + bytes([byte]) + good[at + 1 :]
            found, untouched = decoded([data, good])
            assert untouched == GRID
            try:
                expected = np.load(stream := io.BytesIO(data))
            except (ValueError, SyntaxError, TokenError):
                expected = None
            if expected is None or expected.ndim != 2 or stream.read():
                assert found in ("unparsable", "shape_mismatch")
            else:
                assert found == expected.tolist()
                read += found != GRID and isinstance(found, list)
    assert read > 30  # a changed cell still makes a grid
