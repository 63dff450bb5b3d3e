"""The manual's examples run, its links lead somewhere, and it misses nothing public.

The blocks of a page run in order, in one directory, and Python blocks share their variables. The language decides how:

    python    is executed
    sh        each line is a command, which must exit 0 or as its comment says: `# exits 3`
    console   the same for lines after `$ `, and the output must match. `...` stands for any text
    sql       runs in DuckDB
    text      is no example, and is only for the generated pages and the grammar

An HTML comment on the line above a block changes that:

    file: NAME      saves the block, for a later block that names it
    run by: TEST    leaves it to that test in this folder, which gets it from the fixture `marked`. This is for a block
                    that needs a server, other hosts or a fresh environment
"""

import ast
import dataclasses
import doctest
import re
import runpy
import shlex
import sys
from functools import cache
from pathlib import Path

import duckdb
import fsspec
import markdown
import pytest
from click.testing import CliRunner
from support import s3, servers
from support.files import ROOT, cli, random_table, write
from support.manual import MANUAL, blocks

import dungeon_batch as db
from dungeon_batch import codes
from dungeon_batch.cli.main import group
from dungeon_batch.outputs.receipts import Seal, Segment, SolveReceipt
from dungeon_batch.solver.labels.catalogue import LABELS

PAGES = {page: (ROOT / page).read_text("utf-8") for page in [*MANUAL, "CONTRIBUTING.md", "CHANGELOG.md"]}
TARGETS = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)
GENERATED = runpy.run_path(str(ROOT / "docs/write_reference.py"))["pages"]()


def run_command(line):
    """Run a line of an example, and return what it prints."""
    program, *arguments = shlex.split(line, comments=True)
    status = int(stated[1]) if (stated := re.search(r"# exits (\d+)", line)) else 0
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
    else:
        assert block.language == "sql"
        with duckdb.connect() as connection:
            connection.execute(block.code)


def examples(page):
    """Return the blocks that `test_the_examples_run` runs."""
    return [each for each in blocks(page) if each.language != "text" and not each.mark.startswith("run by: ")]


@pytest.mark.parametrize("page", [page for page in MANUAL if examples(page)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("jobs", "configs"):
        Path(folder).symlink_to(ROOT / folder)
    variables = {}
    for block in examples(page):
        run_block(block, variables)


def test_the_credentials_reach_their_stores(marked, tmp_path, monkeypatch):
    """Only the example's host is changed, to servers on loopback."""
    config, command = marked
    assert re.findall(r"https?://[\w.]+", config + command) == [
        "https://s3.example.org",
        "https://example.org",
    ]
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "site/levels.parquet", random_table(3))
    with s3.moto_server() as options, servers.web_server(tmp_path / "site") as (site, manners):
        manners.token = "Bearer ..."
        (store := fsspec.filesystem("s3", **options)).mkdir("bucket")
        Path("stores.toml").write_text(config.replace("https://s3.example.org", options["endpoint_url"]))
        assert "Solved 3" in run_command(command.replace("https://example.org", site))
        assert store.exists("bucket/solved/_SUCCESS")


def test_the_forms_of_text_are_read(solve, tmp_path):
    forms = re.findall(r"(?m)^- .*: `(.* / .*)`$", PAGES["docs/reference/formats.md"])
    for number, form in enumerate(forms):
        (tmp_path / f"{number}.txt").write_text(re.sub(" ?/ ?", "\n", form))
    solved = solve(*tmp_path.glob("*.txt"))
    assert (len(forms), solved["min_hp"].to_pylist()) == (4, [1] * 7)


@cache
def users_of_marked():
    """Return the names of the tests in this folder that use the fixture `marked`."""
    trees = [ast.parse(path.read_text("utf-8")) for path in Path(__file__).parent.rglob("test_*.py")]
    functions = [node for tree in trees for node in tree.body if isinstance(node, ast.FunctionDef)]
    return {
        function.name
        for function in functions
        if function.name.startswith("test_")
        and any(isinstance(node, ast.Name) and node.id == "marked" for node in ast.walk(function))
    }


@pytest.mark.parametrize("page", MANUAL)
def test_every_block_is_run_by_some_test(page):
    found = blocks(page)
    rendered = markdown.markdown(PAGES[page], extensions=["fenced_code"])
    fences = re.findall(r"```|~~~", PAGES[page])
    assert rendered.count("<pre") == len(fences) / 2 == len(found), "Fence each block with ``` at the margin."
    for place, block in enumerate(found):
        kind, _, name = block.mark.partition(": ")
        if kind == "run by":
            assert name in users_of_marked()
        elif kind == "file":
            assert any(name in later.code for later in found[place + 1 :]), f"No example uses {name}."
        elif block.language == "text":
            assert ROOT / page in GENERATED or block.code.startswith("text    = "), block.code
        else:
            assert not block.mark, block.mark
            assert block.language in ("python", "sh", "console", "sql"), f"Nothing runs this:\n{block.code}"
            assert block.language != "console" or block.code.startswith("$ "), block.code


def test_the_generated_pages_are_current():
    for path, text in GENERATED.items():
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
