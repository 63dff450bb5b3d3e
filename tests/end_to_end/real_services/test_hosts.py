"""A scheduler, two workers and a client, each on a host of its own, under mutual TLS."""

import datetime as dt
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support.clusters import Processes, wait_until
from support.files import COMMAND, ROOT, assert_solved, cli, parts, random_table, read, write

pytestmark = pytest.mark.real_services
HOSTS = {name: f"10.77.0.{k}" for k, name in enumerate(["scheduler", "near", "far", "client"], 1)}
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


def test_a_worker_is_cut_off_and_strangers_are_turned_away(network, tmp_path):
    write_certificates(tmp_path / "certs")
    path, out = write(tmp_path / "in/a.parquet", random_table(15_000), row_group_size=10), tmp_path / "out"
    solve = ["solve", path, "--partition-size", 1, "--scheduler", ADDRESS, "--output"]
    client = {"command": [*on("client"), *COMMAND], "cwd": tmp_path}
    with Processes() as own:

        def dask(host, *words, through=()):
            where = [
                "--host",
                HOSTS[host],
                "--protocol",
                "tls",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ]
            return own.start(
                [*on(host), *through, sys.executable, "-m", "dask", *words, *where], TLS, cwd=tmp_path
            )

        dask("scheduler", "scheduler")
        for host in ("near", "far"):
            dask(host, "worker", ADDRESS, "--name", host, "--nthreads", 1, "--no-nanny")
        job = own.start([*client["command"], *solve, out], TLS, cwd=tmp_path, stderr=subprocess.PIPE)
        wait_until(lambda: any(read(part)["worker"][0].as_py() == "far" for part in parts(out)[-3:]))
        ip("switch", "link set far down")
        assert not (out / "_SUCCESS").exists()
        said = job.communicate(timeout=200)[1]
        assert job.returncode == 0, said
        assert_solved(out, 15_000)
        cli("verify", out, "--scheduler", ADDRESS, env=os.environ | TLS, **client)

        assert (
            cli("-c", STRANGER, command=[*on("client"), sys.executable], cwd=tmp_path).stdout
            == "turned away\n"
        )
        assert "Cannot connect" in cli(*solve, tmp_path / "never", "--wait", 3, status=1, **client).stderr

        # A worker whose host has not mounted the input. `ip netns exec` gives it mounts of its own.
        dask(
            "near",
            "worker",
            ADDRESS,
            "--name",
            "blind",
            "--no-nanny",
            through=["sh", "-c", 'mount -t tmpfs tmpfs in && exec "$@"', "sh"],
        )
        said = cli(*solve, tmp_path / "second", status=1, env=os.environ | TLS, **client).stderr
        assert "Worker blind" in said
        assert f"cannot see {path}" in said
