"""Our own outputs as inputs."""

import shutil

import pytest
from support.files import parts, random_table, write

import dungeon_batch as db
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.inputs.find import find

MARKER, DRAFT = f".run-{'0' * 32}", f".draft-{'0' * 32}"
WAYS_IN = ["runs/made", "runs", "runs/*", "runs/*/*.parquet", "**/part-*"]


@pytest.fixture(scope="module")
def sealed(client, tmp_path_factory):
    out = tmp_path_factory.mktemp("sealed") / "made"
    db.generate(out, 600, rows=4, cols=4, partition_size="8kB", client=client, quiet=True)
    assert len(parts(out)) > 1
    return out


@pytest.fixture
def made(sealed, tmp_path):
    return shutil.copytree(sealed, tmp_path / "runs/made")


def listing(*inputs, **options):
    return find(Stores(), list(map(str, inputs)), **options)


def unseal(made, *leftovers):
    (made / "_SUCCESS").unlink()
    (made / "seal.parquet").unlink()
    for name in leftovers:
        (made / name).touch()


HARMS = {
    "running": (lambda made: unseal(made, MARKER), "is unfinished"),
    "failed": (lambda made: unseal(made, ".unfinished"), "is unfinished"),
    "half a part": (lambda made: unseal(made, DRAFT), "is unfinished"),
    "part lost": (lambda made: parts(made)[0].unlink(), "is missing"),
    "part cut": (lambda made: parts(made)[0].write_bytes(b"PAR1"), "disagrees with its seal"),
    "part twice": (lambda made: shutil.copy(parts(made)[0], made / "part-copy.parquet"), "not in the seal"),
    "seal cut": (lambda made: (made / "seal.parquet").write_bytes(b"PAR1"), "disagrees with its seal"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_an_output_that_is_not_whole_is_refused_however_it_is_reached(made, tmp_path, harm):
    spoil, message = HARMS[harm]
    spoil(made)
    for way in WAYS_IN:
        with pytest.raises(db.DungeonBatchError, match=f"(?s){message}.*as_files"):
            listing(tmp_path / way)
        assert listing(tmp_path / way, as_files=True).files
    assert len(listing(*parts(made)).files) == len(parts(made))


def test_a_run_with_no_part_yet_is_noticed(made, tmp_path):
    (tmp_path / "runs/young").mkdir()
    (tmp_path / "runs/young" / MARKER).touch()
    for way in WAYS_IN[1:]:
        with pytest.raises(db.DungeonBatchError, match="young is unfinished"):
            listing(tmp_path / way)


def test_parts_with_no_evidence_get_a_note_if_the_seal_is_absent(made, solve):
    (made / DRAFT).touch()  # of a report that was killed
    assert listing(made).notes == listing(*parts(made)).notes == []
    (made / DRAFT).unlink()
    unseal(made)
    assert len(solve(made)) == 600
    (note,) = listing(*parts(made)).notes
    assert "no seal.parquet" in note
    assert note in solve.summary.notes
    assert listing(made, as_files=True).notes == []


def test_somebodys_own_seal_is_just_a_file(solve, tmp_path):
    write(tmp_path / "in/seal.parquet", random_table(2))
    write(tmp_path / "in/walrus.parquet", random_table(3, first=2))
    assert len(solve(tmp_path / "in")) == 5
    assert solve.summary.notes == []


def test_a_sealed_output_is_an_input_while_its_successor_is_being_made(made):
    (made / MARKER).touch()
    assert len(listing(made).files) == len(parts(made)) + 1
