"""`install` says that an environment equals the lock only if it does."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.installing.conftest import PYTHON

APP = 'packages = ["app"]'
CODE = "def main():\n    import sys; print(sys.prefix)\n"


@pytest.fixture
def app(world):
    """Its RECORD has hashes, as a real wheel's does."""
    files = {"app.py": CODE, "large.bin": "0" * (5 << 20)}
    files["app-1.0.dist-info/entry_points.txt"] = "[console_scripts]\napp = app:main\n"
    rows = [f"app-1.0.dist-info/{name},," for name in ("METADATA", "WHEEL", "RECORD")]
    for path, text in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode()
        rows.append(f"{path},sha256={digest.rstrip('=')},{len(text)}")
    return world.pypi("app", "1.0", files=files | {"app-1.0.dist-info/RECORD": "\n".join(rows)})


def edit_in_place(path):
    """Change the file and not its size, as through any of its hard links."""
    later = path.stat().st_mtime + 60
    with path.open("r+") as file:
        file.write("#")
    os.utime(path, (later, later))


@pytest.mark.parametrize("how", [shutil.move, lambda a, b: shutil.copytree(a, b, symlinks=True)])
def test_a_moved_or_copied_prefix_is_installed_again(app, project, venv, how):
    venv.install(APP)
    how(venv.prefix, project.folder / "other")
    venv.prefix = project.folder / "other"
    assert "moved or copied" in venv.run("--prefix", "other", "app").stderr
    assert venv.install(None, "--prefix", "other")["installed"] == ["app"]
    assert venv.shell("app") == str(venv.prefix)


@pytest.mark.parametrize("name", ["app.py", "large.bin"])
def test_an_edit_is_undone_and_reaches_no_fresh_environment(app, venv, name):
    venv.install(APP)
    locked = (venv.site / name).read_bytes()
    edit_in_place(venv.site / name)
    venv.install(None, "--prefix", "fresh")
    assert Path("fresh", venv.site.relative_to(venv.prefix), name).read_bytes() == locked
    assert venv.install()["installed"] == ["app"]
    assert (venv.site / name).read_bytes() == locked
    assert venv.install()["installed"] == []


def test_an_edit_in_an_environment_of_uvs_does_not_come_through_its_cache(app, world, venv):
    venv.install(APP, "--prefix", "first")
    (cached,) = (Path.home() / ".cache/uv").glob("archive-*/*/app.py")
    edit_in_place(cached)
    venv.install()
    assert (venv.site / "app.py").read_text() == CODE


def test_one_wheel_gone_from_uvs_cache_is_the_only_one_fetched_again(app, world, venv, server):
    world.pypi("other", "1.0")
    venv.install('packages = ["app", "other"]', "--prefix", "first")
    subprocess.run([find_uv_bin(), "cache", "clean", "-q", "other"], check=True)
    server.requests.clear()
    assert sorted(venv.install()["installed"]) == ["app", "other"]
    assert [each for each in server.requests if "app-" in str(each)] == []
    assert [each for each in server.requests if "other-" in str(each)]


@pytest.mark.parametrize("lost", ["bin/app", "bin/python", "pyvenv.cfg", "bin/activate"])
def test_a_missing_file_comes_back(app, venv, lost):
    venv.install(APP)
    whole = venv.tree
    (venv.prefix / lost).unlink()
    venv.install()
    assert venv.tree == whole


def test_condas_files_come_back_and_no_edit_stays_in_a_cache(world, project, venv):
    world.conda("tool", "1.0", files={"lib/libtool.so.1.0": "binary", "share/tool": "text"})
    project.lock('conda-packages = ["tool"]')
    venv.install()
    (venv.prefix / "lib/libtool.so.1.0").unlink()
    assert venv.install()["installed"] == ["conda tool"]
    edit_in_place(venv.prefix / "share/tool")
    shutil.rmtree(venv.prefix)
    venv.install()
    assert (venv.prefix / "share/tool").read_text() == "text"


def test_another_patch_release_of_python_is_noticed(app, project, venv):
    venv.install(APP)
    project.lock(f'python = "{PYTHON}.{sys.version_info.micro + 1}"\n{APP}')
    assert "a venv with Python" in project.run("install", "--dry-run").out
    project.lock(f'python = "{PYTHON}.{sys.version_info.micro}"\n{APP}')
    assert "already equal" in project.run("install", "--dry-run").out


def test_records_as_other_installers_write_them_can_be_updated(world, project, venv):
    project.lock('conda-packages = ["ffmpeg"]')
    venv.install()
    for path in venv.prefix.glob("conda-meta/*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"channel": "conda-forge"}))
    shutil.rmtree(venv.prefix / "etc/cudalock")
    project.lock('conda-packages = ["ffmpeg", "numpy"]')
    assert venv.install(None, "--no-check")["installed"] == ["conda numpy"]


def test_an_environment_of_the_first_release_is_still_ours_and_current(app, world, project, venv):
    environment = venv.lock('packages = ["app", "tqdm"]')
    venv.make_by_hand()
    command = [find_uv_bin(), "pip", "install", "-q", "-p", venv.prefix, "app", "tqdm"]
    subprocess.run([*command, "-i", f"{world.url}/simple"], check=True)
    records = {p.name: next(venv.site.glob(f"{p.name}-*/RECORD")) for p in environment.pypi}
    wheels = {p.name: [p.sha256, records[p.name].stat().st_mtime_ns] for p in environment.pypi}
    own = venv.prefix / "etc/cudalock"
    own.mkdir(parents=True)
    (own / "installed.json").write_text(json.dumps({"environment": "", "wheels": wheels}))
    (venv.prefix / "pip.conf").write_text(f"[install]\nconstraint = {own}/constraints.txt\n")
    assert venv.run("app").stdout == f"{venv.prefix}\n"
    report = venv.install(APP)
    assert (report["installed"], report["removed"]) == ([], ["tqdm"])
