"""The kernel cache after edits, and in a home directory that several hosts share."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

import dungeon_batch
from dungeon_batch.engine.jit import compiling

PACKAGE = Path(dungeon_batch.__file__).parent


@pytest.fixture
def copy(tmp_path):
    """A copy of the package, with an empty subpackage `trial`. A script that runs in `tmp_path` imports it."""
    copied = shutil.copytree(PACKAGE, tmp_path / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    (copied / "trial").mkdir()
    (copied / "trial/__init__.py").touch()
    return copied


def printed(script, copy):
    env = os.environ | {"NUMBA_CACHE_DIR": str(copy.parent / "cache")}
    return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=copy.parent, env=env, text=True)


@pytest.mark.slow
def test_an_edit_recompiles_the_kernels_that_can_see_it_and_no_others(copy):
    (copy / "trial/constant.py").write_text("STEP = 1")
    (copy / "trial/callee.py").write_text("""
from dungeon_batch.engine.jit.compiling import helper
from dungeon_batch.trial import constant
@helper
def stepped(n): return n + constant.STEP
""")
    (copy / "trial/caller.py").write_text("""
from dungeon_batch.engine.jit.compiling import kernel
from dungeon_batch.trial.callee import stepped
@kernel
def doubled(n): return 2 * stepped(n)
""")

    def result(before_the_call=""):
        script = f"""
from numba.core import event
from dungeon_batch.trial.caller import doubled
{before_the_call}
with event.install_recorder("numba:compile") as recorder:
    print(doubled(10), "compiled" if recorder.buffer else "loaded")
"""
        return printed(script, copy).strip()

    assert result("open('dungeon_batch/trial/constant.py', 'w').write('STEP = 2')") == "22 compiled"
    assert result() == "24 compiled"
    with (copy / "solver/dp.py").open("a") as unrelated:
        unrelated.write("EDITED = True")
    assert result() == "24 loaded"
    (copy / "trial/callee.py").write_text((copy / "trial/callee.py").read_text().replace("+", "-"))
    assert result() == "16 compiled"


def test_every_form_of_import_is_followed(copy):
    for name in "abcdef":
        (copy / f"trial/{name}.py").write_text("X = 1")
    (copy / "trial/forms.py").write_text('''
import os, dungeon_batch.trial.a as a
from dungeon_batch.trial import (  # a bracket (or two)
    b,
    c as other,
)
from . import d
def between(): pass
try:
    from ..trial.e import X
except ImportError:
    from .f import *
"""
class of lines that only look like code
"""
''')
    script = """
from pathlib import Path
from dungeon_batch.engine.jit.compiling import closure
print(*sorted(path.stem for path in closure(Path("dungeon_batch/trial/forms.py").absolute())))
"""
    assert printed(script, copy).split() == [*"abcdef", "forms"]


def test_the_sources_of_each_kernel_are_those_that_the_import_linter_finds():
    graph = grimp.build_graph(PACKAGE.name, cache_dir=None)
    with_kernels = [path for path in PACKAGE.rglob("*.py") if "\n@kernel\n" in path.read_text()]
    assert with_kernels

    def name(path):
        return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")

    for path in with_kernels:
        assert set(map(name, compiling.closure(path))) == {
            name(path),
            *graph.find_upstream_modules(name(path)),
        }


@pytest.mark.slow
def test_numba_get_host_cpu_features_tells_apart_cpus_of_one_name(tmp_path):
    script = """
import sys, numpy as np
from llvmlite import binding
features = binding.get_host_cpu_features()
for name in sys.argv[1:]:  # a host whose hypervisor hides a feature
    features[name] = False
binding.get_host_cpu_features = lambda: features
from dungeon_batch.engine import buffers
buffers.narrow(np.zeros(1, np.int32), np.zeros(1, np.int16))
print(*(name for name in ("aes", "crc", "popcnt") if features.get(name)))
"""

    def run(*hidden):
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", script, *hidden], env=env, text=True)

    run(run().split()[0])
    assert len(list(tmp_path.rglob("*.nbi"))) == 2


@pytest.mark.slow
def test_a_truncated_cache_file_is_ignored(copy):
    script = """
import numpy as np
from dungeon_batch.engine import buffers
buffers.narrow(np.full(1, 4, np.int32), cells := np.zeros(1, np.int16))
print(*cells)
"""
    assert printed(script, copy) == "4\n"
    files = list((copy.parent / "cache").rglob("*.nbc"))
    assert files
    for path in files:
        path.write_bytes(path.read_bytes()[:100])
    assert printed(script, copy) == "4\n"
