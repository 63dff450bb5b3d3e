"""faulty://, the local file system with faults that a test scripts by leaving a file beside an input.

Beside `x.parquet`, `.x.parquet.KIND` makes a worker's reads of it go wrong:
`flaky` fails as many times as the file has bytes, `broken` always fails, `deadly` ends the process, and
`held` waits, with a note in `.x.parquet.waiting`, until the file is removed.
`forbidden` denies the reads of the client too.

Beside a local output `out`, `.out.gate` holds a number: workers publish no more parts while `out` has that many.
"""

import errno
import os
import sys
import threading
import time
from pathlib import Path

import fsspec
from distributed import get_worker
from fsspec.implementations.local import LocalFileSystem


def fault(path, kind):
    """Return the path of the file that scripts this kind of fault."""
    return Path(path).with_name(f".{Path(path).name}.{kind}")


class Faulty(LocalFileSystem):
    protocol = "faulty"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("faulty://"))

    def cat_file(self, path, start=None, end=None, **_):
        if fault(path, "forbidden").exists():
            raise PermissionError(errno.EACCES, "Permission denied")
        try:
            worker = get_worker()
        except ValueError:
            return super().cat_file(path, start, end)
        if fault(path, "held").exists():
            fault(path, "waiting").write_text(str(worker.name))
            while fault(path, "held").exists():
                time.sleep(0.02)
        if fault(path, "deadly").exists():
            os._exit(1)
        if (flaky := fault(path, "flaky")).exists() and flaky.stat().st_size:
            os.truncate(flaky, flaky.stat().st_size - 1)
            raise OSError(errno.ECONNRESET, "Connection reset by peer")
        if fault(path, "broken").exists():
            raise OSError(errno.EIO, "Input/output error")
        return super().cat_file(path, start, end)


fsspec.register_implementation("faulty", Faulty, clobber=True)


def open_gate(out, parts=10**9):
    """Let workers publish up to this many parts. The file is replaced whole, since one may be reading it."""
    fault(out, "next").write_text(str(parts))
    fault(out, "next").replace(fault(out, "gate"))


_gate_lock, _admitted = threading.Lock(), set()


def _admit(draft, out):
    """Return whether a draft may be published. One that this process has admitted, but not yet renamed, counts."""
    gate = fault(out, "gate")
    if not gate.exists():
        return True
    with _gate_lock:
        coming = sum(each.exists() for each in _admitted - {draft} if each.parent == draft.parent)
        if coming + len(list(out.glob("part-*"))) >= int(gate.read_text()):
            return False
        _admitted.add(draft)
        return True


def wait_at_gate(event, arguments):
    if event == "os.rename" and (part := Path(os.fsdecode(arguments[1]))).name.startswith("part-"):
        while not _admit(Path(os.fsdecode(arguments[0])), part.parent):
            time.sleep(0.02)


def dask_setup(worker):
    sys.addaudithook(wait_at_gate)
