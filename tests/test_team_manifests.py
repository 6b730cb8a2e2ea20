"""A team's own manifests, and hardware and indexes that only such data describes."""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from tests.support.project import versions
from tests.support.world import CATALOG, LINUX

CURATED = {
    "components": """
        [[component]]
        name = "cudart"
        majors = [14]
        [[component]]
        name = "cublas"
        majors = [14]
    """,
    "hardware": """
        floors = [{ cuda = "14", linux = "700", source = "made up" }]
        paired = [{ cuda = "14.0", linux = "700.10", source = "made up" }]
        arches = [{ cuda = "14.0", targets = ["9.0", "13.0"], source = "made up" }]
    """,
    "gpus": 'gpus = [{ capability = "13.0", names = ["Z900"], source = "made up" }]',
    "frameworks": """
        [[framework]]
        name = "flint"
        pip = "flint"
        since = "1"
        module = "flint"
        read-cuda = [{ file = 'flint/version\\.py', pattern = "cuda = '([\\\\d.]+)'" }]
    """,
    "indexes": """
        [[variant-index]]
        name = "forge"
        title = "Forge's index"
        url = "https://forge.example/whl"
        packages = ["flint"]
        without-local-version = []
        all-variants = '^$'
        declared-since = "1"
        arm-declared-since = "1"
        other-projects = '^$'
        declares = ["cudart"]
    """,
}
PINS = ["nvidia-cuda-runtime==14.0.10", "nvidia-cublas==15.0.0.1"]
NEW_MACHINE = 'machine = { driver = "700.10", gpus = ["Z900"] }'


@pytest.fixture
def team(world, project, monkeypatch):
    """This is a folder that a refresh has told of a CUDA 14 and of a torch for it."""
    for pin in PINS:
        world.pypi(*pin.split("=="), tags=[LINUX])
    world.pypi("cuda-toolkit", "14.0.0", [f'{pin}.*; extra == "all"' for pin in PINS])
    files = {"torch/lib/libtorch_python.so": "sm_90 sm_130\0"}
    world.pypi("torch", "9.0.0", PINS, cuda="14.0", files=files)
    Path("team/curated").mkdir(parents=True)
    for name, text in CURATED.items():
        Path(f"team/curated/{name}.toml").write_text(text, "utf-8-sig", newline="\r\n")
    monkeypatch.setenv("CUDALOCK_MANIFESTS", "team")
    tables = "--table=toolkits", "--table=builds"
    result = project.run("manifests", "update", *tables, "-o", "team")
    assert result.status == 0, result.text
    return Path("team")


def serve(folder, server, monkeypatch):
    for path in folder.rglob("*.*"):
        server.put(f"/{path.as_posix()}", path.read_bytes())
    monkeypatch.setenv("CUDALOCK_MANIFESTS", f"{server.url}/{folder}/")


def test_a_new_cuda_and_gpu_need_only_data(team, project):
    environment = project.lock(f'framework = "torch"\n{NEW_MACHINE}', "--strict")
    assert (environment.cuda, environment.frameworks) == ("14.0.0", {"torch": "9.0.0"})
    assert environment.support.gpus == ("9.0", "13.0")
    assert environment.support.oldest_driver == "700"
    assert project.run("check", "lock/requirements.txt", "--strict").status == 0


def test_an_older_driver_keeps_clear_of_the_new_cuda(team, project):
    environment = project.lock('framework = "torch"\nmachine = { driver = "580.65.06" }')
    assert environment.cuda.startswith("13.")
    result = project.resolve('framework = "torch>=9"\nmachine = { driver = "580.65.06" }', "--json")
    assert (result.status, "driver-too-old" in result.codes) == (1, True)


def test_two_majors_that_share_their_names_are_not_mixed(team, project):
    Path("requirements.txt").write_text("torch==9.0.0\nnvidia-cuda-runtime==13.0.48\n")
    assert project.run("check", "requirements.txt").status == 1


