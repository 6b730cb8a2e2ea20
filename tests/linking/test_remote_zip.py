import random

from cudalock.indexes import remote_zip
from cudalock.indexes.http import Http
from tests.support.archives import zipped


def test_a_large_member_is_read_in_bounded_requests(server, monkeypatch):
    monkeypatch.setattr(remote_zip, "_LARGEST_READ", 100_000)
    content = random.Random(0).randbytes(1_000_000)
    server.put("/a.whl", zipped({"large.so": content}))
    http = Http()
    with remote_zip.remote_zip(http, f"{server.url}/a.whl") as archive:
        assert archive.read("large.so") == content
    http.close()
    spans = [headers["Range"].removeprefix("bytes=").split("-") for _, headers in server.requests]
    assert max(int(last) - int(first) + 1 for first, last in spans if first) == 100_000
