import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from support import oracles
from support.strategies import grids, int32s

import dungeon_batch as db

EXTRAS = "route,bottleneck,table,greedy,stats"
own_grids = grids(st.integers(-2, 2), side=5) | grids(int32s)  # the first kind is full of ties


def labelled(own, **options):
    table = pa.table({"dungeon": own} | options.pop("columns", {}))
    return db.solve_frame(table, no_timing=True, keep=[], **options).drop_columns("error").to_pylist()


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
