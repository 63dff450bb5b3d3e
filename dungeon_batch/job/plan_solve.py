"""Plan a `solve`: which old parts stay, which are rewritten, and how unsolved rows are cut into partitions."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from msgspec.structs import replace

from dungeon_batch.engine.schemas import Schema
from dungeon_batch.errors import DungeonBatchError, listed, option, quoted
from dungeon_batch.grids.layout import NAMES
from dungeon_batch.inputs.files import Failure, InputFile, path_columns
from dungeon_batch.job.input_changes import FORGOTTEN, GONE, History
from dungeon_batch.job.plan import (
    FilePartition,
    InputPiece,
    Partition,
    Plan,
    StoredPartition,
    StoredSegment,
    fits,
    refuse_too_many,
    target_size,
)
from dungeon_batch.job.schema import directory_keys, output_schema, refuse_other_columns
from dungeon_batch.outputs import names
from dungeon_batch.outputs.contents import Contents, Coverage, Part
from dungeon_batch.outputs.receipts import Input, Segment, SolveReceipt, Source, Span, hash_of
from dungeon_batch.settings import SolveSettings

# A file below this many bytes shares a part. A larger one gains more from having its column chunks copied.
_SMALL_FILE = 2**20
# What a shared part aims for, however many cores there are.
_LEAST_SHARED_BYTES, _LEAST_SHARED_FILES = 2**23, 256
_MOST_SHARED_FILES = 4096  # every reader of the part parses its receipt, which lists them


@dataclass(frozen=True, kw_only=True)
class SolvePlanner:
    """Makes the plan of a `solve` from what is known of the inputs. It touches no file, and needs no cluster."""

    output: str
    settings: SolveSettings
    contents: Contents
    history: History
    unreadable: Sequence[Failure] = ()
    skip_unreadable: bool = False
    overwrite: bool = False
    partition_size: int | None = None

    def plan(self, cores: int) -> Plan:
        present, kept = self.history.present, self.history.kept
        refuse_other_columns(self.settings, list(present.values()), kept.values())
        if self.settings.column is None:
            self._refuse_doubtful_columns()
        covered = Coverage()
        reused = [
            part
            for part in self.contents.all_parts
            if self._can_stay(part) and covered.add(part.receipt.spans)
        ]
        retired = self.contents.parts.keys() - {part.name for part in reused if self._is_published(part)}
        retired_parts = [part for name, part in self.contents.parts.items() if name in retired]
        stored = [
            partition
            for part in sorted(retired_parts, key=self._fits, reverse=True)
            for partition in self._from_old_part(part, covered)
        ]
        partitions: list[Partition] = [*stored, *self._from_files(covered, reused, retired_parts, cores)]
        refuse_too_many(max(len(present) + len(kept), len(reused) + len(partitions)))
        return Plan(
            settings=self.settings,
            schema=self._schema,
            reused=reused,
            partitions=partitions,
            inputs=list(self._inputs.values()),
            inputs_meanwhile=self._inputs_meanwhile(),
            removed=self.history.removed,
            unreadable=self.unreadable,
            notes=self._notes(),
        )

    def _refuse_doubtful_columns(self) -> None:
        """Refuse a column chosen by its shape alone, such as `path`, if another input has its dungeons elsewhere."""
        present = {
            file.source.path: file.layout.column for file in self.history.present.values() if file.layout
        }
        kept = {
            self.history.kept[segment.input].path: segment.layout.column
            for part in self.contents.parts.values()
            for segment in part.receipt.segments
            if segment.input in self.history.kept
        }
        examples = {column.lower(): (path, column) for path, column in [*kept.items(), *present.items()]}
        if len(examples) < 2:
            return
        for path, column in present.items():
            if column.lower() not in NAMES:
                other_path, other = next(each for name, each in examples.items() if name != column.lower())
                raise DungeonBatchError(
                    f"{path} has no dungeons, unless {quoted(column)} holds them. But {other_path} has its dungeons "
                    f"in {quoted(other)}. Leave the first file out, or solve it apart with {option('column')}."
                )

    @cached_property
    def _inputs(self) -> dict[str, Input]:
        """The inputs of the finished output, by id."""
        inputs = dict(self.history.kept)
        for id, file in self.history.present.items():
            known = self.contents.inputs.get(id)
            inputs[id] = Input.of(file.source, id, known.digest if known else "")
            # A store without stamps would otherwise have every run write a new seal.
            if known and not file.is_stamped and replace(inputs[id], stamp=known.stamp) == known:
                inputs[id] = known if known.digest else inputs[id]
        return inputs

    def _inputs_meanwhile(self) -> list[Input]:
        """Return the inputs for the journal. A changed file's old content is archived only once the new is solved."""
        paths = {file.source.path for file in self.history.present.values()}
        recorded = (input for id, input in self.contents.inputs.items() if id in self.contents.recorded)
        return [
            old if old.id in self.history.kept and old.path in paths else self._inputs.get(old.id, old)
            for old in recorded
        ]

    @cached_property
    def _schema(self) -> Schema:
        current, archived = [], []
        for part in self.contents.parts.values():
            if any(map(self._is_wanted, part.receipt.segments)):
                current.append(part)
            if segment := next((s for s in part.receipt.segments if s.input in self.history.kept), None):
                archived.append((part, self.history.kept[segment.input].source))
        files = list(self.history.present.values())
        return output_schema(self.output, self.settings, files, current, archived, self.overwrite)

    def _fits(self, part: Part) -> bool:
        return fits(part, self.settings, self._schema)

    def _is_published(self, part: Part) -> bool:
        return self.contents.parts.get(part.name) is part

    def _is_wanted(self, segment: Segment) -> bool:
        """Whether a segment's rows belong in the finished output.

        Rows that were carried over from an older part do not, once their input is back: it may have more columns.
        """
        if file := self.history.present.get(segment.input):
            return segment.layout == file.layout and not segment.carried
        return segment.input in self.history.kept

    def _can_stay(self, part: Part) -> bool:
        if not self._fits(part):
            return False
        for segment in part.receipt.segments:
            if not self._is_wanted(segment):
                return False
            if segment.source.path != self._inputs[segment.input].path and self._stores_input_path(segment):
                return False
            # If the input is gone, its other rows can come only from whole published segments, so this must be one.
            if segment.input in self.history.kept and segment.span not in self._published_spans:
                return False
        return True

    @cached_property
    def _published_spans(self) -> set[Span]:
        return {span for part in self.contents.parts.values() for span in part.receipt.spans}

    def _stores_input_path(self, segment: Segment) -> bool:
        return bool(path_columns(segment.source, self.settings, self._schema.arrow))

    def _from_old_part(self, part: Part, covered: Coverage) -> Iterator[StoredPartition]:
        """Yield partitions that carry the wanted rows of a retired part over into new parts."""
        part_fits, by_directory = self._fits(part), defaultdict(list)
        # While a file is out of reach the run cannot finish, so its results need not be brought up to date.
        failing = {each.path for each in self.unreadable if not (each.damaged and self.skip_unreadable)}
        for offset, segment in part.placed_segments():
            if not self._is_wanted(segment):
                continue
            source = self._inputs[segment.input].source
            can_be_read = segment.input in self.history.present or source.path in failing
            if (part_fits or not can_be_read) and covered.add([segment.span]):
                by_directory[directory_keys(self.settings, source)].append(
                    StoredSegment(offset, segment, source)
                )
        for segments in by_directory.values():
            solves = not all(self._has_answers(part, each.segment) for each in segments)
            for each in segments if solves else ():
                self._require_dungeons(part, each)
            name = self._name(
                [(each.segment.input, each.segment.start) for each in segments], segments[0].source
            )
            yield StoredPartition(self.settings, name, part, tuple(segments), solves)

    def _has_answers(self, part: Part, segment: Segment) -> bool:
        """Whether the part's answers can be copied: at most the kept columns or the directories have changed."""
        old, new = part.receipt.settings, self.settings
        assert isinstance(old, SolveSettings)
        needed = [*segment.layout.columns, *filter(None, [new.route_column])]
        solved_alike = replace(old, keep=new.keep, drop=new.drop, partition_by=new.partition_by) == new
        return solved_alike and all(old.keeps(name) or not new.keeps(name) for name in needed)

    def _require_dungeons(self, part: Part, stored: StoredSegment) -> None:
        old, new = part.receipt, self.settings
        assert isinstance(old, SolveReceipt)
        is_other = new.column not in (None, old.settings.column)
        needed = [*([new.column] if is_other else stored.segment.layout.columns), new.route_column]
        own = {
            name.lower() for name in part.schema.arrow.names if name not in old.settings.added.schema.names
        }
        own |= {key.lower() for key in old.settings.partition_by}
        if lacking := [
            name for name in needed if name and not {name.lower(), name.lower().split(".")[0]} & own
        ]:
            raise DungeonBatchError(
                f"The results of {stored.source.path} in {self.output} cannot be carried over to the new settings: "
                f"the file is gone or damaged, and they were stored without {listed(map(quoted, lacking))}. Put the "
                f"file back, choose another {option('output')}, or pass {option('forget', stored.source.path)} to "
                "remove its results."
            )

    def _name(self, starts: Sequence[tuple[str, int]], source: Source, named_after: str = "") -> str:
        """Return a part's name, from the id and the first block of each of its segments."""
        (id, first_block), *others = starts
        job_hash = hash_of(self.settings, id, *others)
        return names.solved_part(
            directory_keys(self.settings, source), named_after or source.path, job_hash, first_block
        )

    def _from_files(
        self, covered: Coverage, reused: Sequence[Part], retired: Sequence[Part], cores: int
    ) -> list[FilePartition]:
        work = [(id, file, _undone_blocks(id, file, covered)) for id, file in self.history.present.items()]
        work = [(id, file, undone) for id, file, undone in work if any(undone)]
        size = sum(piece.size for _, file, undone in work for piece in file.pieces(undone))
        target = target_size(size, cores, self.partition_size)

        old_segments = [segment for part in retired for segment in part.receipt.segments]
        replaced = {self.contents.inputs[segment.input].path for segment in old_segments}
        replaced_ids = {segment.input for segment in old_segments}
        # New files may hold the rows of any file that is dropped, and readers must not see those twice.
        all_wait = not all(map(self._fits, retired)) or bool(
            {GONE, FORGOTTEN} & {*self.history.removed.values()}
        )
        # The parts of one file sort in the order of its rows, so they share a stem even after a rename.
        first_paths = {
            segment.input: segment.source.path for part in reused for segment in part.receipt.segments
        }

        partitions = []
        small: dict[Hashable, list[InputPiece]] = defaultdict(list)
        small_below = min(_SMALL_FILE, (self.partition_size or 2 * _SMALL_FILE) // 2)
        for id, file, undone in work:
            source = file.source
            waits = all_wait or id in replaced_ids or source.path in replaced or id in self.history.successors
            is_small = max(source.size, sum(block.size for block in file.blocks)) < small_below
            pieces = _pieces(id, file, undone, float("inf") if is_small else target)
            if is_small and pieces[0].piece.rows == source.rows:
                small[waits, directory_keys(self.settings, source), file.metadata_digest] += pieces
                continue
            for each in pieces:
                name = self._name([(id, each.piece.blocks.start)], source, first_paths.get(id, ""))
                partitions.append(FilePartition(self.settings, name, waits, (each,)))
        most_files = _MOST_SHARED_FILES
        if not self.partition_size:
            most_files = min(max(-(-len(work) // (2 * cores)), _LEAST_SHARED_FILES), most_files)
        for (waits, *_), pieces in small.items():  # type: ignore[misc]
            for shared in _shared(
                pieces, self.partition_size or max(target, _LEAST_SHARED_BYTES), most_files
            ):
                name = self._name(
                    [(each.input, each.piece.blocks.start) for each in shared], shared[0].piece.source
                )
                partitions.append(FilePartition(self.settings, name, waits, shared))
        return partitions

    def _notes(self) -> list[str]:
        unreadable = {failure.path for failure in self.unreadable}
        held = sum(input.path in unreadable for input in self.history.kept.values())
        gone = len(self.history.kept) - held
        notes = []
        if gone:
            files = (
                "1 file that is no longer an input"
                if gone == 1
                else f"{gone:,} files that are no longer inputs"
            )
            notes.append(f"Kept the results of {files}.")
        digests = {self._inputs[id].digest: file.source for id, file in self.history.present.items()}
        for input in (self.history.kept[id] for id in sorted(self.history.just_archived)):
            if input.digest and (twin := digests.get(input.digest)) and twin.keys == input.keys:
                notes.append(
                    f"{input.path} was identical to {twin.path}, and the results of both stay. If it was "
                    f"only copied there, pass {option('forget', input.path)}."
                )
                break
        if idle := self.history.idle_forgets:
            notes.append(f"Nothing to forget: no results are of a missing file at {listed(sorted(idle))}.")
        if held:
            notes.append(f"Kept the earlier results of {held:,} of the files that cannot be read.")
        return notes


def _undone_blocks(id: str, file: InputFile, covered: Coverage) -> list[bool]:
    starts = accumulate((block.rows for block in file.blocks), initial=0)
    return [
        block.rows > 0 and not covered.overlaps(Span(id, first, block.rows))
        for first, block in zip(starts, file.blocks, strict=False)
    ]


def _pieces(id: str, file: InputFile, undone: Sequence[bool], target: float) -> list[InputPiece]:
    """Cut a file's undone blocks into pieces of about `target` bytes.

    Each block stands for a share of the file's bytes, so that however the file is cut, each byte is digested once.
    """
    assert file.layout
    ends = list(accumulate((block.size + 1 if block.rows else 0 for block in file.blocks), initial=0))
    offsets = [file.source.size * end // ends[-1] for end in ends]
    return [
        InputPiece(id, piece, file.layout, range(offsets[piece.blocks.start], offsets[piece.blocks.stop]))
        for piece in file.pieces(undone, target)
    ]


def _shared(pieces: Sequence[InputPiece], target: int, most_files: int) -> Iterator[tuple[InputPiece, ...]]:
    """Yield runs of small files, each of about `target` bytes."""
    held: list[InputPiece] = []
    size = 0
    for each in pieces:
        held.append(each)
        size += each.piece.size
        if size >= target or len(held) >= most_files:
            yield tuple(held)
            held, size = [], 0
    if held:
        yield tuple(held)
