"""Plans are data, so what a run keeps, makes and removes is tested with no cluster and no files."""

from contextvars import Context

import msgspec
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dungeon_batch import DungeonBatchError
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.store import Entry
from dungeon_batch.errors import in_command
from dungeon_batch.generation.recipe import Recipe
from dungeon_batch.grids.layout import Layout
from dungeon_batch.inputs.files import Failure, InputFile
from dungeon_batch.inputs.formats.format import Block, Implied
from dungeon_batch.job.generate import GenerateJob
from dungeon_batch.job.history import Policy, identify
from dungeon_batch.job.plan import IdPartition, into_tasks
from dungeon_batch.job.plan_solve import SolvePlanner
from dungeon_batch.job.stats import PartStats, SegmentStats
from dungeon_batch.outputs.contents import Contents, Part
from dungeon_batch.outputs.receipts import Segment, Source
from dungeon_batch.settings import GenerateSettings, SolveSettings, difference

GENERATE = GenerateSettings(Recipe(0, (4, 4), (4, 4), (-15, 5)), "nested")


def file(name, blocks=(10, 10, 10), version="1", **columns):
    return InputFile(
        source=Source(f"/in/{name}", 100 * sum(blocks), version, sum(blocks), stamp=version),
        schema=Schema(pa.schema({"dungeon": pa.string(), **columns})),
        implied=Implied((), None),
        blocks=tuple(Block(rows, 100 * rows) for rows in blocks),
        layout=Layout("dungeon", "text"),
    )


def solve_plan(contents, *files, settings=None, on_missing="refuse", unreadable=(), **options):
    given = {"output": "/out", "contents": contents, "unreadable": unreadable}
    present, no_table = identify(files, contents, {}), lambda path: False
    history = Policy(
        **given,
        present=present,
        digests={},
        is_dead=no_table,
        exists=lambda path: False,
        forget=(),
        on_missing=on_missing,
        on_changed=None,
    )
    options = {"partition_size": 1, "settings": settings or SolveSettings()} | options
    return SolvePlanner(**given, history=history.decide(), **options).plan(2)


def generate_plan(contents, count, **options):
    return GenerateJob(workers=None, output="/out", settings=GENERATE, count=count, **options).plan(
        contents, 2, ()
    )


def after(plan, done=None):
    """What the output holds once these partitions of the plan, or all, are made."""
    parts = list(plan.reused)
    for partition in plan.partitions if done is None else done:
        stats = PartStats(partition, "w")
        for each in getattr(partition, "pieces", ()):
            piece, known = (
                each.piece,
                {"input": each.input, "layout": each.layout, "input_digest": "1", "cells": 0},
            )
            place = {"start": piece.blocks.start, "stop": piece.blocks.stop, "first_row": piece.first_row}
            stats.segments.append(
                SegmentStats(Segment(source=piece.source, rows=piece.rows, **place, **known), ())
            )
        entry = Entry(f"/out/{partition.name}", 1, "1", False)
        parts.append(Part(entry, stats.receipt(plan.schema, "", ""), plan.schema, partition.name))
    return Contents({part.name: part for part in parts})


def rows_of(plan):
    """The rows that the plan reuses or makes, each as often as it does."""
    spans = [span for part in plan.reused for span in part.receipt.spans]
    spans += [each.piece for partition in plan.partitions for each in getattr(partition, "pieces", ())]
    ids = [id for partition in plan.partitions if isinstance(partition, IdPartition) for id in partition.ids]
    return sorted(ids + [row for span in spans for row in range(span.first_row, span.first_row + span.rows)])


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
    assert (len(second.reused), rows_of(second)) == (len(done), list(range(sum(blocks))))
    digested = [each.digested for partition in (*done, *second.partitions) for each in partition.pieces]
    assert sorted(byte for span in digested for byte in span) == list(range(100 * sum(blocks)))


@given(st.integers(0, 300), st.integers(0, 300), st.integers(1, 3000), st.integers(1, 3000), st.data())
def test_a_resumed_generate_covers_each_id_once(count, more, size, next_size, data):
    first = generate_plan(Contents(), count, partition_size=size + 500)
    done = [partition for partition in first.partitions if data.draw(st.booleans())]
    second = generate_plan(after(first, done), count + more, partition_size=next_size)
    assert (len(second.reused), rows_of(second)) == (len(done), list(range(count + more)))


def test_generated_parts_are_named_as_in_every_release_so_that_ids_ascend():
    (partition,) = generate_plan(Contents(), 1).partitions
    assert partition.name == "part-dungeons-d483379a00daacd9-000000000000000.parquet"


def test_only_the_parts_of_a_changed_file_wait():
    old = after(solve_plan(Contents(), file("a"), file("b")))
    plan = solve_plan(old, file("a"), file("b", version="2"), file("c"))
    assert {(each.pieces[0].piece.source.path, each.waits) for each in plan.partitions} == {
        ("/in/b", True),
        ("/in/c", False),
    }
    assert (len(plan.reused), [part.name[:7] for part in plan.unused(old.parts)]) == (3, ["part-b-"] * 3)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_file_that_is_gone(overwrite):
    old = after(solve_plan(Contents(), file("a"), file("b")))
    with pytest.raises(DungeonBatchError, match="/in/b, now gone"):
        solve_plan(old, file("a"), overwrite=overwrite)
    kept, dropped = (
        solve_plan(old, file("a"), on_missing=choice, overwrite=overwrite) for choice in ("keep", "drop")
    )
    assert (len(kept.reused), kept.rows, len(dropped.reused), dropped.rows) == (6, 60, 3, 30)


@pytest.mark.parametrize("damaged", [False, True])
def test_a_file_that_cannot_be_read_keeps_its_parts(damaged):
    old = after(solve_plan(Contents(), file("a"), file("b")))
    failures = [Failure("/in/b", "", damaged)]
    assert (
        len(solve_plan(old, file("a"), unreadable=failures, skip_unreadable=True, on_missing="drop").reused)
        == 6
    )


def test_overlapping_parts_as_after_merging_two_outputs_count_once():
    fine, whole = (after(solve_plan(Contents(), file("a"), partition_size=size)) for size in (1, 10**6))
    plan = solve_plan(Contents(fine.parts | whole.parts), file("a"))
    assert (rows_of(plan), plan.partitions) == (list(range(30)), [])


def test_under_other_settings_or_a_wider_schema_every_part_waits():
    old = after(solve_plan(Contents(), file("a")))
    for files, settings in [
        ([file("a")], SolveSettings(prefix="x")),
        ([file("a"), file("b", n=pa.int8())], None),
    ]:
        plan = solve_plan(old, *files, settings=settings, overwrite=True)
        assert (plan.reused, [each.waits for each in plan.partitions]) == ([], [True] * 3 * len(files))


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
        (drawn(traps=(0.1, 0.3)), drawn(seed=1), "with --seed 0 --traps 0.1,0.3, not --seed 1"),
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


def test_small_files_share_parts_of_about_the_partition_size():
    files = [file(f"{k:04d}", [1]) for k in range(1000)]
    assert [
        len(each.pieces) for each in solve_plan(Contents(), *files, partition_size=30_000).partitions
    ] == [
        *[300] * 3,
        100,
    ]
    assert len(solve_plan(Contents(), *files, partition_size=None).partitions) == 4
