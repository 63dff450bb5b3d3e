"""The few machine operations that Numba lacks, in generic LLVM: no C compiler, no particular CPU."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, register_model

LANES = 8  # of int32, and the side of a tile of cells
NARROW_LANES = 16  # of int16. Both fill 256 bits, which a narrower CPU takes as two registers
LANES_BY_BITS = {16: NARROW_LANES, 32: LANES, 64: 1}
BLOCK = 64  # the bytes that `matches` compares
_I32, _I64 = ir.IntType(32), ir.IntType(64)

intrinsic: Callable[[Any], Callable[..., Any]] = _intrinsic


class _Lanes(types.Type):  # type: ignore[misc]
    """A register of integers."""

    def __init__(self, item: Any) -> None:
        count = LANES_BY_BITS[item.bitwidth]
        self.item, self.vector = item, ir.VectorType(ir.IntType(item.bitwidth), count)
        super().__init__(f"dungeon_batch.lanes({item})")


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int, view: Any) -> Any:
    """A pointer to `count` items of an array, seen as one `view`. Honours NUMBA_BOUNDSCHECK."""
    fields = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for end in (index, builder.add(index, _I64(count - 1))):
            cgutils.do_boundscheck(context, builder, end, fields.nitems)
    return builder.bitcast(builder.gep(fields.data, [index]), view.as_pointer())


def _broadcast(builder: Any, vector: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(vector, None), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_I32, vector.count), None))


def _picked(builder: Any, a: Any, b: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(picks)), picks))


def _paired(builder: Any, tile: list[Any]) -> list[Any]:
    """Sixteen lanes' cells as two tiles side by side, in eight vectors of int16."""
    both = list(range(NARROW_LANES))
    pairs = [
        _picked(builder, left, right, both) for left, right in zip(tile[:LANES], tile[LANES:], strict=True)
    ]
    return [builder.sext(pair, ir.VectorType(ir.IntType(16), NARROW_LANES)) for pair in pairs]


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    """Three rounds of interleaving in each tile, in the patterns that x86 and Arm have single instructions for."""
    size, count = vectors[0].type.element.width, vectors[0].type.count

    def mix(a: Any, b: Any, picks: list[int]) -> Any:
        places = [pick // LANES * count + pick % LANES for pick in picks]
        return _picked(builder, a, b, [tile + place for tile in range(0, count, LANES) for place in places])

    if size == 32:  # two 128-bit halves, crossed only in the last round
        rounds = [
            (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
            (2, [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
        ]
        order = [0, 2, 1, 3, 4, 6, 5, 7]
    else:
        rounds = [
            (1, [0, 8, 1, 9, 2, 10, 3, 11], [4, 12, 5, 13, 6, 14, 7, 15]),
            (2, [0, 1, 8, 9, 2, 3, 10, 11], [4, 5, 12, 13, 6, 7, 14, 15]),
        ]
        order = [0, 4, 2, 6, 1, 5, 3, 7]
    for gap, low, high in [*rounds, (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15])]:
        vectors = [mix(vectors[k & ~gap], vectors[k | gap], high if k & gap else low) for k in range(LANES)]
    return [vectors[k] for k in order]


@intrinsic
def advance(_: Any, cells: Any, ends: Any, back: Any, need: Any, column: Any, right: Any) -> Any:
    """Take the DP eight cells leftwards in each lane, and return the last `need`.

    A lane's cells are the eight that end `back` before `ends[lane]`. `need` holds one vector for each
    column, counted from the right: the row below on entry, this row on return. Lanes of int16 saturate
    rather than wrap, and the last vector of `need` keeps their peaks.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cells_type, ends_type, _, need_type, _, lanes_type = signature.args
        vector, lanes = lanes_type.vector, lanes_type.vector.count
        cells, ends, back, need, column, right = args
        stored = ir.VectorType(ir.IntType(cells_type.dtype.bitwidth), LANES)
        tile = []
        for lane in range(lanes):
            end = builder.load(_address(context, builder, ends_type, ends, _I64(lane), 1, _I64))
            first = builder.sub(end, builder.add(back, _I64(LANES)))
            address = _address(context, builder, cells_type, cells, first, LANES, stored)
            tile.append(builder.load(address, align=1))

        def slot(index: Any) -> Any:
            return _address(context, builder, need_type, need, builder.mul(index, _I64(lanes)), lanes, vector)

        def pick(order: str, a: Any, b: Any) -> Any:
            return builder.select(builder.icmp_signed(order, a, b), a, b)

        narrow, results = lanes_type.item.bitwidth == 16, []
        saturating = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(vector, [vector] * 2),
            f"llvm.ssub.sat.v{lanes}i{vector.element.width}",
        )
        columns = _transposed(builder, _paired(builder, tile) if narrow else tile)
        for step, cell in enumerate(reversed(columns)):
            own = slot(builder.add(column, _I64(step)))
            terms = pick("<", builder.load(own, align=2), right), builder.sext(cell, vector)
            right = builder.call(saturating, terms) if narrow else builder.sub(*terms)
            right = pick(">", right, ir.Constant(vector, [1] * lanes))
            builder.store(right, own, align=2)
            results.append(right)
        if narrow:
            size = context.make_array(need_type)(context, builder, need).nitems
            peak = slot(builder.sub(builder.udiv(size, _I64(lanes)), _I64(1)))
            builder.store(reduce(partial(pick, ">"), [*results, builder.load(peak, align=2)]), peak, align=2)
        return right

    return right(cells, ends, types.int64, need, types.int64, right), build


@intrinsic
def splat(_: Any, need: Any, value: Any) -> Any:
    """The same value in every lane, in the type of `need`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(builder, signature.return_type.vector, args[1])

    return _Lanes(need.dtype)(need, need.dtype), build


@intrinsic
def shift_in(_: Any, lanes: Any, value: Any) -> Any:
    """Move each lane's value to the next lane, and put `value` in the first."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        moved = _picked(builder, args[0], args[0], [0, *range(args[0].type.count - 1)])
        return builder.insert_element(moved, args[1], _I32(0))

    return lanes(lanes, lanes.item), build


@intrinsic
def load(_: Any, table: Any, row: Any) -> Any:
    """Return a row of a table that has a column for each lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row(context, builder, signature, args), align=1)

    return _Lanes(table.dtype)(table, types.int64), build


@intrinsic
def store(_: Any, table: Any, row: Any, lanes: Any) -> Any:
    """Write a row of a table that has a column for each lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _row(context, builder, signature, args), align=1)
        return context.get_dummy_value()

    return types.none(table, types.int64, _Lanes(table.dtype)), build


def _row(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    vector = _Lanes(kind.dtype).vector
    first = builder.mul(args[1], _I64(vector.count))
    return _address(context, builder, kind, args[0], first, vector.count, vector)


def _lanewise(emit: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """Return the intrinsic that combines two registers lane by lane."""

    def combine(_: Any, first: Any, second: Any) -> Any:
        return first(first, first), lambda context, builder, signature, args: emit(builder, *args)

    return intrinsic(combine)


plus, minus, times = map(_lanewise, (ir.IRBuilder.add, ir.IRBuilder.sub, ir.IRBuilder.mul))
bit_and, bit_xor = map(_lanewise, (ir.IRBuilder.and_, ir.IRBuilder.xor))
lesser = _lanewise(lambda builder, a, b: builder.select(builder.icmp_signed("<", a, b), a, b))
greater = _lanewise(lambda builder, a, b: builder.select(builder.icmp_signed(">", a, b), a, b))
exceeds = _lanewise(lambda builder, a, b: builder.sext(builder.icmp_signed(">", a, b), a.type))  # -1 or 0


@intrinsic
def load_word(_: Any, data: Any, at: Any) -> Any:
    """Eight bytes from any item on, as one little-endian uint64."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_word(context, builder, signature, args), align=1)

    return types.uint64(data, types.int64), build


@intrinsic
def store_word(_: Any, data: Any, at: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _word(context, builder, signature, args), align=1)
        return context.get_dummy_value()

    return types.none(data, types.int64, types.uint64), build


def _word(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    return _address(context, builder, kind, args[0], args[1], 64 // kind.dtype.bitwidth, _I64)


@intrinsic
def matches(_: Any, data: Any, at: Any, byte: Any) -> Any:
    """A bit for each byte of the block at `at` that equals `byte`, the first in the lowest place."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _compared(context, builder, signature, args, "==", args[2])

    return types.uint64(data, types.int64, types.uint8), build


@intrinsic
def matches_range(_: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    """As `matches`, for the bytes from `low` to `high`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compared = partial(_compared, context, builder, signature, args)
        return builder.and_(compared(">=", args[2]), compared("<=", args[3]))

    return types.uint64(data, types.int64, types.uint8, types.uint8), build


def _compared(context: Any, builder: Any, signature: Any, args: Any, order: str, byte: Any) -> Any:
    vector = ir.VectorType(ir.IntType(8), BLOCK)
    address = _address(context, builder, signature.args[0], args[0], args[1], BLOCK, vector)
    block = builder.load(address, align=1)
    return builder.bitcast(builder.icmp_unsigned(order, block, _broadcast(builder, vector, byte)), _I64)


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.uint64), build
