"""A mock S3 server, and a series of jobs that must work on any S3 server."""

import io
from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest
import s3fs
from moto.core.base_backend import BackendDict
from moto.server import ThreadedMotoServer

import dungeon_batch as db
from dungeon_batch.verification.reference import plain_dp
from support.files import random_table

KEY, SECRET = "test-key-4711", "test-secret-0815"


def options_for(port):
    return {"key": KEY, "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{port}"}


@contextmanager
def moto_server():
    """Start the server on loopback, and yield the storage options that reach it."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield options_for(server.get_host_and_port()[1])
    finally:
        server.stop()
        BackendDict.reset()  # moto keeps buckets for the whole process, so the next server would have them


def exercise(options, client):
    """Solve, resume, read, verify, generate and report in a new bucket."""
    system, where = (
        s3fs.S3FileSystem(use_listings_cache=False, **options),
        {"storage_options": options, "client": client},
    )
    system.mkdir("bucket")

    def put(name, table):
        pq.write_table(table, stream := io.BytesIO(), row_group_size=10)
        system.pipe_file(f"bucket/in/{name}", stream.getvalue())

    put("tier=01/a [1].parquet", random_table(20))
    assert db.solve("s3://bucket/in", "s3://bucket/out", partition_size=1, **where).partitions == 2
    put("tier=02/b.parquet", random_table(9, first=20))
    db.solve("s3://bucket/in/*/*.parquet", "s3://bucket/out/", **where)
    put("tier=02/b.parquet", random_table(5, first=20))
    system.pipe_file(f"bucket/out/.draft-{'0' * 32}", b"half")
    assert db.solve("s3://bucket/in", "s3://bucket/out", **where).partitions_reused == 2
    frame = db.read("s3://bucket/out", storage_options=options).compute(scheduler="sync")
    assert (frame["id"].tolist(), set(frame["tier"])) == (list(range(25)), {"01", "02"})
    assert frame["min_hp"].tolist() == list(map(plain_dp.min_hp, frame["dungeon"]))
    assert db.verify("s3://bucket/out", **where).rows_checked == 25
    stored = system.cat(system.find("bucket/out"))
    assert len(stored) == 5, list(stored)
    assert not any(word.encode() in data for data in stored.values() for word in (KEY, SECRET))

    db.generate("s3://bucket/made", 50, solve=True, **where)
    assert db.report("s3://bucket/made", **where).solved == 50
    with pytest.raises(db.DungeonBatchError, match="does not exist"):
        db.solve("s3://bucket/nothing", "s3://bucket/out2", **where)
