"""Vector and bit operations that Numba lacks, in generic LLVM. They need no C compiler and no particular CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, register_model

LANES = 8  # of int32
NARROW_LANES = 16  # of int16. Both fill 256 bits, which a narrower CPU takes as two registers
LANES_BY_BITS = {16: NARROW_LANES, 32: LANES, 64: 1}
BLOCK = 64  # the bytes that `matches` compares
I32, I64 = ir.IntType(32), ir.IntType(64)

intrinsic: Callable[[Any], Callable[..., Any]] = _intrinsic


class _Lanes(types.Type):  # type: ignore[misc]
    """Numba's type for a vector register of integers."""

    def __init__(self, item: Any) -> None:
        count = LANES_BY_BITS[item.bitwidth]
        self.item, self.vector = item, ir.VectorType(ir.IntType(item.bitwidth), count)
        super().__init__(f"dungeon_batch.lanes({item})")


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def address_of(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int, view: Any) -> Any:
    """Emit a pointer to `count` items of an array, typed as one `view`. Honours NUMBA_BOUNDSCHECK."""
    fields = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for end in (index, builder.add(index, I64(count - 1))):
            cgutils.do_boundscheck(context, builder, end, fields.nitems)
    return builder.bitcast(builder.gep(fields.data, [index]), view.as_pointer())


def _broadcast(builder: Any, vector: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(vector, None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(I32, vector.count), None))


def shuffled(builder: Any, a: Any, b: Any, picks: list[int]) -> Any:
    """Emit a vector of the lanes `picks`, which number those of `a` and then those of `b`."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(picks)), picks))


@intrinsic
def splat(_: Any, like: Any, value: Any) -> Any:
    """Return a vector with the same value in every lane, in the item type of the array `like`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(builder, signature.return_type.vector, args[1])

    return _Lanes(like.dtype)(like, like.dtype), build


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
    first = builder.mul(args[1], I64(vector.count))
    return address_of(context, builder, kind, args[0], first, vector.count, vector)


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
    """Return the eight bytes that begin at an item, as one little-endian uint64."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_word(context, builder, signature, args), align=1)

    return types.uint64(data, types.int64), build


@intrinsic
def store_word(_: Any, data: Any, at: Any, word: Any) -> Any:
    """Write a uint64 over the eight bytes that begin at an item."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _word(context, builder, signature, args), align=1)
        return context.get_dummy_value()

    return types.none(data, types.int64, types.uint64), build


def _word(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    return address_of(context, builder, kind, args[0], args[1], 64 // kind.dtype.bitwidth, I64)


@intrinsic
def matches(_: Any, data: Any, at: Any, byte: Any) -> Any:
    """Return a bit for each byte of the block at `at` that equals `byte`. The lowest bit is the first byte's."""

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
    address = address_of(context, builder, signature.args[0], args[0], args[1], BLOCK, vector)
    block = builder.load(address, align=1)
    return builder.bitcast(builder.icmp_unsigned(order, block, _broadcast(builder, vector, byte)), I64)


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    """Return the number of zero bits below a word's lowest set bit."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.uint64), build
