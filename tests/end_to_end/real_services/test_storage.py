"""Jobs on a real S3 server, and on a disk that fills up."""

import json
import socket
import subprocess
from urllib.request import urlopen

import pytest
from support import s3
from support.clusters import Processes, free_ports, wait_until
from support.files import assert_solved, parts, random_table, write

import dungeon_batch as db

pytestmark = pytest.mark.real_services


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for_volumes(master_port):
    """A new server stalls uploads for as long as s3fs waits, and then stores what the client has given up on."""
    with urlopen(f"http://127.0.0.1:{master_port}/vol/grow?count=2", timeout=120) as answer:
        assert json.load(answer) == {"count": 2}


def test_a_real_s3_server(process_client, tmp_path):
    identity = {
        "name": "test",
        "credentials": [{"accessKey": s3.KEY, "secretKey": s3.SECRET}],
        "actions": ["Admin"],
    }
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{role}.port{kind}" for role in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = {
        "dir": tmp_path,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "s3.config": tmp_path / "s3.json",
        **ports,
    }
    flags |= {
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 16,
        "volume.max": 50,
        "s3.port.iceberg": 0,
    }
    options = s3.options_for(ports["s3.port"])
    with Processes() as own:
        own.start(
            ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())], cwd=tmp_path
        )
        wait_until(lambda: listening(ports["s3.port"]))
        wait_for_volumes(ports["master.port"])
        s3.exercise(options, process_client)
        with pytest.raises(db.DungeonBatchError, match="credentials") as error:
            db.solve(
                "s3://bucket/in",
                tmp_path / "out",
                skip_unreadable=True,
                storage_options=options | {"secret": "wrong-4711"},
            )
        assert "4711" not in str(error.value)


@pytest.mark.parametrize("command", ["solve", "generate"])
def test_a_disk_that_fills_up(process_client, tmp_path, command):
    (disk := tmp_path / "disk").mkdir()
    path = write(tmp_path / "a.parquet", random_table(10_000), row_group_size=250)

    def run():
        if command == "solve":
            return db.solve(path, disk / "out", partition_size=1, client=process_client)
        return db.generate(
            disk / "out", 10_000, rows=4, cols=4, solve=True, partition_size="8kB", client=process_client
        )

    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128k", "tmpfs", disk], check=True)
    try:
        with pytest.raises(db.DungeonBatchError, match="No space left on device"):
            run()
        finished = len(parts(disk / "out"))
        assert finished
        assert not (disk / "out/_SUCCESS").exists()
        subprocess.run(["mount", "-o", "remount,size=8m", disk], check=True)
        assert run().partitions_reused >= finished
        assert_solved(disk / "out", 10_000)
    finally:
        subprocess.run(["umount", "-l", disk], check=True)
