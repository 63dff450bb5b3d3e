import json

import numpy as np
import pytest
from support.files import assert_solved, read, results

import dungeon_batch as db

MIXED = {"rows": "1:9", "cols": (2, 5), "cells": "-300:90"}


def dungeons(table):
    def grid(row):
        if isinstance(row["dungeon"], bytes):
            return np.frombuffer(row["dungeon"], row["cell_type"]).reshape(row["rows"], row["cols"]).tolist()
        return json.loads(row["dungeon"]) if isinstance(row["dungeon"], str) else row["dungeon"]

    return list(map(grid, table.to_pylist()))


@pytest.fixture
def generate(client, tmp_path):
    def run(name, count, **options):
        run.summary = db.generate(tmp_path / name, count, client=client, **{"seed": 0} | options)
        return read(tmp_path / name)

    return run


def test_a_dungeon_depends_on_recipe_seed_and_id_alone(generate, client, tmp_path):
    first = dungeons(generate("first", 300, seed=1, **MIXED))
    for encoding, count, size in [("nested", 200, 1000), ("packed", 400, 3000), ("json", 300, None)]:
        table = generate(encoding, count, seed=1, encoding=encoding, partition_size=size, **MIXED)
        assert table["id"].to_pylist() == list(range(count))
        assert dungeons(table)[:300] == first[:count]
        db.solve(tmp_path / encoding, tmp_path / f"{encoding}-solved", client=client)
        assert results(read(tmp_path / f"{encoding}-solved"))[:200] == list(map(db.min_hp, first[:200]))
    assert not set(map(str, first)) & set(map(str, dungeons(generate("second", 300, seed=2, **MIXED))))


def test_a_larger_count_extends_and_a_smaller_one_is_refused(generate, tmp_path):
    generate("out", 50, solve=True)
    generate("out", 80, solve=True)
    assert generate.summary.rows_reused == 50
    assert_solved(tmp_path / "out", 80)
    with pytest.raises(db.DungeonBatchError, match="up to id 79"):
        generate("out", 60, solve=True)
    with pytest.raises(db.DungeonBatchError, match="made with `seed=0`, not `seed=1`"):
        generate("out", 80, solve=True, seed=1)
    generate("out", 60, solve=True, overwrite=True)
    assert_solved(tmp_path / "out", 60)


def test_a_range_of_answers_keeps_the_mix(generate):
    recipe = {"rows": "3:8", "traps": "0.5,0.7", "potions": 0.2, "solve": True, "cols": 5}
    free, held = generate("free", 500, **recipe), generate("held", 500, min_hp="20:25", **recipe)
    assert set(results(held)) == set(range(20, 26))
    assert generate.summary.attempts > 2000
    assert held.select(["rows", "trap_share", "potion_share"]) == free.select(
        ["rows", "trap_share", "potion_share"]
    )


def test_a_range_that_chance_does_not_reach(generate, tmp_path):
    with pytest.raises(
        db.DungeonBatchError, match=r"out of reach for 4 x 4 .*answers from 1 to \d+.*`target_hp`"
    ):
        generate("out", 10**6, size=4, min_hp="105:106")
    assert not (tmp_path / "out").exists()
    assert set(results(generate("out", 2, size=4, target_hp="105:106", solve=True))) == {105, 106}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "advice", "change"),
    [
        (
            {"size": 200, "cells": "-1000:1000", "hard": "forward"},
            'weaker potions: `cells="-1000:400"`',
            {"cells": "-1000:400"},
        ),
        (
            {"size": 4, "cells": "-9:-9", "hard": "greedy"},
            'stronger potions: `cells="-9:4"`',
            {"cells": "-9:4"},
        ),
        (
            {"size": 4, "cells": "-9:-9,-5:5", "hard": "greedy"},
            '"-9:4"` in place of -9:-9',
            {"cells": "-9:4,-5:5"},
        ),
        (
            {"size": 4, "target_hp": "2:106", "hard": "greedy"},
            'with `target_hp="2:54"`',
            {"target_hp": "2:54"},
        ),
        ({"size": 3, "hard": "greedy,forward,richest,total"}, "larger grids: 8 x 8", {"size": 8}),
    ],
)
def test_the_advice_on_a_hopeless_hard_recipe_works(generate, tmp_path, recipe, advice, change):
    with pytest.raises(db.DungeonBatchError, match=f"out of reach .*{advice}"):
        generate("out", 20, seed=0, **recipe)
    assert not (tmp_path / "out").exists()
    assert len(generate("out", 20, seed=0, **recipe | change)) == 20


