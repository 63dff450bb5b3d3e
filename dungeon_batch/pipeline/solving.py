"""From checked options to a run of `solve`."""

import time
from dataclasses import replace
from functools import partial

from dungeon_batch.cluster.connection import Cluster
from dungeon_batch.inputs import listing
from dungeon_batch.inputs.files import InputFile
from dungeon_batch.inputs.first_pass import in_this_process, known_layouts, scan_all
from dungeon_batch.inputs.formats.format import Hints
from dungeon_batch.inputs.layouts import with_layouts
from dungeon_batch.inputs.letter_case import spelt_alike
from dungeon_batch.inputs.opening import describe_all
from dungeon_batch.options import Chosen
from dungeon_batch.outputs.contents import Contents, inspect
from dungeon_batch.pipeline.events import recorded
from dungeon_batch.pipeline.moved_inputs import find_moves
from dungeon_batch.pipeline.run import Run, unfinished
from dungeon_batch.pipeline.surveying import survey_on_workers
from dungeon_batch.planning.solving import SolvePlanner
from dungeon_batch.progress import Progress
from dungeon_batch.results import Summary
from dungeon_batch.settings import SolveSettings
from dungeon_batch.stores.registry import Stores


def solve(chosen: Chosen) -> Summary:
    began, cluster, stores = time.monotonic(), Cluster.of(chosen), Stores(chosen.storage_options)
    settings, output = chosen.make(SolveSettings), stores.resolve(chosen.output)
    progress = Progress(chosen.quiet)
    with recorded("solve", output, None if chosen.dry_run else chosen.log) as events, cluster.shared():
        found = listing.find(stores, chosen.inputs, output, chosen.format, chosen.as_files)
        for warning in found.warnings:
            progress.warn(warning)
        contents = inspect(stores.of(output), output)
        surveyor = in_this_process if chosen.dry_run else partial(survey_on_workers, cluster, progress)
        scans = scan_all(stores, found.files, chosen.make(Hints), contents, surveyor)
        traced = "source_file" not in settings.added.schema.names  # or the label gives the same columns
        files, unreadable = describe_all(stores, found.files, scans, traced)
        if not files and not (chosen.skip_unreadable and all(failure.damaged for failure in unreadable)):
            raise unfinished(unreadable)
        files = spelt_alike(files, settings.named_columns, contents.columns)
        files = _with_layouts(stores, files, contents, settings)
        moves, warnings = find_moves(stores, files, contents, None if chosen.dry_run else cluster, progress)
        warnings += _upgrade_warnings(contents)
        if chosen.on_missing == "keep":
            solved = (receipt.source for receipt in contents.receipts if receipt.source)
            warnings += found.warnings_for_keeping(moves.get(source, source).path for source in solved)
        for warning in warnings:
            progress.warn(warning)
        planner = chosen.make(
            SolvePlanner, output=output, settings=settings, files=files, moves=moves, unreadable=unreadable
        )
        return chosen.make(
            Run,
            stores=stores,
            output=output,
            planner=planner,
            cluster=cluster,
            progress=progress,
            events=events,
            verb="Solving",
            began=began,
            notes=found.notes,
            warnings=found.warnings + warnings,
        ).execute(contents)


def _upgrade_warnings(contents: Contents) -> list[str]:
    """The parts of release 1.0 are reused unread. The warning ends once a later release has sealed them."""
    sealed_since = contents.seal is not None and contents.seal.format > 1
    if sealed_since or not any(receipt.format == 1 and receipt.source for receipt in contents.receipts):
        return []
    return [
        "Release 1.0 made parts of this output, and misread some kinds of input. Run verify once to check them."
    ]


def _with_layouts(
    stores: Stores, files: list[InputFile], contents: Contents, settings: SolveSettings
) -> list[InputFile]:
    known = known_layouts(files, contents, settings)
    fresh = iter(with_layouts(stores, [file for file in files if file.source not in known], settings))
    return [
        replace(file, layout=known[file.source]) if file.source in known else next(fresh) for file in files
    ]
