"""The shipped manifests, the commands that show them, and the scraper."""

import json
from pathlib import Path

import pytest

from cudalock.manifests import store
from cudalock.manifests.catalog import Catalog
from tests.support.project import versions
from tests.support.world import CATALOG, LINUX


@pytest.mark.parametrize(
    ("release", "cublas"),
    [("11.3.0", "11.4.2.10064"), ("12.4.1", "12.4.5.8"), ("13.2.1", "13.4.0.1")],
)
def test_toolkit_shows_component_versions(project, release, cublas):
    (found,) = project.run("toolkit", release, "--json").json["releases"]
    assert found["components"]["cublas"] == cublas
    assert cublas in project.run("toolkit", release).out


def test_an_unknown_toolkit(project):
    assert project.run("toolkit", "12.7").status == 2


def test_builds_lists_those_of_a_series(project):
    builds = project.run("builds", "pytorch", "--cuda", "cu124", "--json").json["builds"]
    assert {b["version"] for b in builds if b["index"] == "pypi"} == {"2.5.0", "2.5.1", "2.6.0"}


@pytest.mark.parametrize(
    ("package", "version", "cuda", "needs"),
    [
        ("torch", "1.10.2", "10.2", {}),
        ("torch", "2.0.1", "11.7", {}),
        ("tensorflow", "2.5.0", "11.2", {"cusolver": "libcusolver.so.11"}),
        ("ctranslate2", "4.5.0", "12", {"cublas": "libcublas.so.12"}),
    ],
)
def test_shipped_builds(package, version, cuda, needs):
    build = CATALOG.builds[package, version, "linux-64"]
    assert build.cuda == cuda
    assert needs.items() <= build.needs.items()


@pytest.mark.parametrize("name", ["toolkits", "providers", "builds"])
def test_scraped_files_name_their_sources_and_no_address(name):
    text = (store.SHIPPED / f"{name}.json").read_text()
    manifest = json.loads(text)
    assert manifest["sources"] and manifest["date"] and manifest["rows"]
    assert "://" not in text


@pytest.fixture
def future(world):
    """A toolkit release and a torch that the shipped manifests cannot know."""
    pins = ["nvidia-cuda-runtime==13.99.1", "nvidia-cublas==13.99.2"]
    for pin in pins:
        world.pypi(*pin.split("=="))
    world.pypi("cuda-toolkit", "13.99.0", [f'{pin}.*; extra == "all"' for pin in pins])
    files = {"torch/lib/libtorch_python.so": "sm_80 sm_90 compute_90\0"}
    world.pypi("torch", "9.0.0", pins, cuda="13.99", files=files, tags=[LINUX])
    return world


def test_a_release_newer_than_the_manifests_is_classified(future, project):
    environment = project.lock('framework = "torch"')
    assert (environment.cuda, versions(environment.pypi)["torch"]) == ("13.99.0", "9.0.0")


def test_update_adds_rows_the_same_way_each_time(future, project):
    for folder in ("a", "b"):
        assert project.run("manifests", "update", "-o", folder).status == 0
    assert Path("a/builds.json").read_bytes() == Path("b/builds.json").read_bytes()
    assert project.run("manifests", "update").status == 0
    newest = project.run("builds", "torch", "--json").json["builds"][0]
    assert (newest["version"], newest["cuda"], newest["ptx"]) == ("9.0.0", "13.99", ["9.0"])
    assert "13.99.2" in project.run("toolkit", "13.99").out


def test_a_failing_source_keeps_its_rows(future, project):
    future.server.fail("/simple/torch/", 403)
    result = project.run("manifests", "update", "--rescan", "--json")
    assert (result.status, "source-failed" in result.codes) == (3, True)
    assert "2.5.1" in project.run("builds", "torch").out


@pytest.mark.parametrize("by_url", [False, True])
def test_redistrib_json_outranks_and_disagreement_is_reported(future, project, by_url):
    name = "redistrib_13.99.0.json"
    text = json.dumps({"cuda_cudart": {"version": "13.99.1"}, "libcublas": {"version": "13.99.3"}})
    Path(name).write_text(text)
    future.server.put("/redist/", f'<a href="{name}">{name}</a>'.encode())
    future.server.put(f"/redist/{name}", text.encode())
    result = project.run(
        "manifests", "update", "--redist", f"{future.url}/redist/" if by_url else "."
    )
    assert "CUDA 13.99.0, cuBLAS: 13.99.3 (NVIDIA redistrib JSON); 13.99.2" in result.err


def test_a_copy_of_an_older_schema_is_ignored(tmp_path):
    (tmp_path / "builds.json").write_text('{"schema":1,"date":"2999-01-01","sources":[],"rows":[]}')
    assert Catalog(tmp_path).builds == CATALOG.builds


def test_update_reads_a_companions_range_and_pythons(future, project):
    tags = [f"cp{v}-cp{v}-manylinux_2_17_x86_64" for v in ("39", "312")]
    future.pypi("torchvision", "9.0.0", ["torch (==9.0.0+cu139)"], cuda="13.9", tags=tags)
    assert project.run("manifests", "update").status == 0
    newest = project.run("builds", "torchvision", "--json").json["builds"][0]
    assert (newest["framework-range"], newest["pythons"]) == ("==9.0.0", ["3.9", "3.12"])


def test_curated_builds_name_their_sources_and_occur_once():
    curated = store.read_curated_builds()
    assert {key for row in curated.rows for key in row.source.split()} <= curated.sources.keys()
    keys = {(r.package, r.version, r.platform, r.index, r.variant) for r in curated.rows}
    assert len(keys) == len(curated.rows)
