"""The manual's examples run, its links lead somewhere, and it misses nothing public.

The blocks of a page run in order, in one directory, and Python blocks share their variables. The language decides how:

    python    is executed
    sh        each line is a command, which must exit 0 or as its comment says: `# exits 3`
    console   the same for lines after `$ `, and the output must match. `...` stands for any text
    sql       runs in DuckDB
    toml      must load as a config
    text      is no example

An HTML comment on the line above a block changes that. `file: NAME` saves the block, and `not run: REASON` skips it.
"""

import dataclasses
import doctest
import re
import runpy
import shlex
import sys
from pathlib import Path

import duckdb
import pytest
from click.testing import CliRunner
from support.files import ROOT, cli
from support.manual import blocks

import dungeon_batch as db
from dungeon_batch import codes
from dungeon_batch.cli.main import group
from dungeon_batch.outputs.receipts import Seal, Segment, SolveReceipt
from dungeon_batch.solver.labels.catalogue import LABELS

MANUAL = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
PAGES = {page: (ROOT / page).read_text("utf-8") for page in [*MANUAL, "CONTRIBUTING.md", "CHANGELOG.md"]}
TARGETS = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)


def run_command(line):
    """Run a line of an example, and return what it prints."""
    program, *arguments = shlex.split(line, comments=True)
    status = int(stated[1]) if (stated := re.search(r"# exits (\d+)", line)) else 0
    if program == "make":  # these build an environment, or run this very test
        assert arguments[0] in TARGETS
        return ""
    if program == "python":
        return cli(*arguments, command=[sys.executable], status=status).stdout
    assert program == "dungeon-batch"
    result = CliRunner().invoke(group, arguments, catch_exceptions=False)
    assert result.exit_code == status, line
    return result.stdout


def run_block(block, variables):
    if block.mark.startswith("file: "):
        Path(block.mark.removeprefix("file: ")).write_text(block.code)
    elif block.language == "python":
        exec(block.code, variables)
    elif block.language == "sh":
        for line in block.code.splitlines():
            run_command(line)
    elif block.language == "console":
        for step in re.split(r"^\$ ", block.code, flags=re.M)[1:]:
            line, _, shown = step.partition("\n")
            printed, loosely = run_command(line), doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(shown, printed, loosely), printed
    elif block.language == "sql":
        with duckdb.connect() as connection:
            connection.execute(block.code)
    else:
        assert block.language == "toml"
        Path("example.toml").write_text(block.code)
        assert db.Script(["example.toml"]).tables


def examples(page):
    return [
        each for each in blocks(page) if each.language != "text" and not each.mark.startswith("not run: ")
    ]


@pytest.mark.parametrize("page", [page for page in MANUAL if examples(page)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("jobs", "configs"):
        Path(folder).symlink_to(ROOT / folder)
    variables = {}
    for block in examples(page):
        run_block(block, variables)


@pytest.mark.parametrize("page", MANUAL)
def test_no_example_escapes_the_runner_by_being_indented(page):
    assert not re.findall(r"\n\n {4}\S.*", re.sub(r"(?ms)^```.*?^```", "", PAGES[page]))


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/write_reference.py"))["pages"]().items():
        assert path.read_text("utf-8") == text, "Run: python docs/write_reference.py"


def test_the_site_builds_strictly_and_fetches_nothing(tmp_path):
    cli("build", "--strict", "--site-dir", tmp_path, command=[sys.executable, "-m", "mkdocs"], cwd=ROOT)
    page = (tmp_path / "explanation/job.html").read_text("utf-8")
    resources = re.findall(r'<(?:script|link|img)\b[^>]*\b(?:src|href)="([^"]*)"', page)
    assert "../assets/job.svg" in resources
    assert [each for each in resources if "//" in each] == []


def fields(*kinds):
    return [field.name for kind in kinds for field in dataclasses.fields(kind)]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        (
            "commands",
            [
                flag
                for own in group.commands.values()
                for each in own.params
                for flag in each.opts
                if "--" in flag
            ],
        ),
        ("python", db.__all__),
        ("results", fields(db.Summary, db.Verification, db.Status, db.Report)),
        ("columns", [*LABELS, *codes.EXPLANATIONS]),
        (
            "stored-format",
            [name for kind in (SolveReceipt, Segment, Seal) for name in kind.__struct_fields__],
        ),
    ],
)
def test_nothing_is_missing(page, names):
    text = PAGES[f"docs/reference/{page}.md"]
    assert [name for name in names if not re.search(f"(`|## ){name}[` (\n]", text)] == []


def test_the_paths_and_targets_that_pages_name_exist():
    paths = re.findall(r"`([\w/.]+(?:\.py|\.md|\.toml|/))`", PAGES["CONTRIBUTING.md"])
    paths += re.findall(r"\b(?:tests|jobs|configs)/[\w/-]+\.\w+", "".join(PAGES.values()))
    assert [
        each for each in paths if not any((top / each).exists() for top in (ROOT, ROOT / "dungeon_batch"))
    ] == []
    assert set(re.findall(r"`make ([a-z-]+)", "".join(PAGES.values()))) <= set(TARGETS)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
