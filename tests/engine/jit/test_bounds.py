import os
import subprocess
import sys

import pytest
from support.files import ROOT

pytestmark = pytest.mark.bounds

CHECKED = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0"}  # unoptimised, it compiles much sooner
OVERRUN = """
import numpy as np
from dungeon_batch.kernels import dp
cells = np.zeros(63, np.int16)
cells.flags.writeable = False
dp.solve(cells, np.arange(8) * 8, np.full(8, 1), np.full(8, 8))
"""

KERNEL_TESTS = [
    "tests/engine/parquet/test_encoding.py",
    "tests/engine/parquet/test_pages.py",
    "tests/generation/test_random.py",
    "tests/generation/test_targets.py",
    "tests/grids",
    "tests/inputs/formats/test_json_fields.py",
    "tests/inputs/formats/test_json_lines.py",
    "tests/solver",
    "tests/verification/test_certificate.py",
]


def test_the_kernel_tests_pass_with_bounds_checking():
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *KERNEL_TESTS]
    done = subprocess.run(command, cwd=ROOT, env=CHECKED, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]


def test_bounds_checking_covers_the_vector_loads():
    done = subprocess.run([sys.executable, "-c", OVERRUN], env=CHECKED, capture_output=True, text=True)
    assert "IndexError" in done.stderr
