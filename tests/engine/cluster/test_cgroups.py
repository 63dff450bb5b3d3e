"""The limits that size the local cluster, from directories laid out as Linux lays out /proc and /sys/fs/cgroup."""

import pytest

from dungeon_batch.engine.cluster.local_cluster import cgroup_cores, cgroup_memory

CORES, GB = 64, 2**30
HOST = (CORES, 512 * GB)
V2 = "30 25 0:26 / {}/sys rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """31 25 0:27 {root} {{0}}/sys/cpu,cpuacct rw shared:5 - cgroup cgroup rw,cpu,cpuacct
32 25 0:28 {root} {{0}}/sys/cpuset rw - cgroup cgroup rw,cpuset
33 25 0:29 {root} {{0}}/sys/memory rw - cgroup cgroup rw,memory
34 25 0:30 / {{0}}/sys/unified rw - cgroup2 cgroup2 rw"""

LAYOUTS = {
    "Slurm, version 2": (
        V2,
        "0::/slurm/job_7/step_0/task_0",
        {
            "slurm/job_7/memory.max": 4 * GB,
            "slurm/job_7/cpu.max": "250000 100000",
            "slurm/job_7/step_0/memory.max": 8 * GB,
            "slurm/job_7/step_0/task_0/memory.max": "max",
            "slurm/job_7/step_0/task_0/cpu.max": "max 100000",
            "slurm/job_8/memory.max": GB,
        },
        (3, 4 * GB),
    ),
    "a systemd unit": (
        V2,
        "0::/system.slice/a:b.service",
        {
            "system.slice/cpu.max": "800000 100000",
            "system.slice/a:b.service/cpu.max": "20000 100000",
            "system.slice/a:b.service/memory.high": 2 * GB,
            "system.slice/a:b.service/memory.max": 3 * GB,
            "system.slice/a:b.service/memory.low": GB,
        },
        (1, 2 * GB),
    ),
    "Slurm, version 1": (
        V1.format(root="/"),
        "5:cpuset:/other\n4:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/batch/job\n0::/",
        {
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/slurm/job_7/memory.limit_in_bytes": 4 * GB,
            "cpu,cpuacct/batch/cpu.cfs_quota_us": 100000,
            "cpu,cpuacct/batch/cpu.cfs_period_us": 50000,
            "cpu,cpuacct/batch/job/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/batch/job/cpu.cfs_period_us": 100000,
            "cpu,cpuacct/other/cpu.cfs_quota_us": 1000,
            "cpu,cpuacct/other/cpu.cfs_period_us": 100000,
        },
        (2, 4 * GB),
    ),
    "a container that mounts its own branch": (
        V1.format(root="/docker/abc"),
        "4:memory:/docker/abc/inner\n3:cpu,cpuacct:/docker/abc",
        {
            "memory/inner/memory.limit_in_bytes": GB,
            "cpu,cpuacct/cpu.cfs_quota_us": 400000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
        (4, GB),
    ),
    "limits above the host's": (V2, "0::/", {"cpu.max": "9900000 100000", "memory.max": 999 * GB}, HOST),
    "a process outside the mounted branch": (V2, "0::/../other", {"memory.max": GB}, HOST),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_of_the_cgroup_and_its_ancestors_counts(layout, tmp_path):
    mounts, memberships, files, expected = LAYOUTS[layout]
    for name, value in files.items():
        (path := tmp_path / "a b/sys" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")
    mounts = mounts.format(rf"{tmp_path}/a\040b")
    (tmp_path / "mountinfo").write_text(f"25 1 8:1 / / rw - ext4 /dev/sda1 rw\n{mounts}\n")
    (tmp_path / "cgroup").write_text(f"{memberships}\n")
    assert (cgroup_cores(HOST[0], tmp_path), cgroup_memory(HOST[1], tmp_path)) == expected


def test_a_system_with_no_cgroups_has_no_limits(tmp_path):
    assert (cgroup_cores(HOST[0], tmp_path), cgroup_memory(HOST[1], tmp_path)) == HOST
