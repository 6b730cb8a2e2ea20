"""Waits end. The servers here never finish a reply, so a wait that did not end would hang."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from cudalock.errors import TimedOut
from cudalock.files import STAGING_SUFFIX, remove_leftovers, taking_turns
from cudalock.indexes.conda import contents
from cudalock.indexes.conda.channels import Channels
from cudalock.model import Target
from cudalock.project import outputs

TARGET = Target("3.11", "linux-64", "2.28")
RESOLVE = [sys.executable, "-m", "cudalock", "resolve"]
WAITS = {
    "page": lambda r, url: r.page(url, "app"),
    "map": lambda r, url: r.map(lambda name: r.page(url, name), "ab"),
    "package": lambda r, url: contents.path_entries(r.http, f"{url}/a-1-0.tar.bz2"),
    "channel": lambda r, url: Channels([f"{url}/c"], TARGET, None, r.http, r.cache).records("a"),
    "git": lambda r, url: r.direct("app", f"git+{url}/app", ()),
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_reply_that_never_ends_stops_at_the_deadline(server, repository, wait):
    server.fail("", "drip")
    repository.limit_time(0.5)
    with pytest.raises(TimedOut, match=server.url) as caught:
        WAITS[wait](repository, server.url)
    assert caught.value.exit_status == 3


def test_a_prefetch_is_not_waited_for_past_the_deadline(server, repository):
    asked = threading.Event()
    server.before_reply = lambda _: asked.set()
    server.fail("", "drip")
    repository.ahead(lambda: repository.page(server.url, "app"))
    asked.wait()
    repository.limit_time(0.3)
    with pytest.raises(TimedOut):
        repository.page(server.url, "app")
    assert f"{server.url}/app/" in str(repository.slow_index())


def test_a_new_deadline_forgets_the_last_one(world, repository):
    repository.limit_time(0)
    with pytest.raises(TimedOut):
        repository.page(f"{world.url}/simple", "tqdm")
    assert repository.slow_index() is None, "no time went in waiting"
    repository.limit_time(60)
    assert repository.files(f"{world.url}/simple", "tqdm")


def test_map_keeps_the_order_and_raises_an_error(repository):
    assert repository.map(int, map(str, range(50)), workers=3) == list(range(50))
    with pytest.raises(ValueError, match="x"):
        repository.map(int, "1x")


@pytest.mark.parametrize("spec", ['packages = ["a", "b"]', 'cuda = "cpu"\nconda-packages = ["a"]'])
def test_ctrl_c_does_not_wait_for_the_index(server, project, spec):
    asked = threading.Event()
    server.before_reply = lambda _: asked.set()
    server.fail("", "drip")
    project.write_spec(spec)
    # A test run in the background would pass on an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(RESOLVE) as process:
        signal.signal(signal.SIGINT, before)
        try:
            assert asked.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()


def test_a_channel_that_fails_beside_one_that_is_busy(world, project):
    world.server.fail("/broken/", 401)
    world.server.fail("/busy/", "drip")
    url = world.url.replace("//", "//me:pw@")
    project.write_spec(
        f'cuda = "cpu"\nconda-packages = ["a"]\nchannels = ["{url}/busy", "{url}/broken"]'
    )
    done = subprocess.run(RESOLVE, capture_output=True, text=True, check=False)
    assert (done.returncode, "Fatal" in done.stderr) == (3, False)


def test_a_writer_leaves_anothers_staged_file_alone(project):
    folder = Path("lock")
    staged = folder / f".a{STAGING_SUFFIX}"
    second = threading.Thread(target=outputs.write, args=(folder, {"b": ""}, None))
    with taking_turns(folder):
        staged.touch()
        second.start()
        second.join(0.3)
        staged.replace(folder / "a")
    second.join()
    assert sorted(path.name for path in folder.iterdir()) == [".gitattributes", "a", "b"]


def test_where_a_folder_cannot_be_locked_only_old_leftovers_go(tmp_path):
    old, new = (tmp_path / f".{name}{STAGING_SUFFIX}" for name in "ab")
    old.touch()
    new.touch()
    os.utime(old, (0, 0))
    remove_leftovers(tmp_path, is_alone=False)
    assert list(tmp_path.iterdir()) == [new]
