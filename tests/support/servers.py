"""A web server and an FTP server on loopback, over a local directory."""

import datetime
import re
import ssl
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer


@dataclass
class Manners:
    """How the web server behaves just now."""

    ranges: bool = True
    omitted: tuple[str, ...] = ()  # headers
    failures: list[int] = field(default_factory=list)  # the statuses of the next answers
    token: str | None = None
    encodings: set[str] = field(default_factory=set)  # those that requests have accepted


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_header(self, name, value):
        if name not in self.server.manners.omitted:
            super().send_header(name, value)

    def send_head(self):
        manners = self.server.manners
        manners.encodings.add(self.headers.get("Accept-Encoding"))
        if manners.failures:
            return self.send_error(manners.failures.pop())
        if manners.token != self.headers.get("Authorization"):
            return self.send_error(401)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        path = Path(self.translate_path(self.path))
        if not (wanted and manners.ranges and path.is_file()):
            return super().send_head()
        data = path.read_bytes()[int(wanted[1]) : int(wanted[2]) + 1]
        self.send_response(206)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)
        return None


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """A client hangs up once it has the bytes that it wants."""


@contextmanager
def web_server(directory, certificate=None):
    """Yield the address, and the manners to change."""
    with _Server(("127.0.0.1", 0), partial(_Handler, directory=directory)) as server:
        server.manners = Manners()
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}", server.manners
        finally:
            server.shutdown()


@contextmanager
def ftp_server(directory):
    """Yield the address, and the options that log in."""

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()

    Handler.authorizer.add_user("knight", "test-word-0815", str(directory), perm="elradfmw")
    server, stop = FTPServer(("127.0.0.1", 0), Handler, IOLoop()), threading.Event()

    def serve():
        while not stop.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve, daemon=True)).start()
    try:
        yield f"ftp://127.0.0.1:{server.address[1]}", {"username": "knight", "password": "test-word-0815"}
    finally:
        stop.set()
        thread.join()


def self_signed(path):
    """Write a key and its certificate for 127.0.0.1, and return the certificate's SHA-256."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + datetime.timedelta(1))
    certificate = builder.sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + certificate.public_bytes(pem))
    return certificate.fingerprint(hashes.SHA256())
