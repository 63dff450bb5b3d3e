"""Match this run's files with the inputs that the output records, and decide what becomes of unmatched results.

An input is *present* if one of this run's files is that input, and *recorded* once readers have seen results of it.
The results of a recorded input that is not present are *kept* or removed. A kept input is *archived* if its file is
gone, and not merely unreadable or left out of this run's inputs.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from dungeon_batch.engine.storage.paths import is_within, parent, split_token
from dungeon_batch.errors import DungeonBatchError, listed, option
from dungeon_batch.inputs.files import Failure, InputFile
from dungeon_batch.outputs.contents import Contents, Coverage
from dungeon_batch.outputs.receipts import Input, Source, hash_of

# Why an input's results go. Each follows "Removed the results" in a message.
GONE = "whose input is gone or no longer named"
FORGOTTEN = "of inputs to forget"
CHANGED = "whose input has changed"
UNFINISHED = "of a damaged input that was never finished"
REDONE = "whose input is solved again"


def files_to_digest(files: Iterable[InputFile], contents: Contents) -> list[Source]:
    """Return the files that need a digest: those with the size of a known input, but another path or version."""
    known = contents.inputs.values()
    seen, sizes = set(map(_state, known)), {input.size for input in known if input.digest}
    sources = (file.source for file in files)
    return [
        source for source in sources if source.rows and source.size in sizes and _state(source) not in seen
    ]


def _state(source: Source) -> Hashable:
    """Return the file's path and metadata, which change if it is touched or moved."""
    return source.path, source.size, source.version, source.stamp


def _read_settings(source: Source) -> Hashable:
    """Return what must be equal for the same bytes to give the same rows."""
    return source.rows, source.keys, source.format, source.scan


def looks_alike(one: Source, other: Source) -> bool:
    """Whether one may be the other under a new name, as far as can be told without a digest."""
    return (one.size, one.version, one.rows, one.keys) == (other.size, other.version, other.rows, other.keys)


def identify(
    files: Sequence[InputFile], contents: Contents, digests: Mapping[str, str]
) -> dict[str, InputFile]:
    """Return the files by id, in their order. No two files get the results of one known input."""
    # Inputs with published results are matched before those whose parts are still waiting.
    free = dict(sorted(contents.inputs.items(), key=lambda item: item[0] not in contents.recorded))
    ids: dict[str, str] = {}
    tests: list[Callable[[Source, str], Hashable]] = [
        lambda source, _: _state(source),
        lambda source, digest: digest and (digest, source.path),  # touched
        lambda _, digest: digest,  # renamed or moved
    ]
    for test in tests:
        candidates = defaultdict(list)
        for input in reversed(free.values()):
            if key := test(input, input.digest):
                candidates[key, _read_settings(input)].append(input.id)
        for source in (file.source for file in files if file.source.path not in ids):
            if alike := candidates.get((test(source, digests.get(source.path, "")), _read_settings(source))):
                ids[source.path] = free.pop(alike.pop()).id
    return {ids.get(file.source.path) or _new_id(file.source, contents): file for file in files}


def _new_id(source: Source, contents: Contents) -> str:
    id = hash_of(source)
    while id in contents.inputs:  # a file with the same path and metadata was solved, and then moved
        id = hash_of(id)
    return id


