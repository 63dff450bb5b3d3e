"""Describe input files: learn each one's schema and blocks. `solve`, `read`, `show` and `verify` all use this.

A Parquet file has these in its footer. A file of another format needs a first pass: it is cut into byte ranges,
each range is surveyed (on any worker), and the surveys are joined into a `Scan`.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

import pyarrow as pa

from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.failures import damaged, retrying
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import DamagedFileError, DungeonBatchError, StorageError, quoted
from dungeon_batch.inputs import read
from dungeon_batch.inputs.files import SOURCE_FILE, SOURCE_ROW, Failure, InputFile, Listed, distinct
from dungeon_batch.inputs.formats.format import (
    REVISION,
    Block,
    FirstPass,
    Hints,
    Implied,
    Numbering,
    Outline,
    format_named,
    schema_of,
)
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.names import Keys
from dungeon_batch.outputs.receipts import Scan, Source

T = TypeVar("T")

SurveyAll: TypeAlias = Callable[[Sequence["SurveyTask"]], Sequence[Any]]


def describe_all(
    stores: Stores,
    files: Sequence[Listed],
    hints: Hints,
    output: Contents | None = None,
    survey_all: SurveyAll | None = None,
    traced: bool = True,
) -> tuple[list[InputFile], list[Failure]]:
    """Return the described files, and the failures.

    A file with no footer is scanned first, unless `output` records its scan. `survey_all` applies `survey` to each
    task of those scans, as on a cluster; by default that is done in this process.
    """
    scans = _scan_all(stores, files, hints, output, survey_all or partial(_survey_here, stores))
    schemas: dict[object, Schema] = {}

    def attempt(listed: Listed) -> InputFile | Failure:
        if isinstance(scan := scans.get(listed.entry.path), Failure):
            return scan
        if isinstance(file := _or_failure(listed, partial(describe, stores, listed, scan, traced)), Failure):
            return file
        key = file.schema.arrow.serialize().to_pybytes(), file.schema.int96
        return replace(file, schema=schemas.setdefault(key, file.schema))

    outcomes = stores.most_concurrent(file.entry.path for file in files).in_parallel(attempt, files)
    described = [outcome for outcome in outcomes if isinstance(outcome, InputFile)]
    for file in distinct(described):
        names = file.schema.arrow.names
        if repeated := [name for name in names if names.count(name) > 1]:
            raise DungeonBatchError(
                f"{file.source.path} has two columns named {quoted(repeated[0])}. Rename one of them."
            )
    return described, [outcome for outcome in outcomes if isinstance(outcome, Failure)]


def describe(stores: Stores, file: Listed, scan: Scan | None, traced: bool = True) -> InputFile:
    """Describe a file from its footer, or from its scan if its format has no footer.

    With `traced`, a scanned file of one column gains the columns source_file and source_row.
    """
    entry, keys = file.entry, file.keys
    if read_outline := format_named(file.format).outline:
        outline = read_outline(read.raw_file(stores, entry))
    else:
        assert scan
        rows = max(sum(scan.blocks), 1)
        blocks = tuple(Block(count, scan.size * count // rows) for count in scan.blocks)
        outline = Outline(Schema(schema_of(scan)), blocks)
        if traced and len(outline.schema.arrow) == 1:
            outline = replace(outline, numbering=Numbering(SOURCE_ROW, 0, 1))
            keys = tuple((dict(keys) | {SOURCE_FILE: entry.path}).items())
    rows = sum(block.rows for block in outline.blocks)
    source = Source(entry.path, entry.size, entry.version, rows, file.keys, file.format, scan, entry.stamp)
    return InputFile(
        source, *_with_implied(outline, keys), outline.blocks, metadata_digest=outline.metadata_digest
    )


def _with_implied(outline: Outline, keys: Keys) -> tuple[Schema, Implied]:
    """Add the keys and the numbering to a file's schema. Of equal names, a stored column wins, then a key."""
    arrow, numbering = outline.schema.arrow, outline.numbering
    stored = {name.lower() for name in arrow.names}
    constants = tuple((name, value) for name, value in keys if name.lower() not in stored)
    for name, _ in constants:
        arrow = arrow.append(pa.field(name, pa.string()))
    if numbering and numbering.name.lower() in map(str.lower, arrow.names):
        numbering = None
    if numbering:
        arrow = arrow.append(pa.field(numbering.name, pa.int64()))
    return Schema(arrow, outline.schema.int96), Implied(constants, numbering)


