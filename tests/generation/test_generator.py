"""Dungeons from a user's function."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from support.files import cli, read, results

import dungeon_batch as db
from dungeon_batch.generation import feasibility, user_draws
from dungeon_batch.generation.recipe import Recipe


def caves(rng, count, depth=9):
    return [rng.integers(-depth, 9, rng.integers(3, 6, 2)) for _ in range(count)]


def documented(function, seed, count):
    rngs = (
        np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(block,)))
        for block in range(count // 64 + 1)
    )
    return [grid.tolist() for rng in rngs for grid in function(rng, 64)][:count]


@pytest.fixture
def generate(client, tmp_path):
    def run(count, function, name="out", **options):
        run.summary = db.generate(
            tmp_path / name, count, generator=function, client=client, **{"seed": 0} | options
        )
        return read(tmp_path / name)

    return run


def test_the_rows_are_the_same_however_the_job_is_cut(generate):
    options = {"seed": 2**40, "solve": True, "extras": "viable", "no_timing": True}
    whole = generate(300, caves, "whole", **options)
    grids = documented(caves, 2**40, 300)
    assert whole["dungeon"].to_pylist() == grids
    assert results(whole) == list(map(db.min_hp, grids))
    generate(10, caves, **options)
    generate(150, f"{__name__}:caves", partition_size=1, **options)
    assert generate(300, caves, **options) == whole
    assert generate.summary.rows_reused == 150


@pytest.mark.parametrize("encoding", ["nested", "packed", "json"])
def test_readers_take_the_grids_from_the_parts(generate, client, tmp_path, encoding):
    def stacks(rng, count):  # it has no name that could be imported
        return rng.integers(-(10**6), 9, (count, 2, 3)).astype(float)

    generate(70, stacks, encoding=encoding, solve=True)
    assert db.verify(tmp_path / "out", all=True, client=client).rows_checked == 70
    assert db.report(tmp_path / "out", html=tmp_path / "page.html", client=client).rows == 70
    assert db.show(str(tmp_path / "out"), id=69).cells.tolist() == documented(stacks, 0, 70)[69]


def test_large_grids_come_in_several_batches(generate):
    def halls(rng, count):
        return np.broadcast_to(-rng.integers(1, 99, (count, 1, 1)), (count, 300, 300))

    depths = -np.random.default_rng(np.random.SeedSequence(0, spawn_key=(0,))).integers(1, 99, 64)
    assert results(generate(60, halls, solve=True, encoding="packed")) == (1 - 599 * depths[:60]).tolist()


def test_a_changed_function_is_refused_on_resume(generate):
    generate(100, partial(caves, depth=9))
    for count in (100, 2000):
        with pytest.raises(db.DungeonBatchError, match="caves now gives other grids"):
            generate(count, partial(caves, depth=8))
    replaced = generate(100, partial(caves, depth=8), overwrite=True)
    assert replaced["dungeon"].to_pylist() == documented(partial(caves, depth=8), 0, 100)


def with_a_rare_boss(rng, count, boss, unused=None):
    grids = rng.integers(-5, 5, (count, 2, 2))
    grids[rng.random(count) < 0.0003, 0, 0] = boss
    return grids


def test_a_change_is_noticed_however_few_grids_it_touches(generate, tmp_path):
    bosses = [
        grid[0][0] == -100
        for grid in generate(9000, partial(with_a_rare_boss, boss=-100), seed=2)["dungeon"].to_pylist()
    ]
    assert bosses.index(True) > 1024  # past the blocks that every run compares
    with pytest.raises(db.DungeonBatchError, match="now gives other grids"):
        generate(9000, partial(with_a_rare_boss, boss=-200), seed=2)
    harmless = partial(with_a_rare_boss, boss=-100, unused=1)
    generate(9100, harmless, seed=2)
    assert generate.summary.rows_reused == 9000


@pytest.mark.slow
def test_an_unchanged_function_is_not_drawn_again(tmp_path):
    (tmp_path / "helper.py").write_text("DEPTH = 5")
    (tmp_path / "levels.py").write_text(
        "import helper\ndef draw(rng, count):\n    open('calls', 'a').write('x')\n"
        "    return rng.integers(-helper.DEPTH, 5, (count, 2, 2))"
    )

    def calls():
        (tmp_path / "calls").write_text("")
        cli("generate", "--generator", "levels:draw", "--count", 64 * 100, "--output", "out", cwd=tmp_path)
        return len((tmp_path / "calls").read_text())

    assert calls() > 100
    (tmp_path / "helper.py").write_text("DEPTH = 5  # as before")
    assert calls() > 100 > calls()


def test_min_hp_and_hard_keep_some_of_its_grids(generate):
    options = {"min_hp": "5:20", "hard": "greedy", "solve": True, "extras": "greedy", "no_timing": True}
    whole = generate(130, caves, "whole", **options)
    assert all(5 <= row["min_hp"] <= 20 and row["greedy_hp"] > row["min_hp"] for row in whole.to_pylist())
    attempts = generate.summary.attempts
    generate(50, caves, **options)
    assert generate(130, caves, **options) == whole
    assert generate.summary.attempts == attempts > 200


def test_an_error_on_a_worker_comes_with_its_traceback(generate, tmp_path):
    class Flood(Exception):
        def __init__(self, liquid, depth):  # as with many errors, pickling it works and unpickling fails
            super().__init__(f"{depth} feet of {liquid}")

    def flooded(rng, count):
        if rng.bit_generator.seed_seq.spawn_key == (20,):
            raise Flood("water", 3)
        return caves(rng, count)

    with pytest.raises(
        db.DungeonBatchError, match=r"(?s)ids from 1,280, raised.*in flooded\n.*Flood: 3 feet of water"
    ):
        generate(1400, flooded)
    assert not (tmp_path / "out/_SUCCESS").exists()


def seeding(shared, pause=lambda: None):
    def legacy(rng, count):
        shared.seed(int(rng.integers(2**32)))
        pause()
        return np.array([[[-int(shared.random() * 999)]] for _ in range(count)])

    return legacy


GLOBAL_AND_PRIVATE = [(random, random.Random), (np.random, np.random.RandomState)]


@pytest.mark.parametrize(("shared", "private"), GLOBAL_AND_PRIVATE, ids=["random", "numpy"])
def test_threads_do_not_mix_up_a_global_generator_that_is_seeded_from_rng(shared, private):
    recipe = Recipe(0, (1, 1), (1, 1), (-999, 0), generator="legacy")
    shipped = user_draws.ship(recipe, seeding(shared, lambda: time.sleep(0.002)), 512)

    def cells(first):
        (drawn,) = user_draws.batches(recipe, range(first, first + 256), shipped)
        return drawn.batch.cells.tolist()

    with ThreadPoolExecutor(2) as pool:
        drawn = np.ravel(list(pool.map(cells, (0, 256))))
    assert np.array_equal(drawn, np.ravel(documented(seeding(private()), 0, 512)))


@pytest.mark.parametrize(("shared", "private"), GLOBAL_AND_PRIVATE, ids=["random", "numpy"])
@pytest.mark.parametrize("options", [{}, {"min_hp": "1:500"}], ids=["plain", "redrawn"])
def test_other_users_of_a_global_generator_do_not_change_the_dungeons(generate, shared, private, options):
    calls = []

    def disturb():  # as Dask's threads do when they sample a result to guess its size
        calls.append(None)
        if len(calls) % 5 == 4:
            shared.random()

    disturbed = generate(700, seeding(shared, disturb), "disturbed", **options)
    alone = generate(700, lambda rng, count: seeding(private())(rng, count), "alone", **options)
    assert disturbed.equals(alone)


def test_a_function_that_ignores_its_rng_gets_a_warning(generate, capsys):
    generate(200, caves, "varied")
    assert generate.summary.warnings == []
    generate(200, lambda rng, count: caves(np.random.default_rng(0), count), quiet=True)
    (warning,) = generate.summary.warnings
    assert "the same 64 grids" in warning
    assert "the same 64 grids" in capsys.readouterr().err


def test_a_worker_that_draws_other_grids_is_refused(process_client, tmp_path):
    def pids(rng, count):
        return np.full((count, 1, 1), os.getpid())

    with pytest.raises(db.DungeonBatchError, match="other grids on a worker"):
        db.generate(tmp_path / "out", 9, generator=pids, client=process_client)


def test_a_module_in_the_working_directory_reaches_workers_that_lack_it(cluster, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def depth(): return -7\ndef flat(rng, count): return [[[depth()]]] * count\n"
    )
    flags = ["--count", 3, "--solve", "--generator", "mine:flat", "--scheduler", cluster.address]
    cli("generate", "--output", "out", *flags, cwd=tmp_path)
    assert results(read(tmp_path / "out")) == [8, 8, 8]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda rng, count: None, {}, "<lambda>, called for the ids from 0, returned None"),
        (lambda rng, count: np.zeros((5, 2, 2)), {}, r"shape \(5, 2, 2\)"),
        (lambda rng, count: np.zeros((count, 2)), {}, "no grid of numbers"),
        (lambda rng, count: np.zeros((count, 0, 2), int), {}, "empty"),
        (lambda rng, count: ["1"] * count, {}, "no grid of numbers"),
        (lambda rng, count: rng.random((count, 2, 2)), {}, "item 0 .* whole"),
        (lambda rng, count: np.full((count, 1, 1), 2**31), {}, "outside the 32-bit"),
        (lambda rng, count: np.random.default_rng().integers(9, size=(count, 2, 2)), {}, "same rng"),
        (lambda rng: 0, {}, "TypeError: .* takes 1 positional argument"),
        (lambda rng, count: exit(0), {}, "SystemExit"),
        (partial(caves, depth=threading.Lock()), {}, "cannot be sent"),
        (lambda rng, count: np.zeros((count, 200, 200)), {"min_hp": 2}, "in a row did not qualify"),
        ("no_such_module:caves", {}, "No module named"),
        ("math:pi", {}, "not a function"),
        ("caves.py:draw", {}, "MODULE:FUNCTION"),
        (caves, {"drop": "dungeon"}, "always stored"),
        (caves, {"rows": 16}, "`generator` and `rows` exclude"),
    ],
)
def test_a_bad_generator_is_refused_before_the_output_exists(tmp_path, function, options, message):
    with pytest.raises(db.DungeonBatchError, match=message):
        db.generate(tmp_path / "out", 5, generator=function, **options)
    assert not (tmp_path / "out").exists()


def test_a_recipe_has_one_way_of_drawing():
    recipe = Recipe(0, (2, 2), (2, 2), (-9, 9), potions=(0.5,), generator="levels:draw")
    with pytest.raises(db.UsageError, match="`generator` and `potions` exclude"):
        feasibility.check(recipe)
