"""Plans are data, so what a run keeps, makes and removes is tested with no cluster and no files."""

from contextvars import Context

import msgspec
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dungeon_batch import DungeonBatchError
from dungeon_batch.grids.layout import Layout
from dungeon_batch.inputs.files import Failure, InputFile
from dungeon_batch.inputs.formats.format import Block, Implied
from dungeon_batch.outputs.contents import Contents, OwnFile
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.pipeline.ledger import Ledger
from dungeon_batch.planning.generating import GeneratePlanner
from dungeon_batch.planning.sizes import into_tasks
from dungeon_batch.planning.solving import SolvePlanner
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import GenerateSettings, SolveSettings, difference
from dungeon_batch.spelling import in_command
from dungeon_batch.stores.store import Entry

GENERATE = GenerateSettings(Recipe(0, (4, 4), (4, 4), (-15, 5)), "nested")


def file(name, blocks=(10, 10, 10), version="1", **columns):
    return InputFile(
        source=Source(f"/in/{name}", 100, version, sum(blocks)),
        schema=Schema(pa.schema({"dungeon": pa.string(), **columns})),
        implied=Implied((), None),
        blocks=tuple(Block(rows, 100 * rows) for rows in blocks),
        layout=Layout("dungeon", "text"),
    )


def solve_plan(contents, *files, settings=None, **options):
    options = {"partition_size": 1} | options
    return SolvePlanner(output="/out", settings=settings or SolveSettings(), files=files, **options).plan(
        contents, 2
    )


def generate_plan(contents, count, **options):
    return GeneratePlanner(output="/out", settings=GENERATE, count=count, **options).plan(contents, 2)


def after(plan, done=None):
    """What the output holds once these partitions of the plan, or all, are made."""
    receipts = list(plan.reused)
    for partition in plan.partitions if done is None else done:
        blank = Ledger(partition, "w", False).receipt(plan.schema, "", "", Layout("dungeon", "text"))
        receipts.append(msgspec.structs.replace(blank, rows=partition.rows))
    entries = [Entry(f"/out/{receipt.name}", 1, "1", False) for receipt in receipts]
    return Contents({e.name: OwnFile(e, r, plan.schema) for e, r in zip(entries, receipts, strict=True)})


def rows_of(pieces):
    return sorted(row for piece in pieces for row in range(piece.first_row, piece.first_row + piece.rows))


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=12),
    st.integers(1, 3000),
    st.integers(1, 3000),
    st.data(),
)
def test_a_resumed_solve_covers_each_row_once_however_either_run_is_cut(blocks, size, next_size, data):
    first = solve_plan(Contents(), file("a", blocks), partition_size=size)
    done = [partition for partition in first.partitions if data.draw(st.booleans())]
    second = solve_plan(after(first, done), file("a", blocks), partition_size=next_size)
    assert (len(second.reused), second.stale) == (len(done), [])
    assert rows_of([*second.reused, *second.partitions]) == list(range(sum(blocks)))


@given(st.integers(0, 300), st.integers(0, 300), st.integers(1, 3000), st.integers(1, 3000), st.data())
def test_a_resumed_generate_covers_each_id_once(count, more, size, next_size, data):
    first = generate_plan(Contents(), count, partition_size=size + 500)
    done = [partition for partition in first.partitions if data.draw(st.booleans())]
    second = generate_plan(after(first, done), count + more, partition_size=next_size)
    assert (len(second.reused), second.stale) == (len(done), [])
    assert rows_of([*second.reused, *second.partitions]) == list(range(count + more))


def test_part_names_are_those_of_the_first_release():
    solved = solve_plan(Contents(), file("a.parquet"), settings=SolveSettings(extras=("route",)))
    assert solved.partitions[1].name == "part-a-8920957c9df07614-000001.parquet"
    assert (
        generate_plan(Contents(), 1).partitions[0].name
        == "part-dungeons-d483379a00daacd9-000000000000000.parquet"
    )


