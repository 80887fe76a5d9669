import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from querybench.models.downloads import download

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
