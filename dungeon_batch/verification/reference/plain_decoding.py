"""Every layout, decoded from Python values. It shares no code with the kernels, so that it can check them."""

import re
import struct
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from dungeon_batch.codes import MAX_CELLS
from dungeon_batch.grids.grammar import Grid, is_whole, parse, validated
from dungeon_batch.grids.layout import Layout
from dungeon_batch.grids.packed import LONGEST_NPY_HEADER, npy_grid_header

_FORMATS = {
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "uint8": "B",
    "uint16": "H",
    "uint32": "I",
    "uint64": "Q",
    "float32": "f",
    "float64": "d",
}
_NPY_FORMATS = {"i1": "b", "i2": "h", "i4": "i", "i8": "q", "u1": "B", "u2": "H", "u4": "I", "u8": "Q"}
_NPY_FORMATS |= {"f2": "e", "f4": "f", "f8": "d"}


def grid_of(row: dict[str, Any], layout: Layout, schema: pa.Schema) -> Grid | str:
    """Return a row's dungeon or error name, given the Python values of its `layout.columns`."""
    value = row[layout.column]
    if value is None:
        return "missing"
    if layout.fields:
        fields = schema.field(layout.column).type
        return grid_of(value, layout.fields, pa.schema(list(getattr(fields, "storage_type", fields))))
    if layout.kind == "nested":
        return validated([line and _unwrapped_items(line) for line in _unwrapped_items(value)])
    if layout.kind == "tensor":
        tensor = schema.field(layout.column).type
        turned = tensor.permutation == [1, 0]
        height, width = tensor.shape[::-1] if turned else tensor.shape
        return _folded(value, height, width, by_column=turned)
    if layout.kind == "matrix":
        return _spark_matrix(value)
    height, width = _stated_shape(row, layout)
    if layout.kind == "flat":
        return _folded(_unwrapped_items(value), height, width)
    if layout.kind == "bytes" and not layout.untyped:
        name = row[layout.type_column] if layout.type_column else None
        code = _FORMATS.get(str(layout.cell_type) if name is None else name)
        return _unpacked(value, "<", code, height, width) if code else "unparsable"
    grid = _self_described(value.encode() if isinstance(value, str) else value, layout)
    if isinstance(grid, str):
        return grid
    if layout.untyped:
        return grid if (len(grid), len(grid[0])) == (height, width) else "shape_mismatch"
    is_flattened = len(grid) == 1 and height > 1 and len(grid[0]) == height * width
    return "shape_mismatch" if is_flattened else grid


def _unwrapped_items(items: list[Any]) -> list[Any]:
    """Return the items without the one-field structs that BigQuery wraps them in."""
    while any(isinstance(item, dict) for item in items):
        items = [item and next((v for v in item.values() if v is not None), None) for item in items]
    return items


def _stated_shape(row: dict[str, Any], layout: Layout) -> tuple[int, int]:
    sides = layout.fixed_shape or [row[name] for name in layout.shape]
    if len(layout.shape) == 1:
        pair = row[layout.shape[0]]
        sides = re.findall("[0-9]+", pair) if isinstance(pair, str) else _unwrapped_items(pair or [])
    return (_side(sides[0]), _side(sides[1])) if len(sides) == 2 else (-1, -1)


def _side(value: Any) -> int:
    """Return a height or width, capped at MAX_CELLS + 1, or -1 if the value is not a count."""
    if isinstance(value, str):
        value = float(value) if value.isascii() and value.isdigit() else None
    if value is None or not (value == float("inf") or is_whole(value)) or value < 0:
        return -1
    return int(min(value, MAX_CELLS + 1))


def _shape_fault(height: int, width: int, count: float) -> str:
    if min(height, width) < 0:
        return "shape_mismatch"
    if height * width > MAX_CELLS:
        return "too_large"
    if height * width != count:
        return "shape_mismatch"
    return "" if count else "empty"


def _folded(cells: Sequence[Any], height: int, width: int, by_column: bool = False) -> Grid | str:
    if fault := _shape_fault(height, width, len(cells)):
        return fault
    return validated(
        [cells[i::height] if by_column else cells[i * width : (i + 1) * width] for i in range(height)]
    )


def _spark_matrix(matrix: dict[str, Any]) -> Grid | str:
    if matrix["values"] is None:
        return "missing"
    if matrix["type"] != 1 or matrix["isTransposed"] is None:
        return "unparsable"
    height, width = _side(matrix["numRows"]), _side(matrix["numCols"])
    return _folded(_unwrapped_items(matrix["values"]), height, width, by_column=not matrix["isTransposed"])


def _unpacked(
    data: bytes, order: str, code: str, height: int, width: int, by_column: bool = False
) -> Grid | str:
    if fault := _shape_fault(height, width, len(data) / struct.calcsize(order + code)):
        return fault
    return _folded(struct.unpack(f"{order}{height * width}{code}", data), height, width, by_column)


def _self_described(data: bytes, layout: Layout) -> Grid | str:
    if not data.startswith(b"\x93NUMPY"):
        return parse(data, layout.header, layout.grammar)
    start = 10 if data[6:7] == b"\1" else 12
    end = start + int.from_bytes(data[8:start], "little")
    dtype, by_column, height, width = npy_grid_header(data[: min(end, LONGEST_NPY_HEADER)])
    if not dtype:
        return "unparsable"
    order = ">" if dtype[0] == ">" else "<"
    return _unpacked(data[end:], order, _NPY_FORMATS[dtype[1:]], height, width, by_column)
