"""The shared clusters, and the markers by which the Makefile's targets select tests."""

import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

TESTS = Path(__file__).parent
OWN_TARGETS = {"bounds", "faults", "install", "real_services", "soak"}  # markers with a target of their own

common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=120, **common)
settings.register_profile("fuzz", derandomize=False, max_examples=10_000, **common)
settings.load_profile("quick")

# Subprocesses find this checkout and the test file system, and nothing looks for real credentials or a real cluster.
os.environ["PYTHONPATH"] = os.pathsep.join([str(TESTS), str(TESTS.parent)])
for name in [name for name in os.environ if name.startswith(("AWS_", "DASK_"))]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """Mark tests by the fixtures that they use. Hypothesis itself marks its tests `hypothesis`."""
    for item in items:
        if any(marker.name in OWN_TARGETS for marker in item.iter_markers()):
            continue
        if "cluster" in item.fixturenames:
            item.add_marker("faults")
        elif item.get_closest_marker("hypothesis") or "client" not in item.fixturenames:
            item.add_marker("unit")


def pytest_collection_finish():
    gc.freeze()  # or every full garbage collection would walk all that pandas, Dask and Numba have imported
    if settings.default.derandomize:
        # Hypothesis also draws constants from those of our modules that happen to be imported. That would make
        # a test's examples depend on which tests ran before it. No setting turns this off.
        pytest.MonkeyPatch().setattr(providers, "is_local_module_file", lambda path: False)


@pytest.fixture(scope="session")
def client():
    """A client of two workers, w0 and w1, that are threads of this process.

    It knows only the scheduler's address, so jobs are planned as for a remote cluster.
    """
    from distributed import Client
    from support.clusters import threaded_cluster

    with (
        threaded_cluster(0, preload=["support.faulty"]) as (started, _),
        Client(started.scheduler_address, set_as_default=False) as connected,
    ):
        started.worker_spec |= dict.fromkeys(["w0", "w1"], started.new_spec)
        started.scale(2)
        connected.wait_for_workers(2)
        yield connected


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A scheduler and two worker processes. A test that uses them is run by `make test-faults`."""
    from support.clusters import ProcessCluster

    with ProcessCluster(tmp_path_factory.mktemp("cluster"), workers=2) as started:
        yield started


@pytest.fixture(scope="session")
def process_client(cluster):
    """A client of the worker processes of `cluster`."""
    with cluster.client() as connected:
        yield connected


@pytest.fixture
def solve(client, tmp_path):
    """Solve tables or paths into tmp_path/out on the shared cluster, and return the output as a table."""
    from support.files import read, write

    import dungeon_batch as db

    def run(*inputs, **options):
        paths = [
            each if isinstance(each, Path | str) else write(tmp_path / f"in/{k}.parquet", each)
            for k, each in enumerate(inputs)
        ]
        run.summary = db.solve(paths, tmp_path / "out", client=client, **options)
        return read(tmp_path / "out")

    return run
