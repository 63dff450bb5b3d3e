"""Describe input files: read each one's schema and blocks. `solve`, `read`, `show` and `verify` all use this."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dungeon_batch.engine.progress import Progress
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.failures import damaged
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import DungeonBatchError, listed, quoted
from dungeon_batch.inputs import find, first_pass, read
from dungeon_batch.inputs.files import Failure, InputFile, distinct
from dungeon_batch.inputs.find import Listed
from dungeon_batch.inputs.formats.format import FirstPass, Hints, format_named
from dungeon_batch.inputs.letter_case import unify_column_case
from dungeon_batch.outputs.output import Output, find_output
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
    scanned = first_pass.scan_all(stores, listed_files, Hints()) if scans is None else scans
    schemas: dict[object, Schema] = {}

    def attempt(listed_file: Listed) -> InputFile | Failure:
        if isinstance(scan := scanned.get(listed_file.entry.path), Failure):
            return scan
        file: InputFile | Failure = first_pass.or_failure(
            listed_file, describe, stores, listed_file, scan, traced
        )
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


def open_files(
    stores: Stores,
    paths: Sequence[str],
    *,
    format: str | None = None,
    as_files: bool = False,
    unfinished: bool = False,
    header: str = "auto",
    column: str | None = None,
) -> list[InputFile]:
    """Find and describe the files at these paths, or fail if any is unreadable. An output gives its parts."""
    found: list[Listed] = []
    for path in paths:
        directory = stores.resolve(path)
        if not as_files and (output := find_output(stores.of(directory), directory)):
            found += _files_of(output, unfinished)
        else:
            listed_here = find.find(stores, [path], format=format, as_files=as_files)
            for warning in listed_here.warnings:
                Progress(quiet=True).warn(warning)
            found += listed_here.files
    found = list({file.entry.path: file for file in found}.values())
    files, failures = describe_all(stores, found, first_pass.scan_all(stores, found, Hints(header, column)))
    if failures:
        raise DungeonBatchError(listed((failure.message for failure in failures), between="\n"))
    return unify_column_case(files)


def _files_of(output: Output, unfinished: bool) -> list[Listed]:
    """Return an output's parts. If it has none, return its seal, which has the schema."""
    if not unfinished:
        output.require_finished("`unfinished=True` reads the parts that exist.")
    if not output.parts and output.contents.seal_file:
        return [Listed(output.contents.seal_file.entry, ())]
    return [Listed(part.file.entry, part.file.keys) for part in output.parts]
