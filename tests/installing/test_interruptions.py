"""However an install ends, the next one gives the same files as a fresh one."""

import errno
import os
import shutil
import sys
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import pytest

from cudalock import api
from tests.installing.conftest import PYTHON
from tests.installing.test_source_builds import source

_CHANGES = {"os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.symlink", "subprocess.Popen"}
_listeners = []


def _audit(event, arguments):
    is_change = event in _CHANGES or (event == "open" and "x" in str(arguments[1]))
    if is_change and _listeners:
        # What the listener itself does is no step of the install.
        listener = _listeners.pop()
        try:
            listener(event, arguments)
        finally:
            _listeners.append(listener)


sys.addaudithook(_audit)


@contextmanager
def before_each_change(prefix, listener):
    """Call the listener before each file of the prefix is made, moved or removed."""

    def within_the_prefix(event, arguments):
        paths = [str(each) for each in arguments[:2] if isinstance(each, str | os.PathLike)]
        is_staging = all(".cudalock-staging" in path for path in paths)
        if event == "subprocess.Popen" or (str(prefix) in "".join(paths) and not is_staging):
            listener()

    _listeners.append(within_the_prefix)
    try:
        yield
    finally:
        _listeners.clear()


SPECS = {
    "nothing": None,
    "wheels": 'packages = ["app==1.0", "gone"]',
    "other wheels": 'packages = ["app==2.0", "built"]',
    "conda": 'conda-packages = ["tool 1.0"]\npackages = ["app==1.0"]',
    "other conda": 'conda-packages = ["tool 2.0"]\npackages = ["app==1.0"]',
}


@pytest.fixture
def packages(empty_world):
    world = empty_world
    python = f'#!/bin/sh\nexec {Path(sys.executable).resolve()} "$@"\n'
    world.conda("python", f"{PYTHON}.0", files={"bin/python": python})
    world.conda("micromamba", "2.3.0", suffix=".tar.bz2")
    for version in ("1.0", "2.0"):
        world.pypi("app", version, files={f"app/v{version[0]}.py": "", "shared.py": f"# {version}"})
        world.conda("tool", version, files={f"share/tool/{version}": ""})
    world.pypi("gone", "1.0", files={"gone.py": ""})
    world.pypi("built", "1.0", source=source("built"))


def install():
    api.install(check=False)


def prepare(venv, old, new):
    """Return the tree of a fresh install, and leave the old environment beside the new lock."""
    venv.lock(SPECS[new])
    install()
    fresh = venv.tree
    shutil.rmtree(venv.prefix)
    if SPECS[old]:
        venv.lock(SPECS[old])
        install()
        venv.lock(SPECS[new])
    return fresh


def restore(prefix, copy):
    shutil.rmtree(prefix, ignore_errors=True)
    shutil.copytree(copy, prefix, symlinks=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("nothing", "wheels"),
        ("wheels", "other wheels"),
        ("wheels", "conda"),
        ("conda", "other conda"),
        ("conda", "wheels"),
    ],
)
def test_a_kill_at_any_step(packages, venv, old, new):
    """A copy of the prefix is what a kill would leave, with no chance to clean up."""
    fresh, copies, trees = prepare(venv, old, new), [], []

    def copy():
        state = venv.prefix / "etc/cudalock/installed.json"
        tree = {name: each for name, each in venv.tree.items() if ".cudalock-staging/" not in name}
        tree["state"] = state.read_bytes() if state.exists() else None
        if venv.prefix.exists() and tree not in trees:
            trees.append(tree)
            copies.append(shutil.copytree(venv.prefix, f"killed/{len(copies)}", symlinks=True))

    with before_each_change(venv.prefix, copy):
        install()
    assert len(copies) > 10
    assert venv.tree == fresh
    for each in copies:
        restore(venv.prefix, each)
        install()
        assert venv.tree == fresh, each


def test_ctrl_c_or_a_full_disk_at_any_step(packages, project, venv):
    failures = cycle([KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
    fresh = prepare(venv, "wheels", "other wheels")
    start = shutil.copytree(venv.prefix, "start", symlinks=True)
    steps = []
    with before_each_change(venv.prefix, lambda: steps.append(None)):
        install()
    # Neighbouring steps move files of the same package, which the test of kills covers.
    for fatal in range(0, len(steps), 3):
        restore(venv.prefix, start)
        left = [fatal]

        def fail(left=left):
            left[0] -= 1
            if left[0] == -1:
                raise next(failures)

        with before_each_change(venv.prefix, fail):
            assert project.run("install", "--no-check").status in (0, 3, 130)
        install()
        assert venv.tree == fresh, fatal


@pytest.mark.parametrize(
    ("old", "new", "missing"),
    [
        ("wheels", "other wheels", "app-2.0"),
        ("wheels", "other wheels", "built-1.0"),
        ("wheels", "conda", "tool-1.0"),
        ("conda", "wheels", "gone-1.0"),
    ],
)
def test_a_failed_download_leaves_the_old_environment(
    packages, empty_world, venv, old, new, missing
):
    venv.install(SPECS[old], "--no-check")
    venv.lock(SPECS[new])
    before = venv.tree
    empty_world.server.fail(missing, 404)
    assert (venv.refusal()["code"], venv.tree) == ("file-gone", before)


def test_a_failed_build_leaves_the_old_environment(packages, empty_world, venv):
    empty_world.pypi("broken", "1.0", source=source("broken", imports="import absent"))
    venv.install(SPECS["wheels"])
    before = venv.tree
    venv.lock('packages = ["broken"]')
    assert (venv.refusal()["code"], venv.tree) == ("build-failed", before)
