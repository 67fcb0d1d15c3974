"""An HTTP proxy in front of the tests' S3 server, which misbehaves, or behaves as another store, on request."""

import http.client
import re
import socket
import ssl
import struct
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from werkzeug.serving import make_ssl_devcert

FAULTS = ("503", "reset", "stall", "cut body", "lost answer")
QUIRKS = ("no trailers", "no path style", "no conditions", "ignored conditions", "bare 412")
HOST = "store.localhost"


class Proxy(ThreadingHTTPServer):
    """`choose(method, path)` names a request's fault, if any: one of FAULTS, or "403".

    `quirks` are those of QUIRKS that the store has. Without "no path style" it goes by paths alone, as MinIO does.
    """

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port, self.stall_seconds, self.given = upstream_port, 1, Counter()
        self.bytes_sent = 0
        self.quirks, self.path_style_refusal = set(), "SecondLevelDomainForbidden"
        self.choose = lambda method, path: None
        self.env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}"}

    def handle_error(self, request, client_address):
        """Clients get killed in the middle of requests."""

    def use_tls(self, folder):
        """And a host name, which `loopback_names` resolves."""
        certificate, key = make_ssl_devcert(str(folder / "store"), host=HOST)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.env = {"AWS_ENDPOINT_URL": f"https://{HOST}:{self.server_port}", "AWS_CA_BUNDLE": certificate}


def loopback_names(host, port, *arguments, _resolve=socket.getaddrinfo, **options):
    """Stands in for `socket.getaddrinfo`, since not every system knows `*.localhost`. No name leaves the machine."""
    if host != "127.0.0.1" and not host.endswith(HOST):
        raise socket.gaierror(socket.EAI_NONAME, host)
    return _resolve("127.0.0.1", port, *arguments, **options)


@contextmanager
def proxying(upstream_port, tls_folder=None):
    with Proxy(upstream_port) as proxy:
        if tls_folder:
            proxy.use_tls(tls_folder)
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        yield proxy
        proxy.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        if len(body) < size:  # as S3 does, it drops an upload whose sender died
            return self._reset()
        fault = self.server.choose(self.command, self.path)
        self.server.given[fault] += 1
        if fault in ("403", "503"):
            return self._refuse(int(fault), "AccessDenied" if fault == "403" else "SlowDown")
        if refusal := self._quirky_refusal():
            return self._refuse(*refusal)
        if fault == "stall":
            time.sleep(self.server.stall_seconds)
        if fault in ("stall", "reset"):
            return self._reset()

        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        upstream.request(self.command, self._upstream_path(), body, self._upstream_headers())
        answer = upstream.getresponse()
        content = answer.read()
        upstream.close()
        if answer.status == 412 and "bare 412" in self.server.quirks:
            return self._refuse(412, "PreconditionFailed")
        if fault == "lost answer":
            return self._reset()
        self.close_connection = True
        return self._answer(answer.status, answer.getheaders(), content[: len(content) // 2] if fault else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _bucket_in_host(self):
        match = re.match(rf"(.+)\.{HOST}", self.headers["Host"])
        return match and match[1]

    def _quirky_refusal(self):
        quirks = self.server.quirks
        if "no path style" in quirks and not self._bucket_in_host():
            return 403, self.server.path_style_refusal
        if "no trailers" in quirks and "X-Amz-Trailer" in self.headers:
            return 400, "NotImplemented"
        if "no conditions" in quirks and "If-None-Match" in self.headers:
            return 501, "NotImplemented"
        return None

    def _upstream_path(self):
        return f"/{self._bucket_in_host()}{self.path}" if "no path style" in self.server.quirks else self.path

    def _upstream_headers(self):
        dropped = ["Expect", "Host", *["If-None-Match"] * ("ignored conditions" in self.server.quirks)]
        return {name: value for name, value in self.headers.items() if name not in dropped}

    def _refuse(self, status, code):
        content = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
        self.close_connection = "Transfer-Encoding" in self.headers  # its body has not been read
        self._answer(status, [("Content-Length", len(content))], content)

    def _answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.bytes_sent += len(content)
            self.wfile.write(content)

    def _reset(self):
        self.close_connection = True
        with suppress(OSError):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()

    def log_message(self, *_):
        pass