def reopen(stores: Stores, source: Source) -> InputFile:
    """Describe a part, or an input that a receipt records. Fail if the file has changed."""
    with read.unchanged(stores, source):
        return describe(stores, Listed(source.entry, source.keys, source.format), source.scan)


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


def _scan_all(
    stores: Stores, files: Sequence[Listed], hints: Hints, output: Contents | None, survey_all: SurveyAll
) -> dict[str, Scan | Failure]:
    """Return the scan of each file that has no footer, by path."""
    files = [file for file in files if format_named(file.format).first_pass]
    stored = {
        (each.entry, each.format): each.scan
        for each in (output.inputs.values() if output else ())
        if each.scan and each.scan.revision == REVISION and Hints.of(each.scan) == hints
    }
    scans: dict[str, Scan | Failure] = {}
    tasks: list[SurveyTask] = []
    for file in files:
        if scan := stored.get((file.entry, file.format)):
            scans[file.entry.path] = scan
        elif isinstance(spans := _or_failure(file, partial(_byte_ranges, stores, file)), Failure):
            scans[file.entry.path] = spans
        else:
            tasks += [SurveyTask(file, hints, span) for span in spans]

    surveys: dict[Listed, list[Any]] = defaultdict(list)
    for task, result in zip(tasks, survey_all(tasks), strict=True):
        surveys[task.file].append(result)
    for file, results in surveys.items():
        failure = next((result for result in results if isinstance(result, Failure)), None)
        join = partial(_first_pass(file).join, read.raw_file(stores, file.entry), hints, results)
        scans[file.entry.path] = failure or _or_failure(file, join)

    of_gone_files = [scan for (entry, _), scan in stored.items() if entry.path not in scans]
    for unify in filter(None, {format_named(file.format).unify for file in files}):
        scans |= unify({path: scan for path, scan in scans.items() if isinstance(scan, Scan)}, of_gone_files)
    return scans


def _byte_ranges(stores: Stores, file: Listed) -> Sequence[range]:
    raw = read.raw_file(stores, file.entry)
    if not raw.size:
        raw.store.open(raw.path, 0).close()  # raises for a broken link, which also has size 0
        raise damaged(raw.path, "it is empty, as a failed export leaves a file")
    return _first_pass(file).byte_ranges(raw)


def survey(stores: Stores, task: SurveyTask) -> Any:
    """Return the format's survey of the byte range, or a Failure."""
    return _or_failure(task.file, partial(_survey, stores, task))


@retrying
def _survey(stores: Stores, task: SurveyTask) -> Any:
    with read.unchanged(stores, task.source):
        return _first_pass(task.file).survey(read.raw_file(stores, task.source), task.hints, task.span)


def _survey_here(stores: Stores, tasks: Sequence[SurveyTask]) -> Sequence[Any]:
    store = stores.most_concurrent(task.file.entry.path for task in tasks)
    return store.in_parallel(partial(survey, stores), tasks)


def _first_pass(file: Listed) -> FirstPass[Any]:
    first_pass = format_named(file.format).first_pass
    assert first_pass
    return first_pass


def _or_failure(file: Listed, function: Callable[[], T]) -> T | Failure:
    """Call the function, and return a Failure if the file is damaged or unreachable. Other errors end the job."""
    try:
        return function()
    except (DamagedFileError, StorageError) as error:
        return Failure(file.entry.path, str(error), isinstance(error, DamagedFileError))
