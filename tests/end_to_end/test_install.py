"""The README's ways to install, and the wheel, in fresh environments. `make test-install` runs this."""

import os
import shutil
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support.files import ROOT, cli, parts

pytestmark = pytest.mark.install


@pytest.fixture
def clone(tmp_path):
    """A copy of the checkout without what git ignores, except the compiled kernels, which save time."""
    ignored = [line.strip("/") for line in (ROOT / ".gitignore").read_text().split() if "pycache" not in line]
    return shutil.copytree(ROOT, tmp_path / "clone", ignore=shutil.ignore_patterns(".git", *ignored))


def shell(code, clone, programs, **variables):
    """Run lines in the clone as its user would, with no settings of the make or pytest that runs this test."""
    ours = ("MAKE", "MFLAGS", "PYTEST", "PYTHON", "VENV")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    env |= {"PATH": f"{programs}{os.pathsep}{env['PATH']}", "PIP_COMPILE": "false", **variables}
    return cli("-ec", code, command=["sh"], cwd=clone, env=env).stdout


def test_make_works_in_a_fresh_clone(marked, clone):
    # The whole suite has a step of its own in CI, so here `make test` runs one file.
    one_file = {"PYTEST_ADDOPTS": "tests/end_to_end/test_benchmark.py"}
    said = shell(*marked, clone, Path(sys.executable).parent, **one_file)
    assert "of which 1,000,000 proved" in said
    assert (clone / "data/demo/report.html").exists()
    assert sum(pq.read_metadata(part).num_rows for part in parts(clone / "data/solved")) == 1_000_000
    assert " passed in " in said


def test_the_package_works_alone_and_without_a_writable_cache(marked, clone, tmp_path):
    cli("-m", "venv", tmp_path / "env", command=[sys.executable])
    programs = tmp_path / "env/bin"
    shell(*marked, clone, programs, PIP_CONSTRAINT=str(ROOT / "constraints.txt"))
    assert (programs / "dungeon-batch").exists()

    # The rest uses the wheel that is built from the sdist, as a release is.
    cli("-m", "build", "--outdir", tmp_path / "dist", clone, command=[sys.executable])
    shutil.rmtree(clone)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    cli("install", "-q", "--no-compile", "--no-deps", "--force-reinstall", wheel, command=[programs / "pip"])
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