@dataclass(slots=True)
class History:
    """What a run does with each input."""

    present: dict[str, InputFile]  # by id
    kept: dict[str, Input] = field(default_factory=dict)  # their results stay, with no file to read
    removed: dict[str, str] = field(default_factory=dict)  # why their results go
    arrivals: dict[str, InputFile] = field(default_factory=dict)  # present, with rows that the output lacks
    successors: set[str] = field(default_factory=set)  # present, and solved before under another id
    just_archived: set[str] = field(default_factory=set)  # kept, and archived by this very run
    idle_forgets: set[str] = field(default_factory=set)  # paths to forget that remove nothing

    def occupied_directories(self) -> set[str]:
        """Return the directories that still hold an input. Empty files do not count, since they replace nothing."""
        return {parent(file.source.path) for file in self.present.values() if file.source.rows}


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Decides what becomes of the results of the inputs that no file matches."""

    output: str
    contents: Contents
    present: dict[str, InputFile]
    digests: Mapping[str, str]  # by path
    unreadable: Sequence[Failure]
    is_dead: Callable[[str], bool]  # whether a path lies in a table, and is not live there
    exists: Callable[[str], bool]
    on_missing: str
    on_changed: str | None
    forget: Sequence[str]  # files and directories

    def decide(self) -> History:
        history = History(self.present, arrivals=dict(self._unpublished), idle_forgets=set(self.forget))
        unmatched = [
            input
            for id, input in self.contents.inputs.items()
            if input.rows and id in self.contents.recorded and id not in self.present
        ]
        changed, gone = [], []
        for input in unmatched:
            if successor := self._successor(input):
                history.removed[input.id] = REDONE
                history.successors.add(successor)
                if self._has_all_rows(input):
                    history.arrivals.pop(successor, None)
            elif paths := self._forgetting(input):
                history.removed[input.id] = FORGOTTEN
                history.idle_forgets -= paths
            elif input.path in self._unreadable_paths:
                self._decide_unreadable(input, history)
            elif input.path in self._by_path and not input.archived:
                changed.append(input)
            else:
                gone.append(input)
        self._decide_changed(changed, history)
        self._decide_gone(gone, history)
        for input in history.kept.values():
            if not self._has_all_rows(input):
                raise self._incomplete(input)
            if input.archived and not self.contents.inputs[input.id].archived:
                history.just_archived.add(input.id)
        return history

    @cached_property
    def _published(self) -> Coverage:
        return Coverage(span for part in self.contents.parts.values() for span in part.receipt.spans)

    @cached_property
    def _unpublished(self) -> dict[str, InputFile]:
        recorded = self.contents.recorded
        return {id: file for id, file in self.present.items() if file.source.rows and id not in recorded}

    @cached_property
    def _by_path(self) -> dict[str, str]:
        return {file.source.path: id for id, file in self.present.items()}

    @cached_property
    def _unpublished_by_size(self) -> dict[int, list[str]]:
        by_size = defaultdict(list)
        for id, file in self._unpublished.items():
            by_size[file.source.size].append(id)
        return by_size

    @cached_property
    def _unreadable_paths(self) -> set[str]:
        return {failure.path for failure in self.unreadable}

    def _has_all_rows(self, input: Input) -> bool:
        return self._published.rows(input.id) == input.rows

    def _never_finished(self, input: Input) -> bool:
        return not (input.digest or input.archived or self._has_all_rows(input))

    def _digest_of(self, id: str) -> str:
        known = self.contents.inputs.get(id)
        return self.digests.get(self.present[id].source.path) or (known.digest if known else "")

    def _forgetting(self, input: Input) -> set[str]:
        """Return the paths to forget that cover this input. A directory spares the files that are only damaged."""
        own, is_there = split_token(input.path)[0], input.path in self._unreadable_paths
        return {path for path in self.forget if own == path or (is_within(own, path) and not is_there)}

    def _successor(self, input: Input) -> str | None:
        """Return the id of the file that is this input, but whose rows have to be made anew."""
        here = self._by_path.get(split_token(input.path)[0])  # release 1.0 stored a URL with its token
        if self._never_finished(input):
            alike = self._unpublished_by_size.get(input.size, ())
            return here or next((id for id in alike if looks_alike(input, self.present[id].source)), None)
        if here in self._unpublished:
            source = self.present[here].source
            if not input.digest:  # formats 1 and 2 record only the size and the version
                return here if input.size == source.size and input.version in ("", source.version) else None
            if _state(input) == _state(source) or input.digest == self._digest_of(here):
                return here
        for id in self._unpublished_by_size.get(input.size, ()) if input.digest else ():
            if input.digest == self._digest_of(id) and input.keys == self.present[id].source.keys:
                return id
        return None

    def _decide_unreadable(self, input: Input, history: History) -> None:
        """Keep the results of a file that cannot be read, unless they cover only some of its rows."""
        nothing_to_keep = self._never_finished(input) or not self._published.rows(input.id)
        if nothing_to_keep or (self.on_missing == "drop" and not self._has_all_rows(input)):
            history.removed[input.id] = UNFINISHED
        else:
            history.kept[input.id] = input

    def _decide_changed(self, changed: Sequence[Input], history: History) -> None:
        # Without a manifest, the earlier file of this name may be one that a run had archived.
        asks = self.on_missing == "keep" or (self.on_missing == "by-directory" and not self.contents.manifest)
        if changed and self.on_changed is None and asks:
            raise DungeonBatchError(
                f"{self.output} holds results of an earlier {_paths(changed)}, which now has other content. Pass "
                f"{option('on_changed', 'replace')} if the new content corrects the old, or "
                f"{option('on_changed', 'keep')} if the old file was archived and its results must stay."
            )
        if self.on_changed is None and self.on_missing != "drop":
            self._refuse_emptied(changed)
        for input in changed:
            if self.on_changed == "keep":
                history.kept[input.id] = replace(input, archived=True)
            else:
                history.removed[input.id] = CHANGED

    def _decide_gone(self, gone: Sequence[Input], history: History) -> None:
        if self.on_missing == "refuse":
            self._refuse_missing([input for input in gone if input.path not in self._by_path])
        if self.on_missing == "keep":
            self._refuse_dead([input for input in gone if self.is_dead(input.path)])
        if self.on_missing == "keep" and self.on_changed is None:
            self._refuse_reused(
                [input for input in gone if self._by_path.get(input.path) in history.arrivals]
            )
        unsettled = set(map(parent, self._unreadable_paths))
        in_use = history.occupied_directories() | unsettled
        for input in gone:
            if self.on_missing == "drop":
                goes = not (self.on_changed == "keep" and input.path in self._by_path)
            elif self.on_missing != "by-directory":
                goes = False
            elif self.is_dead(input.path):
                goes = True
            elif parent(input.path) not in in_use or self._may_be_archived(input):
                goes = False
            elif parent(input.path) in unsettled or self.exists(input.path):
                # A damaged file may be what replaces this one; and a file that is merely not named is not gone.
                history.kept[input.id] = input
                continue
            else:
                goes = True
            if goes:
                history.removed[input.id] = GONE
            else:
                history.kept[input.id] = replace(input, archived=True)

    def _may_be_archived(self, input: Input) -> bool:
        """Whether a run may have archived this input. Only a manifest of format 3, with stamps, records that."""
        return input.archived or not input.stamp or not self.contents.manifest

    def _refuse_emptied(self, changed: Iterable[Input]) -> None:
        """Refuse a file that now has no rows, if it has no footer to show that its writer finished."""
        sources = {input: self.present[self._by_path[input.path]].source for input in changed}
        if emptied := [input for input, now in sources.items() if now.scan and not now.rows]:
            raise DungeonBatchError(
                f"{self.output} holds results of {_paths(emptied)}, which now has no rows, as after a failed export. "
                f"Put the rows back, or pass {option('on_changed', 'replace')} to remove the results."
            )

    def _refuse_missing(self, gone: Collection[Input]) -> None:
        if gone:
            raise DungeonBatchError(
                f"{self.output} holds results of {_paths(gone)}, now gone or not among the inputs. Pass "
                f"{option('on_missing', 'keep')} to keep those results, {option('on_missing', 'drop')} to remove "
                f"them, or {option('on_missing', 'by-directory')} to remove them only where the directory still "
                "holds an input."
            )

    def _refuse_reused(self, archived: Sequence[Input]) -> None:
        if archived:
            raise DungeonBatchError(
                f"{self.output} holds results of an archived {_paths(archived)}, and that name now has other "
                f"content. Pass {option('on_changed', 'keep')} if it is another file, or "
                f"{option('forget', archived[0].path)} if it corrects the archived one."
            )

    def _refuse_dead(self, dead: Collection[Input]) -> None:
        if dead:
            raise DungeonBatchError(
                f"{self.output} holds results of {_paths(dead)}, no longer live in the table, so those rows are "
                f"deleted or lie in other files. Pass {option('on_missing', 'by-directory')} or "
                f"{option('on_missing', 'drop')} to follow the table."
            )

    def _incomplete(self, input: Input) -> DungeonBatchError:
        damage = "".join(f"{cause}\n" for cause in list(self.contents.damaged.values())[:3])
        state = "cannot be read" if input.path in self._unreadable_paths else "is no longer an input"
        return DungeonBatchError(
            f"{damage}{self.output} holds {self._published.rows(input.id):,} of the {input.rows:,} rows of "
            f"{input.path}, which {state}. Put the file back to finish it, or pass {option('forget', input.path)} to "
            "remove the rest of its results."
        )


def _paths(inputs: Iterable[Input]) -> str:
    return listed(sorted({split_token(input.path)[0] for input in inputs}), most=3)
