"""The vector step of the DP, in generic LLVM: eight cells of a row in each lane.

Each lane loads eight consecutive cells of its own. Those tiles are transposed in registers, so that one vector
holds the same column of every lane.
"""

from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dungeon_batch.engine.jit.intrinsics import I32, I64, LANES, NARROW_LANES, address_of, intrinsic, shuffled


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
            end = builder.load(address_of(context, builder, ends_type, ends, I64(lane), 1, I64))
            first = builder.sub(end, builder.add(back, I64(LANES)))
            address = address_of(context, builder, cells_type, cells, first, LANES, stored)
            tile.append(builder.load(address, align=1))

        def slot(index: Any) -> Any:
            return address_of(
                context, builder, need_type, need, builder.mul(index, I64(lanes)), lanes, vector
            )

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
            own = slot(builder.add(column, I64(step)))
            terms = pick("<", builder.load(own, align=2), right), builder.sext(cell, vector)
            right = builder.call(saturating, terms) if narrow else builder.sub(*terms)
            right = pick(">", right, ir.Constant(vector, [1] * lanes))
            builder.store(right, own, align=2)
            results.append(right)
        if narrow:
            size = context.make_array(need_type)(context, builder, need).nitems
            peak = slot(builder.sub(builder.udiv(size, I64(lanes)), I64(1)))
            builder.store(reduce(partial(pick, ">"), [*results, builder.load(peak, align=2)]), peak, align=2)
        return right

    return right(cells, ends, types.int64, need, types.int64, right), build


def _paired(builder: Any, tile: list[Any]) -> list[Any]:
    """Emit the cells of sixteen lanes as two tiles side by side, in eight vectors of int16."""
    both = list(range(NARROW_LANES))
    pairs = [
        shuffled(builder, left, right, both) for left, right in zip(tile[:LANES], tile[LANES:], strict=True)
    ]
    return [builder.sext(pair, ir.VectorType(ir.IntType(16), NARROW_LANES)) for pair in pairs]


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    """Emit the transpose of each tile: three rounds of interleaving, in patterns that x86 and Arm do in one step."""
    size, count = vectors[0].type.element.width, vectors[0].type.count

    def mix(a: Any, b: Any, picks: list[int]) -> Any:
        places = [pick // LANES * count + pick % LANES for pick in picks]
        return shuffled(builder, a, b, [tile + place for tile in range(0, count, LANES) for place in places])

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
def shift_in(_: Any, lanes: Any, value: Any) -> Any:
    """Move each lane's value to the next lane, and put `value` in the first."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        moved = shuffled(builder, args[0], args[0], [0, *range(args[0].type.count - 1)])
        return builder.insert_element(moved, args[1], I32(0))

    return lanes(lanes, lanes.item), build
