"""A loopback web server with Range support, a request log and faults on demand."""

import re
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass
class Fault:
    pattern: str
    # An HTTP status, or "reset", "truncate", "stall", "drip" or "ignore-range".
    kind: int | str
    times: float = float("inf")
    headers: dict = field(default_factory=dict)


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        # Path -> (body, content type).
        self.files = {}
        self.faults = []
        # (path, headers) of each request, and the number of body bytes sent for each path.
        self.requests = []
        self.sent = {}
        self.authorization = None
        # These go with every file.
        self.headers = {}
        self.before_reply = lambda path: None
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def put(self, path, body, content_type="application/octet-stream"):
        self.files[path] = body, content_type

    def fail(self, pattern, kind, **details):
        self.faults.append(Fault(pattern, kind, **details))

    def asked_for(self, pattern):
        return [path for path, _ in self.requests if re.search(pattern, path)]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        # A proxy is asked for whole URLs.
        path = unquote(re.sub(r"^http://[^/]+", "", self.path)).partition("?")[0]
        server.requests.append((path, dict(self.headers)))
        server.before_reply(path)
        fault = next((f for f in server.faults if f.times and re.search(f.pattern, path)), None)
        kind = fault and fault.kind
        if fault:
            fault.times -= 1
        if kind in ("stall", "reset"):
            return self._hang_up(after=5 if kind == "stall" else 0)
        if kind == "drip":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n")
            while not server.closing.wait(0.05):
                self.wfile.write(b" ")
            return None
        if isinstance(kind, int):
            return self._send(kind, b"", fault.headers)
        if server.authorization not in (None, self.headers.get("Authorization")):
            return self._send(401, b"", {"WWW-Authenticate": 'Basic realm="test"'})
        if path not in server.files:
            return self._send(404, b"", {})
        body, content_type = server.files[path]
        status, headers = 200, {"Content-Type": content_type, "Accept-Ranges": "bytes"}
        headers |= server.headers
        span = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if span and kind != "ignore-range":
            start = int(span[1]) if span[1] else max(0, len(body) - int(span[2]))
            end = min(int(span[2]) + 1, len(body)) if span[1] and span[2] else len(body)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(body)}"
            status, body = 206, body[start:end]
        server.sent[path] = server.sent.get(path, 0) + len(body)
        return self._send(status, body, headers, cut=kind == "truncate")

    do_HEAD = do_GET

    def _send(self, status, body, headers, cut=False):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection = cut

    def _hang_up(self, after):
        self.server.closing.wait(after)
        self.close_connection = True
        with suppress(OSError):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
