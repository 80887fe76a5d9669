"""Scoring services on loopback that do as a test says, and a clock that skips the waits between retries."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from querybench.methods.services import pace, transport


def skip_waits(monkeypatch):
    """Returns the list of those that were skipped. The clock stands still otherwise."""
    waits = []
    clock = SimpleNamespace(sleep=waits.append, monotonic=lambda: sum(waits))
    monkeypatch.setattr(pace, "time", clock)
    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=waits.append, monotonic=time.monotonic))
    return waits


def reply(body="", status=200, **headers):
    return status, {name.replace("_", "-"): value for name, value in headers.items()}, body


@contextmanager
def listening(respond, kind=ThreadingHTTPServer):
    """`respond` gets a request, and returns JSON's worth, a `reply`, or None if it has written to `wfile` itself."""
    state = SimpleNamespace(requests=[], connections=set())

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(ConnectionError):
                super().handle()

        def do_POST(self):
            self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            state.requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=self.body))
            state.connections.add(self.client_address)
            if (answer := respond(self)) is None:
                self.close_connection = True
                return
            status, headers, body = answer if isinstance(answer, tuple) else reply(answer)
            body = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
            self.close_connection = "Content-Length" in headers

        def do_GET(self):
            self.do_POST()

        def log_message(self, *_):
            pass

    class Server(kind):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield state
        finally:
            server.shutdown()
