"""One flipped bit anywhere in a Parquet file ends in a refusal that names the file, or in a right output."""

import secrets
import subprocess
import sys

import pytest
from hypothesis import settings


@pytest.mark.slow
@pytest.mark.hypothesis  # it has more cases, and a new seed, under `make fuzz`
def test_a_flipped_bit_is_refused_or_harmless(tmp_path):
    is_fuzzing = not settings.default.derandomize
    seed, cases = (secrets.randbits(32), 20_000) if is_fuzzing else (0, 300)
    command = [sys.executable, "-m", "support.mutations", str(tmp_path), str(seed), str(cases)]
    done = subprocess.run(command, capture_output=True, text=True)
    lines = done.stdout.splitlines()
    assert done.returncode == 0, f"seed {seed}, {lines[-1:]}\n{done.stderr[-3000:]}"
    outcomes = [line.split()[-1] for line in lines]
    assert len(outcomes) == cases
    assert min(outcomes.count("right"), outcomes.count("refused")) > cases / 10
