"""Whether a worker sees the job's files as the client does."""

from collections.abc import Sequence
from dataclasses import dataclass

from dungeon_batch.engine.storage.file_systems import are_portable, protocols_in_use
from dungeon_batch.engine.storage.paths import is_url, protocol_of
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.inputs.read import FileState, state_of
from dungeon_batch.outputs.lock import OutputLock
from dungeon_batch.outputs.receipts import Source

_PROBED_FILES = 8  # each task checks its own file too
_SHARE = "Every worker needs the input and the output at the client's paths: use a shared file system or object store."


@dataclass(frozen=True, slots=True)
class Probe:
    """A check that a worker sees the same files as the client. Calling it returns the problems found."""

    stores: Stores
    files: Sequence[Source]
    lock: OutputLock | None
    needs_this_process: bool  # some files, as in memory://, exist only in the client's process

    @staticmethod
    def of(stores: Stores, files: Sequence[Source], lock: OutputLock | None = None) -> "Probe":
        paths = [file.path for file in files] + ([lock.directory] if lock else [])
        protocols = {protocol_of(path) for path in paths if is_url(path)}
        if lock is None:  # read-only commands open other files too: `verify` reads the inputs
            protocols |= protocols_in_use()
        sample = files[:: len(files) // _PROBED_FILES + 1]
        return Probe(stores, sample, lock, not are_portable(protocols))

    def __call__(self) -> set[str]:
        problems = set()
        for file in self.files:
            state = state_of(self.stores, file)
            if state is FileState.GONE:
                problems.add(f"cannot see {file.path}. {_SHARE}")
            elif state is FileState.CHANGED:
                problems.add(f"sees another file at {file.path}. {_SHARE}")
        if self.lock and not self.lock.holds():
            problems.add(unseen_output(self.lock))
        return problems


def unseen_output(lock: OutputLock) -> str:
    return f"cannot see the output {lock.directory}. {_SHARE}"
