"""A target gets the files and requirements that its own installer would choose."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from cudalock.formats.write import render
from cudalock.indexes.pypi.source_trees import static_metadata
from tests.support.project import versions

APP = 'packages = ["app"]'


def test_markers_see_the_kernel_of_macos(world, project):
    world.pypi("app", "1.0", ['tqdm; platform_release >= "20.0"', 'x; platform_release >= "24.0"'])
    environment = project.lock(f'{APP}\ncuda = "cpu"\nmachine.platform = "osx-arm64"')
    assert set(versions(environment.pypi)) == {"app", "tqdm"}


@pytest.mark.parametrize(("python", "abi"), [("3.13", "cp313"), ("3.13t", "cp313t")])
def test_a_free_threaded_python_gets_its_own_wheels(world, project, python, abi):
    world.pypi("app", "1.0", tags=[f"cp313-{a}-linux_x86_64" for a in ("cp313", "cp313t")])
    world.pypi("app", "2.0", tags=["cp39-abi3-linux_x86_64"])
    (app,) = project.lock(f'python = "{python}"\n{APP}').pypi
    assert app.file.split("-")[3] == {"cp313": "abi3"}.get(abi, abi)
    for name in ("environment.yml", "Dockerfile"):
        assert ("python-freethreading" in project.read(name)) == (python == "3.13t")


def test_build_tags_compare_as_numbers(world, project):
    world.pypi("app", "1.0", tags=["10-py3-none-any", "9-py3-none-any", "py3-none-any"])
    assert project.lock(APP).pypi[0].file == "app-1.0-10-py3-none-any.whl"


@pytest.mark.parametrize(("dynamic", "is_known"), [("Requires-Dist", False), ("Summary", True)])
def test_dynamic_requirements_are_not_trusted(dynamic, is_known):
    head = f"Metadata-Version: 2.2\nName: app\nVersion: 1\nRequires-Dist: a\nDynamic: {dynamic}\n"
    files = {"PKG-INFO": head.encode(), "app.egg-info/requires.txt": b"a\n"}
    assert static_metadata("app", files).known == is_known


def test_extras_are_on_pins_and_not_on_constraints(world, project):
    world.pypi("app", "1.0", ['tqdm; extra == "fast"'])
    environment = project.lock('packages = ["app[fast]"]')
    app, tqdm = environment.pypi
    texts = render(replace(environment, pypi=(replace(app, extras=("fast",)), tqdm)))
    holders = {name for name, text in texts.items() if "app[fast]==1.0" in text}
    assert holders == {"requirements.txt", "environment.yml"}
    (project.folder / "pins.txt").write_text(texts["requirements.txt"])
    command = [sys.executable, "-m", "pip", "install", "--dry-run", "-r", "pins.txt"]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 0
