"""An HTTP proxy in front of the tests' S3 server, which misbehaves on request."""

import http.client
import socket
import struct
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULTS = ("503", "reset", "stall", "cut body", "lost answer")


class Proxy(ThreadingHTTPServer):
    """`choose(method, path)` names a request's fault, if any: one of FAULTS, or "403"."""

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port, self.stall_seconds, self.given = upstream_port, 1, Counter()
        self.bytes_sent = 0
        self.choose = lambda method, path: None
        self.env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}"}

    def handle_error(self, request, client_address):
        """Clients get killed in the middle of requests."""


@contextmanager
def proxying(upstream_port):
    with Proxy(upstream_port) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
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
            code = "AccessDenied" if fault == "403" else "SlowDown"
            content = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
            return self._answer(int(fault), [("Content-Length", len(content))], content)
        if fault == "stall":
            time.sleep(self.server.stall_seconds)
        if fault in ("stall", "reset"):
            return self._reset()

        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        upstream.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
        answer = upstream.getresponse()
        content = answer.read()
        upstream.close()
        if fault == "lost answer":
            return self._reset()
        self.close_connection = True
        return self._answer(answer.status, answer.getheaders(), content[: len(content) // 2] if fault else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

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
