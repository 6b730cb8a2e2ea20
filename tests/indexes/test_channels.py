"""What is believed of a conda channel."""

import base64
import os
import shutil
from contextlib import contextmanager

import pytest

from cudalock.errors import NetworkError, TimedOut
from cudalock.indexes.cache import cache_folder
from cudalock.indexes.conda import channels, contents
from cudalock.indexes.pypi.repository import open_repository
from cudalock.model import Target

SPEC = 'cuda = "cpu"\nconda-packages = ["ffmpeg"]'
TARGET = Target("3.11", "linux-64", "2.28")


@contextmanager
def opened(*names, locked=(), **options):
    with open_repository(**options) as repository:
        yield channels.Channels(
            names, TARGET, None, repository.http, repository.cache, locked=locked
        )


@pytest.mark.parametrize("status", [200, 202, 304, 403, 404])
def test_a_sick_platform_folder(world, project, status):
    world.server.fail("linux-64/repodata.json$", status, headers={"Cache-Control": "max-age=600"})
    assert project.resolve(SPEC).status == 3
    world.server.faults.clear()
    assert project.resolve(SPEC).status == 0


def test_a_channel_may_be_all_noarch_unless_it_was_not(world):
    world.conda("tool", "1", channel="own", subdir="noarch")
    with opened("own", "conda-forge") as both:
        assert len(both.records("tool")) == 1
    locked = ["own/linux-64/tool-2-0.conda"]
    with opened("own", "conda-forge", locked=locked) as both, pytest.raises(NetworkError):
        both.records("tool")


def test_a_folder_that_the_cache_knows_is_missed(world):
    world.conda("tool", "1", channel="own")
    with opened("own", "conda-forge") as both:
        both.records("tool")
    world.server.fail("own/linux-64", 404)
    with opened("own", "conda-forge") as both, pytest.raises(NetworkError, match="own/linux-64"):
        both.records("tool")


def test_a_bucket_that_answers_403_for_absent_files(world, project):
    world.server.fail(r"\.(zst|bz2)$", 403)
    first = project.lock(SPEC)
    assert project.lock(None, "--offline") == first


def test_a_solver_that_runs_out_of_time_has_found_no_conflict(world, monkeypatch):
    monkeypatch.setattr(channels, "_SOLVE_SECONDS", 0)
    with opened("conda-forge") as one, pytest.raises(TimedOut):
        one.solve(["ffmpeg"])


def test_fresh_repodata_is_asked_for_again_on_request(world):
    def count(**options):
        with opened("conda-forge", **options) as one:
            return len(one.records("tool"))

    world.server.headers["Cache-Control"] = "public, max-age=600"
    count()
    world.conda("tool", "1")
    assert (count(), count(refresh=["tool"]), count(offline=True)) == (0, 1, 1)
    world.conda("tool", "2")
    with opened("conda-forge") as one:
        assert (len(one.records("tool")), one.ask_again(), len(one.records("tool"))) == (1, True, 2)


def test_two_logins_on_one_host(empty_world):
    for name in "ab":
        empty_world.conda("python", "3.11.1", channel=name)
    with opened(*(empty_world.url.replace("//", f"//{n}:{n}@") + f"/{n}" for n in "ab")) as both:
        both.records("python")
    sent = {
        (path[1], headers["authorization"][6:]) for path, headers in empty_world.server.requests
    }
    assert sent == {(n, base64.b64encode(f"{n}:{n}".encode()).decode()) for n in "ab"}


def test_a_cache_that_cannot_be_written(world, project):
    spec = f'{SPEC}\npackages = ["tqdm"]'
    first = project.lock(spec)
    shutil.rmtree(cache_folder())
    cache_folder().write_text("not a folder")
    assert project.lock(spec, "--upgrade") == first


@pytest.mark.parametrize("stem", ["a\nb-1.0", "a b-1.0", "a-1.0\nb", "a;b-1.0", "a-1-py3\nb"])
def test_a_path_cannot_add_a_line_to_the_constraints(stem):
    paths = [f"site-packages/{name}.dist-info/METADATA" for name in (stem, "Good_One-1.0")]
    assert [name for name, _, _ in contents.distributions(paths)] == ["good-one"]


def test_a_read_only_cache_still_serves_offline(world, project, monkeypatch):
    first = project.lock(SPEC)
    # Modes would not stop a test that runs as root.
    monkeypatch.setattr("os.access", lambda _, mode, **__: mode != os.W_OK)
    assert project.lock(None, "--offline") == first
