"""Whatever fails, the result is the right lock or a clear error, and the old lock survives."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from cudalock.indexes import http
from tests.support.project import versions

SPEC = 'framework = "torch"\npackages = ["tqdm"]'
OLD_SPEC = 'packages = ["numpy"]'
CONDA_SPEC = 'framework = "torch"\nsource = "conda"\npackages = ["tqdm"]'
PASSING = ["stall", "reset", "truncate", 429, 500, 503]
PLACES = ["/simple/torch/", r"torch-2\.11\.0.*whl", "/simple/tqdm/"]


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between retries, recorded and not waited out."""
    recorded = []
    monkeypatch.setenv("CUDALOCK_HTTP_TIMEOUT", "5")
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=recorded.append))
    return recorded


def fail(server, monkeypatch, place, kind, **details):
    if kind == "stall":
        monkeypatch.setenv("CUDALOCK_HTTP_TIMEOUT", "0.2")
    server.fail(place, kind, **details)


@pytest.mark.parametrize("kind", PASSING)
@pytest.mark.parametrize("place", PLACES)
def test_a_passing_fault_is_retried(world, project, monkeypatch, place, kind):
    fail(world.server, monkeypatch, place, kind, times=2)
    assert versions(project.lock(SPEC).pypi)["torch"] == "2.11.0"
    assert world.server.faults[0].times == 0


@pytest.mark.parametrize("kind", [*PASSING, 401, 403])
@pytest.mark.parametrize("place", PLACES[:2])
def test_a_lasting_fault_is_never_an_older_version(world, project, monkeypatch, place, kind):
    project.lock(OLD_SPEC)
    before = project.contents()
    fail(world.server, monkeypatch, place, kind)
    result = project.resolve(SPEC, "--json")
    assert (result.status, result.codes) == (3, {"network"})
    assert project.contents() == before


def test_a_missing_wheel_is_not_one_without_dependencies(world, project):
    world.server.fail(r"tqdm.*whl", 404)
    assert project.resolve(SPEC).status == 3


@pytest.mark.parametrize("place", ["repodata", r"pytorch.*\.conda"])
def test_a_failing_channel(world, project, place):
    world.server.fail(place, 403)
    result = project.resolve(CONDA_SPEC, "--json")
    assert (result.status, result.codes, project.contents()) == (3, {"network"}, {})


def test_retry_after_is_honoured(world, project, waits):
    world.server.fail("/simple/tqdm/", 429, times=1, headers={"Retry-After": "7"})
    project.lock(SPEC)
    assert 7 in waits


def test_a_login_page_is_not_an_empty_project(world, project):
    world.server.put("/simple/tqdm/", b"<h1>Sign in</h1>", "application/json")
    assert project.resolve(SPEC).status == 3


def test_wheels_are_read_in_part(world, project):
    url = world.pypi("large", "1.0", ["tqdm"], files={"weights": bytes(4 << 20)})
    assert "tqdm" in versions(project.lock('packages = ["large"]').pypi)
    assert world.server.sent[url.removeprefix(world.url)] < 200_000


def test_a_server_that_ignores_ranges(world, project):
    world.pypi("large", "1.0", ["tqdm"], files={"weights": bytes(1 << 20)})
    world.server.fail("whl", "ignore-range")
    assert "tqdm" in versions(project.lock('packages = ["large"]').pypi)


@pytest.mark.parametrize("is_served", [True, False])
def test_an_advertised_sidecar(world, project, is_served):
    world.pypi("app", "1.0", ["tqdm"], **{"core-metadata": True})
    if not is_served:
        world.server.fail(r"\.metadata", 404)
    assert "tqdm" in versions(project.lock('packages = ["app"]').pypi)
    assert bool(world.server.asked_for(r"app.*whl$")) != is_served


def test_a_wrong_hash(world, project):
    source = {"PKG-INFO": "Metadata-Version: 2.2\nName: app\nVersion: 1.0\n"}
    world.pypi("app", "1.0", source=source, hashes={"sha256": "0" * 64})
    result = project.resolve('packages = ["app"]')
    assert result.status == 3
    assert "sha256" in result.err


def test_a_page_past_the_limit(world, project):
    world.server.fail("/simple/tqdm/", 200, headers={"Content-Length": http.PAGE_LIMIT + 1})
    result = project.resolve(SPEC)
    assert result.status == 3
    assert "limit of 128 MiB" in result.err


@pytest.mark.parametrize("spec", [SPEC, CONDA_SPEC])
def test_corrupt_cache_entries_are_fetched_again(world, project, spec):
    first = project.lock(spec)
    entries = [p for p in Path(os.environ["CUDALOCK_CACHE_DIR"]).rglob("*") if p.is_file()]
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[: entry.stat().st_size // 2])
    assert project.lock(spec, "--upgrade") == first


def test_two_runs_share_a_cache(world, project):
    project.write_spec(SPEC)
    command = [sys.executable, "-m", "cudalock", "resolve", "-o"]
    runs = [subprocess.Popen([*command, name], stdout=subprocess.DEVNULL) for name in "ab"]
    assert [run.wait() for run in runs] == [0, 0]
    assert Path("a/cudalock.lock").read_bytes() == Path("b/cudalock.lock").read_bytes()


def test_a_full_disk_changes_nothing(world, project, monkeypatch):
    project.lock(OLD_SPEC)
    before, synced = project.contents(), []

    def fsync(descriptor):
        synced.append(descriptor)
        if len(synced) == 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    result = project.resolve(SPEC, "--json")
    assert (result.status, result.codes) == (3, {"disk"})
    assert project.contents() == before


KILLED_RUN = """
import os, pathlib, signal, sys
from cudalock.cli import main
real, left = pathlib.Path.replace, int(sys.argv[1])
def replace(self, target):
    global left
    if self.parent.name == "lock" and (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(self, target)
pathlib.Path.replace = replace
main(["resolve"])
"""


@pytest.mark.parametrize("files_replaced", [0, 3])
def test_a_kill_while_writing_is_repaired(world, project, files_replaced):
    old = project.lock(OLD_SPEC)
    project.write_spec(SPEC)
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN, str(files_replaced)], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert project.environments == (old,)
    assert project.resolve(None, "--check").status == 1
    project.lock()
    assert project.resolve(None, "--check").status == 0
    assert [path.name for path in Path("lock").glob(".*")] == [".gitattributes"]


def test_a_hopeless_search_ends_with_its_budget(world, project):
    result = project.resolve(SPEC, "--budget", "0.000001", "--json")
    assert (result.status, result.codes) == (1, {"search-budget"})
