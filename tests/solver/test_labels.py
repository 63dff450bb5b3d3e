import subprocess
import sys
from itertools import accumulate

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import oracles
from support.strategies import grids, int32s

import dungeon_batch as db
from dungeon_batch.grids.decode import decode
from dungeon_batch.grids.layout import detect
from dungeon_batch.solver.added_columns import AddedColumns
from dungeon_batch.solver.labels.catalogue import LABELS, SHORTCUTS
from dungeon_batch.solver.labels.context import LabelContext
from dungeon_batch.verification.check_rows import recomputed
from dungeon_batch.verification.reference.plain_labels import Dungeon

EXTRAS = "route,bottleneck,table,greedy,stats"
own_grids = grids(st.integers(-2, 2), side=5) | grids(int32s)  # the first kind is full of ties


def labelled(own, **options):
    table = pa.table({"dungeon": own} | options.pop("columns", {}))
    return db.solve_frame(table, no_timing=True, keep=[], **options).drop_columns("error").to_pylist()


def test_labels_keep_their_stored_order():
    stored = "route bottleneck table greedy stats hash source forward richest viable total"
    assert " ".join(LABELS).startswith(stored)
    assert SHORTCUTS[:4] == ("greedy", "forward", "richest", "total")


def test_labels_are_listed_without_their_modules():
    script = """
import sys
from dungeon_batch.solver.labels.catalogue import LABELS
print(len(LABELS), *{"numba", "numpy", "pyarrow"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [str(len(LABELS))]


@given(st.lists(own_grids, min_size=1, max_size=4))
def test_labels_match_their_definitions_and_are_null_for_a_reject(own):
    rejected, *found = labelled([[[1], []], *own], extras=EXTRAS)
    assert found == list(map(oracles.labels, own))
    assert set(rejected.values()) == {None}
    assert all(
        oracles.health_needed(grid, row["route"]) == row["min_hp"]
        for grid, row in zip(own, found, strict=True)
    )


@given(own_grids, st.data())
def test_replayed_routes(grid, data):
    routes = data.draw(
        st.lists(st.sampled_from(list(oracles.all_routes(grid))) | st.text("RDx", max_size=6), max_size=5)
    )
    found = labelled([grid] * (len(routes) + 1), columns={"guess": [*routes, None]}, route_column="guess")
    assert [row["route_hp"] for row in found] == [
        *(oracles.health_needed(grid, route) for route in routes),
        None,
    ]


TYPED = ["RRD", "rrd", "R r D", "R,R,D", " r, r, d, ", "RRD\n", "r r d \r\n"]
UNTYPED = [
    "RRD.",
    "R\tRD",
    "R\nRD",
    "RRD\n\n",
    "RRD\n ",
    "\nRRD",
    "[R,R,D]",
    "R;R;D",
    "RRDD",
    "rrr",
    "RR",
    "22$",
    "",
]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary()])
def test_routes_are_read_as_they_are_typed(kind):
    grid, routes = [[-1, -2, -4], [-8, -16, -32]], [*TYPED, *UNTYPED]
    expected = [40] * len(TYPED) + [None] * len(UNTYPED)
    found = labelled([grid] * len(routes), columns={"guess": pa.array(routes, kind)}, route_column="guess")
    assert [row["route_hp"] for row in found] == expected
    assert list(map(Dungeon(grid).health_needed, routes)) == expected


@given(st.lists(st.text("RDrd ,\r\n\x12é", max_size=5), min_size=1, max_size=20))
def test_the_kernel_and_the_definition_read_any_text_alike(routes):
    for grid in ([[-3]], [[-3], [-5]], [[-1, -2], [-4, -8]]):
        found = labelled([grid] * len(routes), columns={"guess": routes}, route_column="guess")
        assert [row["route_hp"] for row in found] == list(map(Dungeon(grid).health_needed, routes))


def sums_along(grid, route):
    return list(accumulate(grid[i][j] for i, j in oracles.places(route)))


def by_trying_every_route(grid):
    routes = list(oracles.all_routes(grid))
    needs = {route: oracles.health_needed(grid, route) for route in routes}
    survivors = [route for route in routes if needs[route] == min(needs.values())]

    def merit(route):
        sums = sums_along(grid, route)
        return min(0, *sums), sums[-1]

    # The forward DP drops a route at the first cell where another that it still has is better.
    kept = {""}
    for length in range(1, len(routes[0]) + 1):
        beginnings = {route[:length] for route in routes if route[: length - 1] in kept}
        kept = set({route.count("D"): route for route in sorted(beginnings, key=merit)}.values())
    return {
        "min_hp": min(needs.values()),
        "forward_hp": needs[kept.pop()],
        "richest_hp": needs[max(routes, key=lambda route: (sums_along(grid, route)[-1], route))],
        "total_hp": max(1, 1 - max(sums_along(grid, route)[-1] for route in routes)),
        "viable_count": len({place for route in survivors for place in oracles.places(route)}),
    }


@given(st.lists(own_grids, min_size=1, max_size=4))
def test_shortcuts_and_viable_cells_agree_with_trying_every_route(own):
    rejected, *rows = labelled([[[1], []], *own], extras="forward,richest,viable,total")
    assert rows == list(map(by_trying_every_route, own))
    assert set(rejected.values()) == {None}


def test_a_grid_that_defeats_each_shortcut():
    grid = [[1, -3, 3], [0, -2, 0], [-3, -3, -3]]
    detour = [[0, -9, 20], [0, 0, 0]]
    assert labelled([grid, detour], extras="forward,richest,viable") == [
        {"min_hp": 3, "forward_hp": 5, "richest_hp": 3, "viable_count": 5},
        {"min_hp": 1, "forward_hp": 1, "richest_hp": 10, "viable_count": 4},
    ]


@given(st.lists(own_grids, min_size=1, max_size=3), st.data())
def test_the_plain_definitions_give_every_added_column(own, data):
    added = AddedColumns(tuple(LABELS), False, "guess", "new_", (("a", 0.3), ("b", 0.2), ("c", 0.5)))
    guesses = [
        data.draw(
            st.none() | st.binary(max_size=3) | st.sampled_from([*map(str.encode, oracles.all_routes(grid))])
        )
        for grid in own
    ]
    table = pa.record_batch({"dungeon": own})
    context = LabelContext(
        decode(table, detect(table.schema, None, None)), [("a.parquet", range(7, 7 + len(table)))]
    )
    computed = pa.table(added.compute(context, "local", pa.array(guesses, pa.binary())))
    assert computed.drop_columns("new_error").to_pylist() == [
        recomputed(added, grid, route=guess, file="a.parquet", row=7 + k)
        for k, (grid, guess) in enumerate(zip(own, guesses, strict=True))
    ]


def hashes(own):
    return [row["grid_hash"] for row in labelled(own, extras="hash")]


@given(own_grids, own_grids)
def test_hashes_are_equal_just_for_a_grid_and_its_transpose(grid, other):
    turned = [list(column) for column in zip(*grid, strict=True)]
    own, of_turned, of_other = hashes([grid, turned, other])
    assert own == of_turned == hashes([grid, [[2**31 - 1]]])[0]
    assert (own == of_other) == (other in (grid, turned))


def test_hashes_never_change():
    assert hashes([[[0]], [[0, 0]], [[-2, -3], [-5, 10]], [[-(2**31), 1, 2]]]) == [
        1819796410621108687,
        -5832596676189938411,
        2692184512481270688,
        7831174655026480200,
    ]
