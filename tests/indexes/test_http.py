"""Retries, redirects, logins and ranges."""

import base64
import os
import random
import re
from pathlib import Path

import pytest

from cudalock.errors import BadInput, NetworkError
from cudalock.indexes.remote_zip import remote_zip
from tests.support.archives import zipped

HOST = "https://index.example"
WHEEL = zipped({"first": b"1", "padding": random.Random(0).randbytes(3 << 20), "last": b"2"})


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def logins(web):
    return [call.request.headers.get("Authorization") for call in web.calls]


def demand(web, url, login):
    def answer(request):
        return 200 if request.headers.get("Authorization") == basic(login) else 401, {}, "in"

    web.add_callback("GET", url, answer)


@pytest.mark.parametrize("status", [429, 500, 502, 503, 504])
def test_a_passing_status_is_retried(web, http, status):
    web.get(HOST, status=status)
    web.get(HOST, body="well")
    assert (http.get(HOST).body, len(web.calls)) == (b"well", 2)


@pytest.mark.parametrize(("status", "tries"), [(503, 5), (404, 1), (202, 1), (204, 1), (304, 1)])
def test_a_status_that_was_not_asked_for_is_an_error(web, http, status, tries):
    web.get(HOST, status=status)
    with pytest.raises(NetworkError) as caught:
        http.get(HOST)
    assert (caught.value.status, len(web.calls)) == (status, tries)


def test_a_doubled_content_length(web, http):
    web.get(HOST, body="four", headers=[("Content-Length", "4"), ("Content-Length", "4")])
    assert http.get(HOST).body == b"four"


@pytest.mark.parametrize("target", ["http://[bad", "file:///nowhere", "https://a:b:c/", HOST])
def test_a_redirect_that_leads_nowhere(web, http, target):
    web.get(HOST, status=302, headers={"Location": target})
    with pytest.raises(NetworkError):
        http.get(HOST)


@pytest.mark.parametrize(
    ("target", "login"),
    [
        (f"{HOST}/one/b", basic("one:1")),
        (f"{HOST}/two/b", basic("two:2")),
        ("https://other.example/one/b", None),
        ("http://index.example/one/b", None),
    ],
)
def test_a_redirect_gets_the_login_of_its_target(web, http, target, login):
    http.register("https://one:1@index.example/one")
    http.register("https://two:2@index.example/two")
    web.get(f"{HOST}/one/a", status=302, headers={"Location": target})
    web.get(target)
    assert http.get(f"{HOST}/one/a").url == target
    assert logins(web) == [basic("one:1"), login]


def test_logins_go_by_prefix(web, http):
    for address in ("a:1@index.example/a", "b:2@index.example/ab", "index.example/open"):
        http.register(f"https://{address}/simple")
    web.get(re.compile(".*"))
    for path in ("a/simple/x/", "ab/simple/x/", "ab/files/x.whl", "open/simple/x/"):
        http.get(f"{HOST}/{path}")
    assert logins(web) == [basic("a:1"), basic("b:2"), basic("b:2"), None]


def test_a_shared_folder_takes_either_login_and_an_index_only_its_own(web, http):
    http.register("https://a:1@index.example/a")
    http.register("https://b:2@index.example/b")
    demand(web, re.compile(".*"), "b:2")
    assert http.get(f"{HOST}/files/x.whl").body == b"in"
    with pytest.raises(NetworkError, match="401"):
        http.get(f"{HOST}/a/x/")


@pytest.mark.parametrize("password", ["a/b", "a[b", "p@ss/word", "a#b?c", "12/3", "pä€", "a:b"])
@pytest.mark.parametrize("typed", ["{}", "${{PASSWORD}}"])
def test_an_odd_password(web, http, monkeypatch, typed, password):
    monkeypatch.setenv("PASSWORD", password)
    demand(web, f"{HOST}/simple", f"me:{password}")
    public = http.register(f"https://me:{typed.format(password)}@index.example/simple")
    assert (public, http.get(public).body) == (f"{HOST}/simple", b"in")


def test_a_locks_variable_needs_no_spec(web, http, monkeypatch):
    web.get(f"{HOST}/value/a.whl", body="found")
    with pytest.raises(BadInput, match="NAME, which is not set"):
        http.get(f"{HOST}/${{NAME}}/a.whl")
    monkeypatch.setenv("NAME", "value")
    assert http.get(f"{HOST}/${{NAME}}/a.whl").body == b"found"


@pytest.fixture
def keyring(monkeypatch, tmp_path):
    program = tmp_path / "keyring"
    program.write_text(
        '#!/bin/sh\n[ "$2" = index.example ] || exit 1\n[ "$3" = me ] || echo me\necho kept\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("PIP_KEYRING_PROVIDER")


@pytest.mark.parametrize("variable", ["PIP_KEYRING_PROVIDER", "UV_KEYRING_PROVIDER"])
@pytest.mark.parametrize("user", ["me@", ""])
def test_keyring_is_asked_after_one_refusal(web, http, keyring, monkeypatch, variable, user):
    monkeypatch.setenv(variable, "subprocess")
    demand(web, re.compile(".*"), "me:kept")
    index = http.register(f"https://{user}index.example/simple")
    assert [http.get(f"{index}/{name}/").body for name in "ab"] == [b"in", b"in"]
    assert len(web.calls) == 3


def test_keyring_can_be_turned_off(web, http, keyring, monkeypatch):
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", "disabled")
    demand(web, HOST, "me:kept")
    with pytest.raises(NetworkError, match="401"):
        http.get(HOST)


def test_netrc_gives_the_password_of_a_bare_user(web, http):
    (Path.home() / ".netrc").write_text("machine index.example login me password kept")
    demand(web, HOST, "me:kept")
    assert http.get(http.register("https://me@index.example")).body == b"in"


HEAD, SIZE = WHEEL[: 64 << 10], len(WHEEL)
SUFFIX_REPLIES = {
    **{str(status): (status, {}, b"") for status in (400, 404, 416, 500, 501)},
    "the start": (206, {"Content-Range": f"bytes 0-{len(HEAD) - 1}/{SIZE}"}, HEAD),
    "a lie": (206, {"Content-Range": f"bytes {SIZE - len(HEAD)}-{SIZE - 1}/{SIZE}"}, HEAD),
    "the start as the whole": (200, {}, HEAD),
    "no span": (206, {}, WHEEL[-len(HEAD) :]),
}


@pytest.mark.parametrize("reply", SUFFIX_REPLIES)
def test_a_suffix_range_that_is_refused_or_misread(web, http, reply):
    def answer(request):
        first, last = request.headers["Range"].removeprefix("bytes=").split("-")
        if not first:
            return SUFFIX_REPLIES[reply]
        body = WHEEL[int(first) : int(last) + 1]
        sent.append(len(body))
        return 206, {"Content-Range": f"bytes {first}-{last}/{SIZE}"}, body

    sent = []
    web.add_callback("GET", re.compile(".*"), answer)
    for name in "ab":
        web.calls.reset()
        with remote_zip(http, f"{HOST}/{name}.whl") as archive:
            assert (archive.read("first"), archive.read("last")) == (b"1", b"2")
    assert sum(sent) < 1 << 20
    assert not any("=-" in call.request.headers["Range"] for call in web.calls)
