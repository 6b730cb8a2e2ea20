"""The shipped manifests, the commands that show them, and the scraper."""

import json
import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from cudalock.linking.export_rows import DRIVERS, EXPORTS
from cudalock.linking.extension_rows import CONDA_EXTENSIONS, EXTENSIONS
from cudalock.linking.library_rows import LINKS
from cudalock.manifests import saving, store
from cudalock.manifests.build_rows import SOURCE_BUILDS
from cudalock.manifests.catalog import BUILDS, PROVIDERS, TOOLKITS, Catalog
from cudalock.manifests.compilers import COMPILERS
from cudalock.manifests.conda_contents import CONDA_CONTENTS
from cudalock.manifests.dependants import DEPENDANTS
from cudalock.manifests.modules import MODULES
from cudalock.manifests.proofs import PROOFS
from cudalock.manifests.sdists import SDISTS
from cudalock.manifests.symbol_lists import SYMBOLS
from tests.support.project import versions
from tests.support.world import CATALOG, LINUX

TABLES = [
    *(TOOLKITS, PROVIDERS, BUILDS, LINKS, EXPORTS, DRIVERS, SYMBOLS),
    *(EXTENSIONS, CONDA_EXTENSIONS, CONDA_CONTENTS, DEPENDANTS),
    *(COMPILERS, SOURCE_BUILDS, MODULES, SDISTS, PROOFS),
]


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


def test_the_shipped_rows_hold_no_address_and_no_long_line():
    paths = store.SHIPPED.rglob("*.jsonl")
    lines = [line for path in paths for line in path.read_bytes().splitlines()]
    assert len(lines) > 10_000
    assert max(map(len, lines)) < 100_000
    assert not [line for line in lines if b"://" in line]


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.name)
def test_the_shipped_rows_are_as_a_refresh_would_write_them(table):
    paths = [
        path for part in CATALOG.store.parts(table) for path in CATALOG.store.paths(table, part)
    ]
    assert paths
    for path in paths:
        rows = store.read_rows(path, table.row)
        assert saving.encode_rows(saving.in_order(table, reversed(rows))) == path.read_bytes()


@pytest.fixture
def future(world):
    """A toolkit release and a torch that the shipped manifests cannot know."""
    pins = ["nvidia-cuda-runtime==13.99.1", "nvidia-cublas==13.99.2"]
    for pin in pins:
        world.pypi(*pin.split("=="))
    world.pypi("cuda-toolkit", "13.99.0", [f'{pin}.*; extra == "all"' for pin in pins])
    files = {"torch/lib/libtorch_python.so": "sm_80 sm_90 compute_90\0"}
    world.pypi("torch", "9.0.0", pins, cuda="13.99", files=files, tags=[LINUX])
    world.conda("python", "3.11.0", subdir="linux-aarch64")
    return world


def test_a_release_newer_than_the_manifests_is_classified(future, project):
    environment = project.lock('framework = "torch"')
    assert (environment.cuda, versions(environment.pypi)["torch"]) == ("13.99.0", "9.0.0")


def test_update_adds_rows_the_same_way_each_time(future, project):
    for folder in ("a", "b"):
        assert project.run("manifests", "update", "-o", folder).status == 0
    assert Path("a/index.json").read_bytes() == Path("b/index.json").read_bytes()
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


def test_the_copies_that_an_earlier_release_cached_are_passed_over(future, project):
    own = Path(os.environ["CUDALOCK_CACHE_DIR"], "manifests")
    own.mkdir(parents=True)
    for name in ("builds", "toolkits", "links", "exports", "extensions"):
        (own / f"{name}.json").write_text('{"schema":2,"date":"2999-01-01","sources":[],"rows":[]}')
    assert Catalog(own).builds == CATALOG.builds
    assert project.lock('framework = "torch==2.6.0"').frameworks == {"torch": "2.6.0"}
    assert project.run("manifests", "update").status == 0


def test_another_folder_can_add_a_row_and_cannot_change_one(tmp_path):
    shipped = CATALOG.builds["torch", "2.5.1", "linux-64"]
    same_files = replace(shipped, cuda="11.8")
    other_files = replace(shipped, cuda="11.7", hashes="00000000")
    newer = replace(shipped, version="9.0", hashes="11111111")
    saving.add_rows(tmp_path, BUILDS, [same_files, other_files, newer])
    assert Catalog(tmp_path).builds == {**CATALOG.builds, ("torch", "9.0", "linux-64"): newer}


def test_a_wheel_for_a_later_python_joins_its_release(tmp_path):
    shipped = CATALOG.builds["torch", "2.5.1", "linux-64"]
    wider = replace(shipped, hashes=f"{shipped.hashes} ffffffff", pythons=("3.99",))
    for name, rows in {"a": (shipped, wider), "b": (wider, shipped)}.items():
        for row in rows:
            saving.add_rows(tmp_path / name, BUILDS, [row])
        assert (tmp_path / name / "builds/torch.jsonl").read_bytes() == saving.encode_rows([wider])
    assert Catalog(tmp_path / "a").builds["torch", "2.5.1", "linux-64"] == wider


def test_a_damaged_file_is_named(project):
    path = Path(os.environ["CUDALOCK_CACHE_DIR"], "manifests/builds/torch.jsonl")
    path.parent.mkdir(parents=True)
    path.write_text("<<<<<<< HEAD\n")
    result = project.run("builds", "torch")
    assert (result.status, str(path) in result.err) == (2, True)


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
