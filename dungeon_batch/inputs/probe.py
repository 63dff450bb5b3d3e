"""Whether a worker sees the job's files as the client does."""

from collections.abc import Sequence
from dataclasses import dataclass

from dungeon_batch.inputs.reading import FileState, state_of
from dungeon_batch.outputs.claim import Claim
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.stores.registry import Stores

_PROBED_FILES = 8  # each task checks its own file too
_SHARE = "Every worker needs the input and the output at the client's paths: use a shared file system or object store."


@dataclass(frozen=True, slots=True)
class Probe:
    """Some of the files to read, and the run's marker. Calling it gives what is wrong in this process."""

    stores: Stores
    files: Sequence[Source]
    claim: Claim | None

    @staticmethod
    def of(stores: Stores, files: Sequence[Source], claim: Claim | None = None) -> "Probe":
        return Probe(stores, files[:: len(files) // _PROBED_FILES + 1], claim)

    def __call__(self) -> set[str]:
        problems = set()
        for file in self.files:
            state = state_of(self.stores, file)
            if state is FileState.GONE:
                problems.add(f"cannot see {file.path}. {_SHARE}")
            elif state is FileState.CHANGED:
                problems.add(f"sees another file at {file.path}. {_SHARE}")
        if self.claim and not self.claim.holds():
            problems.add(unseen_output(self.claim))
        return problems


def unseen_output(claim: Claim) -> str:
    return f"cannot see the output {claim.directory}. {_SHARE}"
