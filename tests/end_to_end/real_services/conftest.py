import os
import shutil

import pytest


@pytest.fixture(autouse=True)
def _requirements():
    needs = {
        "root": os.geteuid() == 0,
        "iproute2 (apt-get install iproute2)": shutil.which("ip"),
        "SeaweedFS's `weed` on PATH (micromamba create -p .tools -c conda-forge seaweedfs)": shutil.which(
            "weed"
        ),
    }
    if lacking := [what for what, there in needs.items() if not there]:
        pytest.exit(f"make test-cluster needs {' and '.join(lacking)}.", returncode=1)
