import json
import os
import re
import sys

import pytest
from click.testing import CliRunner
from support.files import GRIDS, ROOT, cli, parts, random_table, read, write

import dungeon_batch as db
from dungeon_batch import api
from dungeon_batch.cli.config import Config, merged
from dungeon_batch.cli.main import group
from dungeon_batch.errors import flag_of


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run a command in this process, in tmp_path, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        done = CliRunner().invoke(group, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.stderr
        return done

    return run


def test_help_and_version_import_nothing_heavy():
    traced = [sys.executable, "-X", "importtime", "-m", "dungeon_batch"]
    done = cli("solve", "--help", command=traced)
    assert "Example:" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numba", "dask", "distributed", "pyarrow", "numpy"}
    assert cli("--version").stdout == f"dungeon-batch {db.__version__}\n"


def test_the_package_and_its_functions_import_nothing_heavy():
    script = (
        "import sys, dungeon_batch as db; [getattr(db, name) for name in db.__all__]; print(*sys.modules)"
    )
    imported = set(cli("-c", script, command=[sys.executable]).stdout.split())
    assert "dungeon_batch.api" in imported
    assert not imported & {"numba", "dask", "distributed", "pyarrow", "numpy"}


def test_a_plain_parquet_job_does_without_pyarrow_compute(tmp_path):
    path = write(tmp_path / "a.parquet", {"dungeon": [[[-1, 2]], [[3], [-4]]]})
    traced = [sys.executable, "-X", "importtime", "-m", "dungeon_batch"]
    done = cli("solve", path, "--output", tmp_path / "out", "--threads", 1, command=traced)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert imported & {"pyarrow.parquet", "pyarrow.compute"} == {"pyarrow.parquet"}


def test_rejects_give_status_3_and_one_json_object(cluster, tmp_path):
    path = write(tmp_path / "a\x1b[2J.parquet", {"dungeon": ["[[-1]]", "[[1,2],[3]]"]})
    arguments = ["solve", path.name, "--output", "out"]
    where = {"cwd": tmp_path, "env": os.environ | {"DASK_SCHEDULER_ADDRESS": cluster.address}}
    done = cli(*arguments, "--json", "--quiet", status=3, **where)
    summary = json.loads(done.stdout)
    assert [summary[key] for key in ("rows", "rejected", "cells", "partitions", "partitions_reused")] == [
        2,
        1,
        1,
        1,
        0,
    ]
    assert (done.stderr, read(tmp_path / "out")["worker"][0].as_py()[0]) == ("", "w")
    said = cli(*arguments, status=3, **where).stdout
    assert "a\\x1b[2J.parquet, row 1: ragged" in said
    assert "rows differ in length" in said
    parts(tmp_path / "out")[0].unlink()
    assert "is missing" in json.loads(cli("verify", "out", "--json", status=1, **where).stdout)["problems"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solve", "x"], "needs --output"),
        (["solve", "--ouput", "x"], "--output"),
        (["generate", "--output", "x", "--count", "1e6"], "--count takes a whole number"),
        (["verify", "x", "--sample", "1", "--all"], "--sample and --all exclude each other"),
        (["solve", "", "--output", "x"], "INPUT takes a path"),
        (["verify", "--config", "none.toml"], "Cannot read the config"),
    ],
)
def test_wrong_usage(command, arguments, message):
    assert message in command(*arguments, status=2).stderr


def test_a_command_names_the_flag_and_python_the_keyword_also_from_a_worker(
    command, cluster, client, tmp_path
):
    path = write(tmp_path / "--on-error.parquet", {"dungeon": ["?"]})
    arguments = ["solve", path, "--output", tmp_path / "out", "--scheduler", cluster.address]
    assert "leave out --on-error fail to" in command(*arguments, "--on-error", "fail", status=1).stderr
    with pytest.raises(db.DungeonBatchError, match=r'/--on-error.parquet.*leave out `on_error="fail"` to'):
        db.solve(path, tmp_path / "out", on_error="fail", client=client)
    assert "--with takes one of" in command(*arguments, "--with", "x", status=2).stderr
    with pytest.raises(db.DungeonBatchError, match=r"^`extras` takes one of"):
        db.solve(path, tmp_path / "out", extras="x")


def test_messages_name_real_options_and_never_spell_a_flag_by_hand():
    names = {option.name for taken in api.OPTIONS.values() for option in taken}
    flags = "|".join(map(flag_of, names))
    for path in (ROOT / "dungeon_batch").rglob("*.py"):
        source = re.sub("`dask [^`]*`", "", path.read_text())
        assert set(re.findall(r"""\boption\(['"](\w+)""", source)) <= {*names, "json"}
        if path.parent.name != "cli" and path.name != "errors.py":
            assert re.findall(rf"({flags})\b", source) == [], path


def test_a_repeated_list_flag_adds_up(command, tmp_path):
    generate = ["generate", "--count", "40", "--quiet", "--threads", 1]
    command(*generate, "--output", "size", "--size", 4, "--size", 8)
    assert set(read(tmp_path / "size")["rows"].to_pylist()) == {4, 8}
    command(*generate, "--output", "rows", "--rows", 2, "--rows", 3, "--cells", "-9:1", "--cells", "-4:2")
    assert set(read(tmp_path / "rows")["rows"].to_pylist()) == {2, 3}
    assert set(read(tmp_path / "rows")["cell_low"].to_pylist()) == {-9, -4}


