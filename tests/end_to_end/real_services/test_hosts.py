"""A scheduler, two workers and a client, each on a host of its own, and the manual's examples for such hosts."""

import datetime as dt
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support.clusters import Processes, wait_until
from support.faulty import open_gate
from support.files import COMMAND, ROOT, assert_solved, cli, parts, random_table, read, write

pytestmark = pytest.mark.real_services
HOSTS = {name: f"10.0.0.{k}" for k, name in enumerate(["scheduler", "near", "far", "client"], 1)}
ADDRESS = f"tls://{HOSTS['scheduler']}:8786"
TLS = {"DASK_CONFIG": str(ROOT / "configs/dask-tls.yaml"), "DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "15s"}
# Connects with no certificate, and reports whether the scheduler greets it.
STRANGER = f"""
import socket, ssl
context = ssl.create_default_context(cafile="certs/ca.pem")
context.check_hostname, context.verify_flags = False, ssl.VERIFY_DEFAULT
connection = socket.create_connection(("{HOSTS["scheduler"]}", 8786), 20)
try:
    print("greeted" if context.wrap_socket(connection).recv(8) else "turned away")
except (ssl.SSLError, ConnectionError):
    print("turned away")
"""


def space(host):
    return f"dungeon-{os.getpid()}-{host}"


def on(host):
    return ["ip", "netns", "exec", space(host)]


def ip(host, words):
    subprocess.run(["ip", "-n", space(host), *words.split()], check=True)


@pytest.fixture
def network():
    """The hosts share a bridge, in a namespace of its own with no way out."""
    with ExitStack() as stack:
        for host in ("switch", *HOSTS):
            subprocess.run(["ip", "netns", "add", space(host)], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", space(host)])
        ip("switch", "link add bridge0 up type bridge")
        for host, address in HOSTS.items():
            ip("switch", f"link add {host} up master bridge0 type veth peer name eth0 netns {space(host)}")
            for words in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
                ip(host, words)
            ip(host, "route add default dev eth0")  # by which Dask finds the host's own address
        yield


def write_certificates(directory):
    directory.mkdir()
    keys = {role: ec.generate_private_key(ec.SECP256R1()) for role in ("ca", "scheduler", "worker", "client")}
    now, pem = dt.datetime.now(dt.UTC), serialization.Encoding.PEM
    for role, key in keys.items():
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("ca", role))
        days = now - dt.timedelta(1), now + dt.timedelta(1)
        certificate = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), *days
        )
        for extension, critical in [
            (x509.BasicConstraints(role == "ca", None), True),
            (x509.KeyUsage(True, False, False, False, False, role == "ca", False, False, False), True),
            (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(keys["ca"].public_key()), False),
        ]:
            certificate = certificate.add_extension(extension, critical)
        (directory / f"{role}.pem").write_bytes(
            certificate.sign(keys["ca"], hashes.SHA256()).public_bytes(pem)
        )
        (directory / f"{role}.key").write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )


def start_scheduler(own, command, log, **options):
    """Start a scheduler, and return a function that waits until so many workers have ever joined it."""
    with log.open("w") as file:
        own.start(command, stderr=file, **options)
    wait_until(lambda: "Scheduler at" in log.read_text())
    return lambda count: wait_until(lambda: log.read_text().count("Register worker") >= count)


