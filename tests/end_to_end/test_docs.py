"""The docs' examples run, and the docs miss nothing public."""

import dataclasses
import inspect
import re
import shlex

import pytest
from support.files import ROOT, cli

import dungeon_batch as db
from dungeon_batch import codes, options
from dungeon_batch.api.show import show
from dungeon_batch.cli.main import group
from dungeon_batch.outputs.receipts import Seal, SolveReceipt
from dungeon_batch.solver.labels.catalogue import LABELS

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.S)


def test_the_readmes_commands_run(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", cluster.address)
    lines = [
        shlex.split(line, comments=True) for block in blocks("README.md", "sh") for line in block.splitlines()
    ]
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.M)
    assert {words[1] for words in lines if words[0] == "make"} <= set(targets)
    commands = [words[1:] for words in lines if words[0] == "dungeon-batch"]
    assert {words[0] for words in commands} == set(group.commands)
    for words in commands:
        cli(*words, cwd=tmp_path)


@pytest.mark.parametrize("page", ["README.md", "datasets.md", "python.md", "reports.md"])
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert blocks(page, "python")
    for block in blocks(page, "python"):
        exec(block, {})


def fields(*kinds):
    return [field.name for kind in kinds for field in dataclasses.fields(kind)]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        (
            "commands.md",
            [flag for own in group.commands.values() for p in own.params for flag in p.opts if "--" in flag],
        ),
        ("python.md", [*db.__all__, *fields(db.Summary, db.Verification, db.Status)]),
        ("datasets.md", list(LABELS)),
        ("reports.md", fields(db.Report)),
        ("outputs.md", [*codes.EXPLANATIONS, *SolveReceipt.__struct_fields__, *Seal.__struct_fields__]),
    ],
)
def test_nothing_is_missing(page, names):
    assert [name for name in names if not re.search(f"`{name}[` (]", PAGES[page])] == []


@pytest.mark.parametrize("command", ["generate", "solve", "verify", "report"])
def test_keywords_mirror_the_flags_and_help_gives_their_defaults(command):
    keywords = inspect.signature(getattr(db, command)).parameters
    flags = [flag for flag in group.commands[command].params if flag.name not in ("json", "config")]
    assert set(keywords) == {flag.name for flag in flags} | {"client", "storage_options"}
    for flag in flags:
        default = keywords[flag.name].default
        if default not in (None, "", inspect.Parameter.empty) and default is not False:
            assert f"[default: {default}]" in flag.help


@pytest.mark.parametrize(
    "function", [show, *filter(inspect.isfunction, (getattr(db, n) for n in db.__all__))]
)
def test_signatures_agree_with_the_options_and_docstrings_explain_every_keyword(function):
    records, parameters = options.taken_by(function.__name__), inspect.signature(function).parameters
    assert {name: p.default for name, p in parameters.items()} == {n: r.default for n, r in records.items()}
    for name, parameter in parameters.items():
        assert parameter.annotation is not inspect.Parameter.empty
        assert re.search(rf"^    {name}: \w+.* \w", function.__doc__, re.M)


def test_the_design_names_only_files_that_exist():
    named = re.findall(r"`([\w/]+(?:\.py|\.md|/))`", PAGES["design.md"])
    assert named
    assert [
        name for name in named if not any((top / name).exists() for top in (ROOT, ROOT / "dungeon_batch"))
    ] == []


def test_links_lead_somewhere():
    for name, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
            path = (ROOT if name == "README.md" else ROOT / "docs") / (target or name)
            assert path.exists()
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