def test_flags_win_over_configs(command, tmp_path):
    (tmp_path / "a.toml").write_text(
        '[generate]\noutput = "out"\ncount = 5\njson = true\n[cluster]\nscheduler = "x"\n'
    )
    (tmp_path / "b.toml").write_text("[generate]\ncount = 6\ndry_run = true\n")
    configs = ["--config", "a.toml", "--config", "b.toml"]
    done = command("generate", *configs, "--count", 7, "--threads", 1, "--cells", "-3:3")
    assert json.loads(done.stdout)["rows"] == 7
    assert not (tmp_path / "out").exists()
    assert merged({"keep": "a", "workers": 2}, {"drop": "b", "threads": 1}) == {
        "drop": "b",
        "workers": 2,
        "threads": 1,
    }


def test_configs_as_windows_saves_them(tmp_path):
    (path := tmp_path / "c.toml").write_bytes('[solve]\r\nprefix = "é"\r\n'.encode("utf-8-sig"))
    assert Config([path]).keywords("solve")["prefix"] == "é"
    path.write_text("[solve]", "utf-16")
    with pytest.raises(db.UsageError, match="not UTF-8"):
        Config([path])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[solve]\nouput = 'x'", "Did you mean output"),
        ("[solve]\nwith = 'route'", "Did you mean extras"),
        ("[solve]\nworkers = 2", r"belongs in \[cluster\]"),
        ("[slove]", "Did you mean solve"),
        ("count = 3", "must stand in a table"),
        ("[solve]\noverwrite = 'no'", "true or false"),
        ("[generate]\ncells = -15:5", "not valid TOML"),
    ],
)
def test_bad_configs(tmp_path, text, message):
    (path := tmp_path / "c.toml").write_text(text)
    with pytest.raises(db.DungeonBatchError, match=message):
        Config([path])


def test_show_takes_a_grid_that_begins_with_a_minus(command):
    assert json.loads(command("show", "-2,-3;-5,10", "--json").stdout)["health"] == [4, 1, 11]


@pytest.mark.faults
def test_a_script_without_a_main_guard_inside_an_event_loop(tmp_path):
    (tmp_path / "script.py").write_text(
        "import asyncio, dungeon_batch as db\n"
        "async def main(): print(db.generate('out', 10, workers=1, quiet=True).rows)\n"
        "asyncio.run(main())\n"
    )
    done = cli("script.py", command=[sys.executable], cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("10\n", "")


def job(name, cluster, directory, config, more="", **options):
    (directory / "more.toml").write_text(f'[cluster]\nscheduler = "{cluster.address}"\n{more}')
    command = [sys.executable, ROOT / "jobs" / name]
    return cli(ROOT / "configs" / config, "more.toml", command=command, cwd=directory, **options)


def test_the_demo_pipeline(cluster, tmp_path):
    said = job("pipeline.py", cluster, tmp_path, "demo.toml", "[generate]\ncount = 500").stdout
    assert all(
        word in said for word in ("Generated 500", "Solved 500", "Verified", "median", "data/demo/solved.")
    )
    assert "<figure>" in (tmp_path / "data/demo/report.html").read_text()


def test_the_nightly_job_judges_the_new_rows_on_their_own(cluster, tmp_path):
    write(
        tmp_path / "data/incoming/a.parquet", {"dungeon": [*random_table(999)["dungeon"].to_pylist(), None]}
    )
    assert "Verified" in job("solve_new.py", cluster, tmp_path, "nightly.toml").stdout
    write(tmp_path / "data/incoming/b.parquet", {"dungeon": [*GRIDS, None]})
    bad_night = job("solve_new.py", cluster, tmp_path, "nightly.toml", status=1)
    assert "1 of the 5 new rows" in bad_night.stderr
    write(tmp_path / "data/incoming/c.parquet", random_table(3000).select(["dungeon"]))
    proved = job("solve_new.py", cluster, tmp_path, "nightly.toml").stdout
    assert 3000 < int(re.search(r"of which ([\d,]+) proved", proved)[1].replace(",", "")) < 4005


def test_a_threshold_decides_whether_rejects_fail_the_command(command, tmp_path):
    path = write(tmp_path / "a.parquet", {"dungeon": [*GRIDS, None]})
    (tmp_path / "job.toml").write_text("[solve_new]\nmax_reject_share = 0.2")
    solve = ["solve", path, "--output", "out", "--threads", 1]
    command(*solve, status=3)
    command(*solve, "--config", "job.toml")
    said = json.loads(command(*solve, "--max-reject-share", 0.1, "--json", status=1).stdout)
    assert (said["rejected"], "1 of the 5 rows in the output" in said["error"]) == (1, True)


@pytest.mark.parametrize("script", ["pipeline.py", "solve_new.py"])
def test_the_scripts_use_only_the_public_api(script):
    source = (ROOT / "jobs" / script).read_text()
    assert re.findall(r"^(?:import|from) .*", source, re.M) == ["import dungeon_batch as db"]
    assert set(re.findall(r"\bdb\.(\w+)", source)) <= set(db.__all__)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.name)
def test_every_config_loads_and_every_recipe_runs(path, client, tmp_path):
    config = Config([path])
    assert config.tables
    if "generate" in config.tables:
        assert (
            db.generate(**config.keywords("generate") | {"output": tmp_path, "count": 20}, client=client).rows
            == 20
        )
