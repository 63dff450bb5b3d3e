"""The benchmark's earlier release must be the one that git holds, and not this checkout."""

import subprocess

import pytest
from bench import release
from support.files import ROOT


@pytest.fixture
def clone(tmp_path):
    (tmp_path / "clone/dungeon_batch").mkdir(parents=True)
    (tmp_path / "clone/dungeon_batch/__init__.py").write_text("print('earlier')")
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], ["commit", "-m", "a"]):
        subprocess.run([*git, *words], cwd=tmp_path / "clone", check=True, capture_output=True)
    return tmp_path / "clone"


def test_the_release_is_imported_even_from_within_the_checkout(clone, tmp_path):
    python = release.python(release.tree(tmp_path, clone, "HEAD"))
    assert subprocess.check_output([*python, "-c", "import dungeon_batch"], cwd=ROOT) == b"earlier\n"


@pytest.mark.parametrize("missing", ["git", "commit"])
def test_the_release_is_left_out_if_git_cannot_give_it(missing, clone, tmp_path, monkeypatch, capsys):
    if missing == "git":
        monkeypatch.setenv("PATH", str(tmp_path))
    assert release.tree(tmp_path, clone, "HEAD" if missing == "git" else release.COMMIT) is None
    assert "is left out" in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == [clone]