def test_a_changed_file_alone_is_solved_again():
    old = after(solve_plan(Contents(), file("a"), file("b")))
    plan = solve_plan(old, file("a"), file("b", version="2"))
    assert {partition.origin.path for partition in plan.partitions} == {"/in/b"}
    assert (len(plan.reused), [name[:7] for name in plan.stale]) == (3, ["part-b-"] * 3)


def test_a_file_that_is_gone():
    old = after(solve_plan(Contents(), file("a"), file("b")))
    with pytest.raises(DungeonBatchError, match="/in/b, now gone"):
        solve_plan(old, file("a"))
    kept, dropped = (solve_plan(old, file("a"), on_missing=choice) for choice in ("keep", "drop"))
    assert (len(kept.reused), len(kept.stale), sum(kept.totals.values())) == (6, 0, 60)
    assert (len(dropped.reused), len(dropped.stale), sum(dropped.totals.values())) == (3, 3, 30)


@pytest.mark.parametrize(("damaged", "stale"), [(False, 0), (True, 3)])
def test_only_a_damaged_file_that_may_be_skipped_loses_its_parts(damaged, stale):
    old = after(solve_plan(Contents(), file("a"), file("b")))
    plan = solve_plan(old, file("a"), unreadable=[Failure("/in/b", "", damaged)], skip_unreadable=True)
    assert len(plan.stale) == stale


def test_overlapping_parts_as_after_merging_two_outputs_count_once():
    fine, whole = (after(solve_plan(Contents(), file("a"), partition_size=size)) for size in (1, 10**6))
    plan = solve_plan(Contents(fine.files | whole.files), file("a"))
    assert (rows_of(plan.reused), len(plan.stale), plan.partitions) == (list(range(30)), 2, [])


def test_other_settings_and_a_wider_schema_need_overwrite():
    old = after(solve_plan(Contents(), file("a")))
    for files, settings in [
        ([file("a")], SolveSettings(prefix="x")),
        ([file("a"), file("b", n=pa.int8())], None),
    ]:
        with pytest.raises(DungeonBatchError, match="overwrite"):
            solve_plan(old, *files, settings=settings)
        plan = solve_plan(old, *files, settings=settings, overwrite=True)
        assert (plan.reused, len(plan.stale), len(plan.partitions)) == ([], 3, 3 * len(files))


def drawn(**fields):
    return msgspec.structs.replace(GENERATE, recipe=msgspec.structs.replace(GENERATE.recipe, **fields))


@pytest.mark.parametrize(
    ("stored", "wanted", "said"),
    [
        (drawn(square=True), GENERATE, "with --size 4, not --rows 4 --cols 4"),
        (drawn(rows=(4, 8), row_list=(4, 8)), drawn(rows=(4, 8)), "with --rows 4,8, not --rows 4:8"),
        (
            drawn(generator="a:b", rows=(1, 99)),
            GENERATE,
            "with --generator a:b, not --rows 4 --cols 4 --cells -15:5",
        ),
        (drawn(traps=(0.1, 0.3)), drawn(seed=1), "with --traps 0.1,0.3, not --seed 1"),
        (msgspec.structs.replace(GENERATE, solve=False), GENERATE, "without --solve"),
        (
            SolveSettings(extras=("route", "hash"), no_timing=True),
            SolveSettings(),
            "with --with route,hash --no-timing",
        ),
        (SolveSettings(keep=()), SolveSettings(prefix="a b"), "with --keep '', not --prefix 'a b'"),
    ],
)
def test_another_job_is_told_by_the_options_that_make_it(stored, wanted, said):
    command = Context()
    command.run(in_command.set, True)
    assert command.run(difference, stored, wanted) == f"made {said}"


def test_small_files_share_a_task_and_pieces_of_a_file_do_not():
    plan = solve_plan(Contents(), file("cut"), *(file(f"small{k}", [1]) for k in range(160)))
    sizes = [len(task) for task in into_tasks(plan.partitions, cores=2)]
    assert (sizes[:3], sum(sizes), max(sizes)) == ([1, 1, 1], 163, 10)
