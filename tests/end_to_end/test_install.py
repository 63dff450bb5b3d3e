"""The wheel, built from the sdist and used in a fresh environment. `make test-install` runs this."""

import os
import sys

import pytest
from support.files import ROOT, cli


@pytest.mark.install
def test_the_wheel_works_alone_and_without_a_writable_cache(tmp_path):
    cli("-m", "build", "--outdir", tmp_path / "dist", ROOT, command=[sys.executable])
    cli("-m", "venv", tmp_path / "env", command=[sys.executable])
    (wheel,), programs = (tmp_path / "dist").glob("*.whl"), tmp_path / "env/bin"
    cli("install", "-q", "--no-compile", "-c", ROOT / "constraints.txt", wheel, command=[programs / "pip"])
    (package,) = (tmp_path / "env").glob("lib/*/site-packages/dungeon_batch")
    assert (package / "py.typed").exists()
    for module in list(package.rglob("__init__.py")):
        module.with_name("__pycache__").touch()  # a file in the way stops root too, unlike permissions
    homeless = {"PATH": os.environ["PATH"], "HOME": os.devnull, "AWS_EC2_METADATA_DISABLED": "true"}
    where = {"command": [programs / "dungeon-batch"], "cwd": tmp_path, "env": homeless}
    cli("generate", "--output", "dungeons", "--count", 1000, **where)
    assert "Solved 1,000" in cli("solve", "dungeons", "--output", "solved", **where).stdout
    assert "of which 1,000 proved" in cli("verify", "solved", **where).stdout
    assert "1,000 solved" in cli("report", "solved", "--html", "report.html", **where).stdout
    assert "pip install '.[s3]'" in cli("verify", "s3://bucket/out", status=1, **where).stderr
    assert not list(tmp_path.rglob("*.nbi"))
