"""The first pass over files that have no footer: cut it into stretches, survey them anywhere, join the results."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from dungeon_batch.errors import DamagedFileError, StorageError
from dungeon_batch.grids.layout import Layout
from dungeon_batch.inputs import reading
from dungeon_batch.inputs.files import Failure, InputFile
from dungeon_batch.inputs.formats import json_types
from dungeon_batch.inputs.formats.format import REVISION, FirstPass, Hints
from dungeon_batch.inputs.formats.registry import format_named
from dungeon_batch.inputs.listing import Listed
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.receipts import Scan, SolveReceipt, Source
from dungeon_batch.settings import SolveSettings
from dungeon_batch.stores.registry import Stores
from dungeon_batch.stores.retries import retrying


@dataclass(frozen=True, slots=True)
class Stretch:
    """Some bytes of a file to survey."""

    stores: Stores
    file: Listed
    hints: Hints
    span: range

    @property
    def source(self) -> Source:
        """The state of the file, whose rows are not known yet."""
        entry = self.file.entry
        return Source(entry.path, entry.size, entry.version, rows=0)


Surveyor: TypeAlias = Callable[[Sequence[Stretch]], Iterable[tuple[Stretch, Any]]]  # in any order


def survey_all(stretches: Sequence[Stretch]) -> list[Any]:
    """A task. It gives each stretch's survey, or its Failure."""
    return [_or_failure(stretch.file, _survey, stretch) for stretch in stretches]


@retrying
def _survey(stretch: Stretch) -> Any:
    entry = stretch.file.entry
    with reading.unchanged(stretch.stores, stretch.source):
        return _first_pass(stretch.file).survey(
            stretch.stores.of(entry.path), entry, stretch.hints, stretch.span
        )


def in_this_process(stretches: Sequence[Stretch]) -> Iterable[tuple[Stretch, Any]]:
    store = stretches[0].stores.farthest(stretch.file.entry.path for stretch in stretches)
    surveys = store.in_parallel(lambda stretch: survey_all([stretch])[0], stretches)
    return zip(stretches, surveys, strict=True)


def _needs_one(file: Listed) -> bool:
    return isinstance(format_named(file.format).describe, FirstPass)


def scan_all(
    stores: Stores,
    files: Sequence[Listed],
    hints: Hints,
    output: Contents | None = None,
    surveyor: Surveyor = in_this_process,
) -> dict[str, Scan | Failure]:
    """By path, for the files that have no footer. Those that the output knows in this state are not read."""
    known = _remembered(output or Contents(), hints)
    scans: dict[str, Scan | Failure] = {}
    stretches: list[Stretch] = []
    for file in filter(_needs_one, files):
        entry = file.entry
        if scan := known.get((entry.path, entry.size, entry.version, file.format)):
            scans[entry.path] = scan
        elif isinstance(
            spans := _or_failure(file, _first_pass(file).stretches, stores.of(entry.path), entry), Failure
        ):
            scans[entry.path] = spans
        else:
            stretches += [Stretch(stores, file, hints, span) for span in spans]

    surveyed: dict[Listed, dict[int, Any]] = defaultdict(dict)
    for stretch, survey in surveyor(stretches) if stretches else ():
        surveyed[stretch.file][stretch.span.start] = survey
    for file, by_start in surveyed.items():
        surveys = [by_start[start] for start in sorted(by_start)]
        failure = next((survey for survey in surveys if isinstance(survey, Failure)), None)
        scans[file.entry.path] = failure or _or_failure(
            file, _first_pass(file).join, file.entry, hints, surveys
        )
    sound = {path: scan for path, scan in scans.items() if isinstance(scan, Scan)}
    archived = [scan for (path, *_), scan in known.items() if path not in scans]
    return {**scans, **json_types.unified(sound, archived)}


def _remembered(output: Contents, hints: Hints) -> dict[tuple[str, int, str, str], Scan]:
    sources = [*(output.seal.inputs if output.seal else ()), *(receipt.source for receipt in output.receipts)]
    return {
        (source.path, source.size, source.version, source.format): source.scan
        for source in sources
        if source and source.scan and source.scan.revision == REVISION and Hints.of(source.scan) == hints
    }


def known_layouts(
    files: Sequence[InputFile], output: Contents, settings: SolveSettings
) -> dict[Source, Layout]:
    """Finding a layout of text takes a file's first rows, which a rerun should not have to read."""
    stored = {
        output.moves.get(receipt.source, receipt.source): receipt.layout
        for receipt in output.receipts
        if isinstance(receipt, SolveReceipt) and receipt.source.scan and receipt.settings == settings
    }
    return {
        file.source: layout
        for file in files
        if (layout := stored.get(file.source)) and set(layout.columns) <= set(file.schema.arrow.names)
    }


def _first_pass(file: Listed) -> FirstPass[Any]:
    describer = format_named(file.format).describe
    assert isinstance(describer, FirstPass)
    return describer


def _or_failure(file: Listed, function: Callable[..., Any], *arguments: object) -> Any:
    """A file that is damaged or out of reach costs no other. A refusal ends the job."""
    try:
        return function(*arguments)
    except (DamagedFileError, StorageError) as error:
        return Failure(file.entry.path, str(error), isinstance(error, DamagedFileError))
