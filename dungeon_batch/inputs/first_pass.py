"""Learn the schema and row counts of files that have no footer, such as CSV, by reading them once.

Each file is cut into byte ranges, each range is surveyed (on any worker), and the surveys are joined into a `Scan`.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from dungeon_batch.engine.storage.failures import retrying
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.engine.storage.store import Entry
from dungeon_batch.errors import DamagedFileError, StorageError
from dungeon_batch.inputs import read
from dungeon_batch.inputs.files import Failure
from dungeon_batch.inputs.find import Listed
from dungeon_batch.inputs.formats import json_types
from dungeon_batch.inputs.formats.format import REVISION, FirstPass, Hints, format_named
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.receipts import Scan, Source


@dataclass(frozen=True, slots=True)
class SurveyTask:
    """One byte range of a file, to be surveyed."""

    file: Listed
    hints: Hints
    span: range

    @property
    def source(self) -> Source:
        """The file as it was listed. Its row count is not known yet."""
        entry = self.file.entry
        return Source(entry.path, entry.size, entry.version, rows=0, stamp=entry.stamp)


Surveyor: TypeAlias = Callable[[Sequence[SurveyTask]], Sequence[Any]]  # applies `survey` to each


def survey(stores: Stores, task: SurveyTask) -> Any:
    """Return the format's survey of the byte range, or a Failure."""
    return or_failure(task.file, _survey, stores, task)


@retrying
def _survey(stores: Stores, task: SurveyTask) -> Any:
    entry = task.file.entry
    with read.unchanged(stores, task.source):
        return _first_pass(task.file).survey(read.raw_file(stores, entry), task.hints, task.span)


def _survey_here(stores: Stores, tasks: Sequence[SurveyTask]) -> Sequence[Any]:
    store = stores.most_concurrent(task.file.entry.path for task in tasks)
    return store.in_parallel(partial(survey, stores), tasks)


def _needs_first_pass(file: Listed) -> bool:
    return isinstance(format_named(file.format).describe, FirstPass)


def scan_all(
    stores: Stores,
    files: Sequence[Listed],
    hints: Hints,
    output: Contents | None = None,
    surveyor: Surveyor | None = None,
) -> dict[str, Scan | Failure]:
    """Return the scan of each file that has no footer, by path. Scans that `output` records are reused."""
    known = _stored_scans(output or Contents(), hints)
    scans: dict[str, Scan | Failure] = {}
    tasks: list[SurveyTask] = []
    for file in filter(_needs_first_pass, files):
        entry = file.entry
        if not entry.size:
            continue  # `describe` reports an empty file
        if scan := known.get((entry, file.format)):
            scans[entry.path] = scan
            continue
        spans = or_failure(file, _first_pass(file).byte_ranges, read.raw_file(stores, entry))
        if isinstance(spans, Failure):
            scans[entry.path] = spans
        else:
            tasks += [SurveyTask(file, hints, span) for span in spans]

    surveyed: dict[Listed, dict[int, Any]] = defaultdict(dict)
    for task, found in zip(tasks, (surveyor or partial(_survey_here, stores))(tasks), strict=True):
        surveyed[task.file][task.span.start] = found
    for file, by_start in surveyed.items():
        surveys = [by_start[start] for start in sorted(by_start)]
        failure = next((found for found in surveys if isinstance(found, Failure)), None)
        scans[file.entry.path] = failure or or_failure(
            file, _first_pass(file).join, read.raw_file(stores, file.entry), hints, surveys
        )
    succeeded = {path: scan for path, scan in scans.items() if isinstance(scan, Scan)}
    archived = [scan for (entry, _), scan in known.items() if entry.path not in scans]
    return {**scans, **json_types.unified(succeeded, archived)}


def _stored_scans(output: Contents, hints: Hints) -> dict[tuple[Entry, str], Scan]:
    inputs = output.inputs.values()
    return {
        (each.entry, each.format): each.scan
        for each in inputs
        if each.scan and each.scan.revision == REVISION and Hints.of(each.scan) == hints
    }


def _first_pass(file: Listed) -> FirstPass[Any]:
    describer = format_named(file.format).describe
    assert isinstance(describer, FirstPass)
    return describer


def or_failure(file: Listed, function: Callable[..., Any], *arguments: object) -> Any:
    """Call the function, and return a Failure if the file is damaged or unreachable. Other errors end the job."""
    try:
        return function(*arguments)
    except (DamagedFileError, StorageError) as error:
        return Failure(file.entry.path, str(error), isinstance(error, DamagedFileError))
