"""The kernel cache in a home directory that several hosts share."""

import os
import subprocess
import sys


def test_numba_get_host_cpu_features_tells_apart_cpus_of_one_name(tmp_path):
    script = """
import sys, numpy as np
from llvmlite import binding
features = binding.get_host_cpu_features()
for name in sys.argv[1:]:  # a host whose hypervisor hides a feature
    features[name] = False
binding.get_host_cpu_features = lambda: features
from dungeon_batch.kernels import arrays
arrays.narrow(np.zeros(1, np.int32), np.zeros(1, np.int16))
print(*(name for name in ("aes", "crc", "popcnt") if features.get(name)))
"""

    def run(*hidden):
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", script, *hidden], env=env, text=True)

    run(run().split()[0])
    assert len(list(tmp_path.rglob("*.nbi"))) == 2