@pytest.mark.parametrize(
    "cells", ["-3:-1,-300:200", ["-300:200", (-3, -1)], np.array([[-3, -1], [-300, 200]])]
)
def test_a_list_of_cells_is_recorded_and_rebuilt(generate, client, tmp_path, cells):
    table = generate("out", 60, seed=0, cells=cells, solve=True, encoding="packed")
    spans = [(row["cell_low"], row["cell_high"]) for row in table.to_pylist()]
    assert set(spans) == {(-3, -1), (-300, 200)}
    for (low, high), grid in zip(spans, dungeons(table), strict=True):
        assert low <= np.min(grid) < (low + high) / 2 < np.max(grid) <= high
    assert db.verify(tmp_path / "out", client=client).rows_checked == 60
    with pytest.raises(db.DungeonBatchError, match='made with `cells="-300:200,-3:-1"`, not `cells="-3:-1"`'):
        generate("out", 60, seed=0, cells="-3:-1", solve=True, encoding="packed")


@pytest.mark.parametrize("cells", [(-15, 5), ["-15", "5"], ["-15:5"], [(-15, 5)]])
def test_one_range_of_cells_is_no_list(generate, cells):
    assert generate("spelt", 5, seed=0, cells=cells) == generate("default", 5, seed=0)


def test_dropped_dungeons_are_rebuilt_from_the_receipt(generate, client, tmp_path):
    recipe = {"solve": True, "no_timing": True, "min_hp": (30, 40), "encoding": "packed"}
    kept, dropped = generate("kept", 100, **recipe), generate("dropped", 100, drop="dungeon", **recipe)
    assert dropped == kept.select(["id", "rows", "cols", "min_hp", "error"])
    assert db.verify(tmp_path / "dropped", all=True, client=client).rows_checked == 100


def test_targets_extend_however_the_job_is_cut_and_are_rebuilt_from_the_receipt(generate, client, tmp_path):
    recipe = {"size": "4,8,16", "target_hp": "2:41", "hard": "greedy", "solve": True, "no_timing": True}
    whole = generate("whole", 200, extras="greedy", **recipe)
    assert sorted(results(whole)) == sorted([*range(2, 42)] * 5)
    assert all(row["greedy_hp"] > row["min_hp"] for row in whole.to_pylist())
    assert {(row["rows"], row["cols"]) for row in whole.to_pylist()} == {(4, 4), (8, 8), (16, 16)}
    generate("cut", 33, partition_size=2000, drop="dungeon", **recipe)
    assert generate("cut", 200, drop="dungeon", **recipe) == whole.drop_columns(["dungeon", "greedy_hp"])
    assert db.verify(tmp_path / "cut", all=True, client=client).rows_checked == 200


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ({"size": 3}, {(3, 3)}),
        ({"size": "2:4"}, {(2, 2), (3, 3), (4, 4)}),
        ({"size": [9, 1, 4]}, {(1, 1), (4, 4), (9, 9)}),
        ({"rows": "5, 2", "cols": [1, 3]}, {(rows, cols) for rows in (2, 5) for cols in (1, 2, 3)}),
        ({"cols": "1,7"}, {(16, 1), (16, 7)}),
    ],
)
def test_sizes_and_lists(generate, options, shapes):
    assert {np.shape(grid) for grid in dungeons(generate("out", 100, **options))} == shapes


def test_total_can_fail_in_a_corridor(generate):
    table = generate("out", 30, rows=1, cols=2, hard="total", solve=True, extras="total")
    assert all(row["total_hp"] < row["min_hp"] for row in table.to_pylist())


