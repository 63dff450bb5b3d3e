"""Describe input files: learn each one's schema and blocks. `solve`, `read`, `show` and `verify` all use this.

A Parquet file has these in its footer. A file of another format needs a first pass: it is cut into byte ranges,
each range is surveyed (on any worker), and the surveys are joined into a `Scan`.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.failures import damaged, retrying
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.engine.storage.store import Entry
from dungeon_batch.errors import DamagedFileError, DungeonBatchError, StorageError, quoted
from dungeon_batch.inputs import read
from dungeon_batch.inputs.files import Failure, InputFile, Listed, distinct
from dungeon_batch.inputs.formats import json_types
from dungeon_batch.inputs.formats.format import REVISION, FirstPass, Hints, format_named
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.receipts import Scan, Source


def describe(stores: Stores, file: Listed, scan: Scan | None = None, traced: bool = True) -> InputFile:
    """Return the described file. `scan` is required for a format that has no footer."""
    store, describer = stores.of(file.entry.path), format_named(file.format).describe
    if isinstance(describer, FirstPass):
        if not file.entry.size:
            store.open(file.entry.path, 0).close()  # raises for a broken link, which also has size 0
            raise damaged(file.entry.path, "it is empty, as a failed export leaves a file")
        assert scan
        return InputFile.scanned(file.entry, file.keys, file.format, scan, traced)
    return InputFile.of(file.entry, file.keys, file.format, describer(read.raw_file(stores, file.entry)))


def reopen(stores: Stores, source: Source) -> InputFile:
    """Describe a part, or an input that a receipt records. Fail if the file has changed."""
    with read.unchanged(stores, source):
        return describe(stores, Listed(source.entry, source.keys, source.format), source.scan)


def describe_all(
    stores: Stores,
    listed_files: Sequence[Listed],
    scans: Mapping[str, Scan | Failure] | None = None,
    traced: bool = True,
) -> tuple[list[InputFile], list[Failure]]:
    """Return the described files, and the failures. Without `scans`, the first pass runs in this process."""
    scanned = scan_all(stores, listed_files, Hints()) if scans is None else scans
    schemas: dict[object, Schema] = {}

    def attempt(listed_file: Listed) -> InputFile | Failure:
        if isinstance(scan := scanned.get(listed_file.entry.path), Failure):
            return scan
        file: InputFile | Failure = or_failure(listed_file, describe, stores, listed_file, scan, traced)
        if isinstance(file, Failure):
            return file
        key = file.schema.arrow.serialize().to_pybytes(), file.schema.int96
        return replace(file, schema=schemas.setdefault(key, file.schema))

    outcomes = stores.most_concurrent(file.entry.path for file in listed_files).in_parallel(
        attempt, listed_files
    )
    files = [outcome for outcome in outcomes if isinstance(outcome, InputFile)]
    _refuse_duplicate_columns(files)
    return files, [outcome for outcome in outcomes if isinstance(outcome, Failure)]


def _refuse_duplicate_columns(files: Sequence[InputFile]) -> None:
    for file in distinct(files):
        names = file.schema.arrow.names
        if repeated := [name for name in names if names.count(name) > 1]:
            raise DungeonBatchError(
                f"{file.source.path} has two columns named {quoted(repeated[0])}. Rename one of them."
            )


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