def test_a_new_variant_index_needs_only_data(team, world, project):
    world.pypi("flint", "1.0+cu140", PINS[:1], cuda="14.0", index="whl/cu140")
    spec = f'framework = "flint"\ncuda = "14"\nindex.forge = "{world.url}/whl"'
    project.write_spec(spec)
    # Some modules read the curated files once in a process.
    command = [sys.executable, "-m", "cudalock", "resolve"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert versions(project.environments[0].pypi)["flint"] == "1.0+cu140"


def test_by_url_and_then_from_the_copy(team, project, server, monkeypatch):
    serve(team, server, monkeypatch)
    spec = f'framework = "torch"\n{NEW_MACHINE}'
    assert project.resolve(spec, "--offline").status == 3
    assert not server.asked_for("^/team/")
    assert project.lock(spec).cuda == "14.0.0"
    server.fail("^/team/", 403, times=9)
    for path in Path(os.environ["CUDALOCK_CACHE_DIR"]).glob("team-manifests/*/index.json"):
        os.utime(path, (0, 0))
    assert "9.0.0" in project.run("builds", "torch").out


def test_an_edit_by_hand_must_be_listed_before_it_is_served(team, project, server, monkeypatch):
    (team / "curated/gpus.toml").write_text("gpus = []")
    serve(team, server, monkeypatch)
    result = project.run("builds", "torch")
    assert (result.status, "cudalock manifests index" in result.err) == (3, True)
    assert project.run("manifests", "index", team).status == 0
    serve(team, server, monkeypatch)
    assert project.run("builds", "torch").status == 0


def test_a_list_cannot_name_a_file_outside_the_folder(project, server, monkeypatch):
    server.put("/team/index.json", b'{"schema": 3, "files": {"../x.jsonl": "00"}}')
    monkeypatch.setenv("CUDALOCK_MANIFESTS", f"{server.url}/team")
    result = project.run("builds", "torch")
    assert (result.status, server.asked_for("jsonl")) == (3, [])


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("notes.txt", "", "is not a folder of manifests"),
        ("index.json", '{"schema": 99}', "its schema is 99"),
        ("curated/toolkits.toml", "toolkit = [{ release = 1 }]", "toolkits.toml is not a manifest"),
    ],
)
def test_a_bad_folder_is_named(project, monkeypatch, name, text, said):
    Path("team", name).parent.mkdir(parents=True)
    Path("team", name).write_text(text)
    monkeypatch.setenv("CUDALOCK_MANIFESTS", "team")
    result = project.run("toolkit", "12.4")
    assert (result.status, said in result.err) == (2, True)


def test_a_lock_says_when_a_framework_is_newer_than_the_manifests(world, project):
    world.pypi("torch", "9.0.0", pins="13.0.2", cuda="13.0")
    said = f"the manifests are from {CATALOG.store.date}, before torch 9.0.0"
    assert said in project.resolve('framework = "torch"').text
    assert "the manifests" not in project.resolve('framework = "torch==2.6.0"').text


def test_old_manifests_are_named_only_beside_what_they_lack(project, monkeypatch):
    later = CATALOG.store.date + timedelta(days=200)
    monkeypatch.setattr("cudalock.manifests.age.today", lambda: later)
    for version, is_said in (("9.0.0", True), ("2.5.1", False)):
        Path("requirements.txt").write_text(f"torch=={version}\n")
        assert ("6 months old" in project.run("check", "requirements.txt").text) == is_said


def test_a_package_newer_than_the_manifests_is_named_beside_an_old_framework(world, project):
    world.pypi("fresh", "2.0", ["torch"], **{"upload-time": "2099-01-01T00:00:00Z"})
    world.pypi("settled", "1.0", ["torch"])
    result = project.resolve('framework = "torch==2.6.0"\npackages = ["fresh", "settled"]')
    assert "before fresh 2.0 came out" in result.text
