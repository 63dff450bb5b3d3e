"""Each keyword of each public function is a declared option, and goes through that option's check."""

import inspect
import re

import pytest

import dungeon_batch as db
from dungeon_batch import api, checks, options

ARGUMENTS = {"output": "out", "count": 1, "inputs": "in", "path": "in"}
ARGUMENTS |= dict.fromkeys(["target", "grid", "frame", "stack"], "[[1]]")
# A valid value for each option that excludes another.
VALUES = {"keep": "", "drop": "a", "sample": 0, "all": True, "row": 0, "id": 0, "generator": "caves:draw"}
VALUES |= dict.fromkeys(["size", "rows", "cols", "cells", "traps", "potions", "min_hp", "target_hp"], 1)


@pytest.fixture(autouse=True)
def in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def call(function, **keywords):
    required = [option.name for option, default in api.OPTIONS[function].items() if default is api.REQUIRED]
    return getattr(db, function)(**{name: ARGUMENTS[name] for name in required} | keywords)


def test_every_public_function_is_recorded():
    assert set(api.OPTIONS) == {name for name in db.__all__ if inspect.isfunction(getattr(db, name))}


@pytest.mark.parametrize("function", api.OPTIONS)
def test_each_keyword_has_its_options_name_and_help_and_a_plain_type(function):
    public = getattr(db, function)
    parameters = inspect.signature(public).parameters
    assert list(parameters) == [option.name for option in api.OPTIONS[function]]
    assert "Annotated" not in str(inspect.signature(public))
    for option in api.OPTIONS[function]:
        assert f"{option.name}: {option.help}" in " ".join(public.__doc__.split())


@pytest.mark.parametrize("function", sorted(set(api.OPTIONS) - {"solve_array"}))
def test_each_keyword_is_checked(function):
    names = [option.name for option in api.OPTIONS[function] if option.check is not checks.unchecked]
    assert names
    for name in names:
        with pytest.raises(db.UsageError, match=f"^`{name}` takes"):
            call(function, **{name: object()})


def test_an_option_has_the_same_default_in_every_function():
    defaults = {}
    for taken in api.OPTIONS.values():
        for option, default in taken.items():
            assert defaults.setdefault(option, default) == default, option.name


@pytest.mark.parametrize(("one", "other"), options.EXCLUSIVE, ids=lambda option: option.name)
def test_options_that_exclude_each_other_are_refused(one, other):
    functions = [function for function, taken in api.OPTIONS.items() if one in taken and other in taken]
    assert functions
    for function in functions:
        with pytest.raises(db.UsageError, match=re.escape(f"`{one.name}` and `{other.name}` exclude")):
            call(function, **{one.name: VALUES[one.name], other.name: VALUES[other.name]})


@pytest.mark.parametrize("value", ["false", "", 0, 1, None])
def test_a_switch_in_python_takes_only_a_boolean(tmp_path, value):
    with pytest.raises(db.UsageError, match="`overwrite` takes True or False"):
        db.generate(tmp_path / "out", 1, overwrite=value)


def test_a_size_is_read_as_people_type_it():
    sizes = ["64MB", " 64 mb", "64MiB", "1.5g", "512", 512]
    assert list(map(options.PARTITION_SIZE, sizes)) == [64e6, 64e6, 2**26, 1.5e9, 512, 512]


@pytest.mark.parametrize("value", ["", "MB", "0", "-1", "1 2MB", "1,5MB", "1.2.3MB", "5 rows", True])
def test_what_is_no_size_is_refused(value):
    with pytest.raises(db.UsageError, match="takes a size such as 64MB"):
        options.PARTITION_SIZE(value)