def test_a_worker_is_cut_off_and_strangers_are_turned_away(network, tmp_path):
    write_certificates(tmp_path / "certs")
    path, out = write(tmp_path / "in/a.parquet", random_table(1000), row_group_size=10), tmp_path / "out"
    solve = ["solve", path, "--partition-size", 1, "--scheduler", ADDRESS, "--output"]
    client = {"command": [*on("client"), *COMMAND], "cwd": tmp_path}

    def dask(host, *words, through=()):
        where = ["--host", HOSTS[host], "--protocol", "tls", "--dashboard-address", "127.0.0.1:0"]
        return [*on(host), *through, sys.executable, "-m", "dask", *words, *where, "--no-dashboard"]

    def start_worker(host, name, through=()):
        flags = ["--name", name, "--nthreads", 1, "--no-nanny", "--preload", "support.faulty"]
        own.start(dask(host, "worker", ADDRESS, *flags, through=through), TLS, cwd=tmp_path)

    with Processes() as own:
        log = tmp_path / "scheduler.log"
        wait_for_workers = start_scheduler(own, dask("scheduler", "scheduler"), log, env=TLS, cwd=tmp_path)
        start_worker("far", "far")
        open_gate(out, parts=1)  # so that it is cut off in the middle of a task
        job = own.start([*client["command"], *solve, out], TLS, cwd=tmp_path, stderr=subprocess.PIPE)
        wait_until(lambda: parts(out))
        start_worker("near", "near")
        wait_for_workers(2)
        ip("switch", "link set far down")
        open_gate(out)
        said = job.communicate(timeout=200)[1]
        assert job.returncode == 0, said
        assert_solved(out, 1000)
        cli("verify", out, "--scheduler", ADDRESS, env=os.environ | TLS, **client)

        stranger = cli("-c", STRANGER, command=[*on("client"), sys.executable], cwd=tmp_path)
        assert stranger.stdout == "turned away\n"
        assert "Cannot connect" in cli(*solve, tmp_path / "never", "--wait", 3, status=1, **client).stderr

        # A worker whose host has not mounted the input. `ip netns exec` gives it mounts of its own.
        start_worker("near", "blind", through=["sh", "-c", 'mount -t tmpfs tmpfs in && exec "$@"', "sh"])
        wait_for_workers(3)
        said = cli(*solve, tmp_path / "second", status=1, env=os.environ | TLS, **client).stderr
        assert "Worker blind" in said
        assert f"cannot see {path}" in said


@pytest.fixture
def shared(network, tmp_path, monkeypatch):
    """The working directory of all hosts, with `dungeons` and `configs`. Our programs are on PATH."""
    write(tmp_path / "dungeons/a.parquet", random_table(100), row_group_size=10)
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return tmp_path


def run_on_hosts(code, workers):
    """Run an example that ends in a scheduler's, a worker's and a client's line. Every host runs those before."""
    *common, scheduler, worker, client = code.splitlines()

    def shell(host, line):
        return [*on(host), "sh", "-ec", "\n".join([*common, line])]

    with Processes() as own:
        wait_for_workers = start_scheduler(own, shell("scheduler", scheduler), Path("scheduler.log"))
        own.start(shell("near", worker))
        wait_for_workers(workers)
        cli(command=shell("client", client))


def assert_solved_on(host, out):
    assert_solved(out, 100)
    assert all(f"//{HOSTS[host]}:" in name for name in read(out)["worker"].to_pylist())


def test_the_example_for_several_hosts(marked, shared):
    run_on_hosts(*marked, workers=2)
    assert_solved_on("near", shared / "solved")


def test_the_example_with_tls(marked, shared):
    write_certificates(shared / "certs")
    run_on_hosts(*marked, workers=1)
    assert_solved_on("near", shared / "solved")


def test_the_example_for_slurm(marked, shared, monkeypatch):
    """Slurm's two commands are stand-ins: a job starts at once on another host, and ends with the test."""
    sbatch = f"""
        script=$(cat "$1")  # now, since the file is removed when sbatch returns
        {" ".join(on("near"))} bash -c "$script" >>jobs.log 2>&1 &
        echo "Submitted batch job $!"
    """
    (shared / "bin").mkdir()
    for name, script in {"sbatch": sbatch, "scancel": ""}.items():
        (shared / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (shared / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(shared / "bin"), prepend=os.pathsep)
    with Processes() as own:
        job = own.start([*on("client"), sys.executable, "-c", *marked], stderr=subprocess.PIPE)
        said = job.communicate(timeout=200)[1]
        assert job.returncode == 0, said
    assert_solved(shared / "solved", 100)
    assert all(name.startswith("SLURMCluster-") for name in read(shared / "solved")["worker"].to_pylist())
