import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from querybench.models import downloads
from querybench.models.downloads import download
from tests.servers import listening, reply

CONTENTS = bytes(range(256)) * 1024
CHECKSUM = f"md5:{hashlib.md5(CONTENTS).hexdigest()}"


@pytest.fixture
def flaky():
    """Its URL, and the first byte of each request. It breaks off after 64 KiB, and at /other holds another file."""
    starts = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            starts.append(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))
            body = b"<html>" if self.path == "/other" else CONTENTS[start:]
            self.send_response(404 if self.path == "/gone" else 206 if start else 200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body[: 2**16])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", starts
        server.shutdown()


def test_a_download_passes_over_bad_sources_and_goes_on_where_it_broke_off(flaky, tmp_path):
    url, starts = flaky
    download([f"{url}/{name}" for name in ("gone", "other", "file")], tmp_path / "got/file", CHECKSUM, by_hand="")
    assert [path.read_bytes() for path in (tmp_path / "got").iterdir()] == [CONTENTS]
    assert starts == [0, 0, *range(0, len(CONTENTS), 2**16)]


@pytest.mark.parametrize(
    ("hosts", "asked"),
    [
        (["slow", "fast"], ["slow", "fast"]),
        (["fast", "slow"], ["fast"]),
        (["slow", "gone"], ["slow", "gone", "slow"]),
        (["slow"], ["slow"]),
    ],
)
def test_a_slow_source_makes_way_for_a_mirror_and_is_the_last_resort(hosts, asked, tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(downloads, "time", clock)

    def respond(request):
        clock.now += 60 * (request.path == "/slow")
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        return reply(CONTENTS[start:], 404 if request.path == "/gone" else 206 if start else 200)

    with listening(respond) as server:
        download([f"{server.url}/{host}" for host in hosts], tmp_path / "file", CHECKSUM, by_hand="")
    assert (tmp_path / "file").read_bytes() == CONTENTS
    assert [request.path[1:] for request in server.requests] == asked
    assert ["Range" in request.headers for request in server.requests] == [False] + [True] * (len(asked) - 1)