def test_no_dungeons(generate):
    assert generate("out", 0).column_names == ["id", "dungeon", "rows", "cols"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": -1}, "`count`"),
        ({"count": 1.5}, "`count`"),
        ({"rows": "9:3"}, "`rows`"),
        ({"rows": 5000, "cols": 5000}, "at most 16,777,216"),
        ({"cells": "0:2147483648"}, "`cells`"),
        ({"traps": 0.7, "potions": [0.1, 0.4]}, "more than 1"),
        ({"traps": 0.1, "cells": "0:5"}, "needs negative cells"),
        ({"potions": "nan"}, "`potions`"),
        ({"encoding": "csv"}, "nested, packed, json"),
        ({"extras": "route"}, "`solve=True`"),
        ({"drop": "id"}, "`drop`"),
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "different clusters"),
        ({"partition_size": "big"}, "64MB"),
        ({"size": 8, "rows": 16}, "`size` and `rows` exclude"),
        ({"size": "4,0"}, "a list such as 4,8,16"),
        ({"size": "4,8:16"}, "a list such as 4,8,16"),
        ({"size": "8,5000"}, "Lower `size`"),
        ({"target_hp": 9, "min_hp": 9}, "exclude"),
        ({"target_hp": "400:467"}, "16 x 16 dungeons .* are 1 to 466"),
        ({"target_hp": 107, "size": "4,8"}, "from 4 x 4 to 8 x 8 .* are 1 to 106.* `cells` or `size`"),
        ({"target_hp": 5, "size": 3, "cells": "-4:-1"}, "are 6 to 21"),
        ({"target_hp": 5, "size": "1:9", "cells": "-4:-1"}, "no answer in common"),
        ({"target_hp": 2, "traps": "0,0.5"}, "are 1 to 1"),
        ({"target_hp": 2, "traps": 1}, "are 32 to 466"),
        ({"target_hp": "1:76", "size": 3, "traps": 0.05}, r"above \d+, since a trap stays a trap"),
        ({"min_hp": "467:500"}, "16 x 16 dungeons .* are 1 to 466"),
        ({"min_hp": "17:99", "rows": "1:9", "cols": 1}, "from 1 x 1 to 9 x 1 .* are 1 to 16"),
        ({"min_hp": "1:31", "cells": "-4:-1"}, "are 32 to 125"),
        ({"target_hp": 99, "cells": "-15:5,-3:5"}, "all of them allow are 1 to 94"),
        ({"cells": "-15,5"}, "a list of ranges such as"),
        ({"cells": "-15:5,3"}, "a list of ranges such as"),
        ({"cells": ["-15:5", "9:3"]}, "a list of ranges such as"),
        ({"cells": []}, "a list of ranges such as"),
        ({"cells": "-15:5,0:5", "traps": 0.5}, 'Start `cells="0:5"` below 0'),
        ({"cells": "-15:5,-9:0", "hard": "total"}, '"total"` is impossible .* without potions'),
        ({"hard": "total", "size": "1:9"}, "impossible for 1 x 1"),
        ({"hard": "total", "target_hp": "1:9"}, "Start `target_hp` at 2"),
        ({"hard": "lazy"}, "greedy, forward, richest, total"),
        ({"hard": "greedy", "size": "2:9"}, "impossible for 2 x 2"),
        ({"hard": "forward", "target_hp": "1:9"}, "Start `target_hp` at 2"),
        ({"hard": "greedy", "size": 3, "cells": "-9:-9"}, "none of 200,000 attempts defeated"),
        (
            {"hard": "greedy,richest", "cells": "-9:0"},
            '"richest"` is impossible .* without potions.* End `cells`',
        ),
        ({"hard": "forward", "traps": 0.5, "potions": "0,0.2"}, "without potions.* Keep `potions` above 0"),
        ({"hard": "greedy", "cells": "0:9"}, "without traps.* Start `cells` below 0"),
        ({"hard": "greedy", "potions": 0.5}, "without traps.* Keep `traps` above 0"),
        ({"split": "a=1"}, "`solve=True`"),
        ({"split": "caf\udce9=1", "solve": True}, "printable names"),  # as Latin-1 arrives from a shell
        ({"size": np.array(4)}, "`size` takes"),
        ({"hard": np.array(["greedy", "lazy"])}, 'not "lazy"'),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(db.DungeonBatchError, match=message):
        db.generate(tmp_path / "out", **{"count": 1} | options)
    assert not (tmp_path / "out").exists()
