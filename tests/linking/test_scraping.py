"""The scrapers of binaries, on a loopback index."""

import json
from datetime import date
from pathlib import Path

import pytest

from cudalock.linking.export_rows import exports_of
from cudalock.linking.extension_rows import extensions_of
from cudalock.linking.library_rows import links_of
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.conda_contents import CONDA_CONTENTS
from cudalock.manifests.dependants import releases_of
from tests.linking.miniature import CUSPARSE, JITLINK, NEW_ABI, NEW_SYMBOL, OLD_ABI
from tests.support.world import CATALOG, LINUX

SHARED = "_ZN3c106sharedEv"
EXPORTED = {"9.0.0": [SHARED, OLD_ABI], "9.1.0": [SHARED, NEW_ABI], "9.2.0": [SHARED, OLD_ABI]}


@pytest.fixture
def index(empty_world):
    empty_world.pypi("cuda-toolkit", "13.0.0")
    for subdir in ("linux-64", "linux-aarch64"):
        empty_world.conda("python", "3.11.0", subdir=subdir)
    return empty_world


@pytest.fixture
def publish_torch(index, gcc):
    libraries = {v: gcc.library("libc10.so", names).read_bytes() for v, names in EXPORTED.items()}

    def publish(version, **listed):
        files = {"torch/lib/libc10.so": libraries[version]}
        index.pypi("torch", version, cuda="13.0", files=files, **listed)

    return publish


def contents(folder):
    paths = Path(folder).rglob("*")
    return {str(p.relative_to(folder)): p.read_bytes() for p in paths if p.is_file()}


def packages_read(server):
    return {path.rpartition("/")[2] for path in server.asked_for(r"whl$|\.conda$")}


def test_a_poorer_index_takes_nothing_away(project, publish_torch):
    for version in EXPORTED:
        publish_torch(version)
    assert project.run("manifests", "extensions", "torch", "-o", "out").status == 0
    known = exports_of(Catalog(Path("out"))).releases("torch", "linux-64")
    assert known.keys() == {*exports_of(CATALOG).releases("torch", "linux-64"), *EXPORTED}
    for version, names in EXPORTED.items():
        assert [name for name in (SHARED, OLD_ABI, NEW_ABI) if known[version].has(name)] == names
    assert (known["2.5.1"].has(OLD_ABI), known["2.5.1"].has(NEW_ABI)) == (True, False)


def test_releases_give_the_same_bytes_in_any_order(project, index, publish_torch):
    first, second, third = EXPORTED
    results = []
    for number, order in enumerate([(first, second, third), (third, first, second)]):
        for version in order:
            # The index has one release at a time.
            index.forget("torch")
            publish_torch(version)
            result = project.run("manifests", "update", "torch", "-o", f"out{number}")
            assert result.status == 0, result.text
        results.append(contents(f"out{number}"))
    assert results[0] == results[1]
    assert results[0]["exports/torch.jsonl"].count(b"\n") == 3


def test_a_new_release_only_adds_lines(project, publish_torch):
    publish_torch("9.0.0")
    project.run("manifests", "update", "-o", "out")
    before = contents("out")
    publish_torch("9.1.0")
    project.run("manifests", "update", "-o", "out")
    after = contents("out")
    del before["index.json"]
    assert all(after[name].startswith(text) for name, text in before.items())
    row = json.loads(after["exports/torch.jsonl"].splitlines()[-1])
    assert (row["after"], row["added"], row["removed"]) == ("9.0.0", 1, 1)


def test_exports_that_lost_a_row_in_a_merge_are_refused(project, publish_torch):
    for version in EXPORTED:
        publish_torch(version)
    project.run("manifests", "extensions", "torch", "-o", "out")
    path = Path("out/exports/torch.jsonl")
    first, _, last = path.read_text().splitlines(keepends=True)
    path.write_text(first + last)
    with pytest.raises(Exception, match=r"9\.2\.0 does not follow"):
        exports_of(Catalog(Path("out"))).releases("torch", "linux-64")


def test_the_date_is_that_of_the_index_and_only_a_whole_refresh_moves_it(
    project, server, publish_torch
):
    def date_after(*arguments):
        project.run("manifests", "update", "-o", "out", *arguments)
        return Catalog(Path("out")).store.date

    publish_torch("9.0.0", **{"upload-time": "2099-03-04T05:00:00Z"})
    assert date_after("torch") == CATALOG.store.date
    server.fail("/simple/vllm/", 403, times=1)
    assert date_after() == CATALOG.store.date
    assert date_after() == date(2099, 3, 4)


def test_a_refresh_says_first_how_much_it_will_read(project, server, publish_torch):
    publish_torch("9.0.0", size=400_000_000)
    said = project.run("manifests", "update", "-o", "out", "--dry-run").out
    assert said == "Files to read: 4; at most 1.20 GB.\n"
    assert (packages_read(server), Path("out").exists()) == (set(), False)
    assert project.run("manifests", "update", "-o", "out").err.startswith(said)


def test_a_refresh_goes_on_where_it_stopped(project, index, cuda, server):
    names = "nvidia-nvjitlink-cu12", "nvidia-cusparse-cu12", "libnvfatbin"
    for version in ("12.98.1", "12.98.2"):
        index.pypi(names[0], version, files={JITLINK: cuda.jitlink.read_bytes()}, tags=(LINUX,))
    index.pypi(names[1], "12.98.3", files={CUSPARSE: cuda.cusparse.read_bytes()}, tags=(LINUX,))
    fatbin = cuda.gcc.cuda("libnvfatbin.so.12", ["nvFatbinCreate"]).read_bytes()
    files = {"lib/libnvfatbin.so.12": fatbin, "lib/stubs/libnvfatbin.so": fatbin}
    index.conda(names[2], "12.98.4", files=files)

    def scrape():
        server.requests.clear()
        result = project.run("manifests", "links", *names, "-o", "out", "--json")
        return result.status, result.json["changed"], packages_read(server)

    server.fail("12.98.3.*whl", 403, times=1)
    assert scrape()[:2] == (3, 3)
    assert scrape() == (0, 1, {f"nvidia_cusparse_cu12-12.98.3-{LINUX}.whl"})
    written = contents("out")
    assert scrape() == (0, 0, set())
    assert contents("out") == written

    links = links_of(Catalog(Path("out")))
    cusparse = links.of_release("pypi", names[1], "12.98.3", "linux-64", "")
    assert [each.imports for each in cusparse.all_needs()] == [{"libnvJitLink.so.12": NEW_SYMBOL}]
    assert cusparse.exports == {"libcusparse.so.12": "cusparseCreate"}
    found = links.of_release("conda", names[2], "12.98.4", "linux-64", "")
    assert [each.path for each in found.all_needs()] == ["lib/libnvfatbin.so.12"]


def test_extensions_give_the_same_bytes_in_any_order(project, index, cuda):
    for name, symbol in (("first", NEW_ABI), ("second", OLD_ABI)):
        files = {f"{name}/_C.so": cuda.extension(symbol).read_bytes(), f"{name}/__init__.py": ""}
        index.pypi(name, "1.0", ["torch"], files=files, tags=(LINUX,))
    for folder, order in (("a", ("first", "second")), ("b", ("Second", "first"))):
        for name in order:
            assert project.run("manifests", "extensions", name, "-o", folder).status == 0
    assert contents("a") == contents("b")
    facts = extensions_of(Catalog(Path("a"))).of_release("second", "1.0", "linux-64")
    assert [needs.imports for needs in facts.all_needs()] == [{"torch": f"{OLD_ABI} libc10.so"}]


def test_a_damaged_binary_gets_no_row(project, index, cuda):
    files = {"broken/_C.so": cuda.extension(OLD_ABI).read_bytes()[:2000]}
    index.pypi("broken", "1.0", ["torch"], files=files, tags=(LINUX,))
    result = project.run("manifests", "extensions", "broken", "-o", "out", "--json")
    assert (result.codes, list(contents("out"))) == ({"unchecked"}, ["index.json"])


def test_a_name_that_the_index_lacks_is_an_error(project, index):
    result = project.run("manifests", "update", "vlm", "-o", "out")
    assert (result.status, "vlm" in result.err) == (3, True)


def test_a_new_driver_adds_only_its_new_symbols(project, index, gcc):
    stub = gcc.library("libcuda.so.1", ["cuInit", "cuGreenCtxDestroy", "cuFuture"]).read_bytes()
    files = {"targets/x86_64-linux/lib/stubs/libcuda.so": stub}
    index.conda("cuda-driver-dev_linux-64", "99.1.0", files=files)
    assert project.run("manifests", "update", "-o", "out").status == 0
    since = exports_of(Catalog(Path("out"))).driver_series("libcuda")
    assert since == exports_of(CATALOG).driver_series("libcuda") | {"cuFuture": "99.1"}
    assert since["cuGreenCtxDestroy"] == "12.4"


def test_a_conda_build_of_a_framework(project, index):
    files = {"lib/libtorch_python.so": "\0sm_80 sm_90 compute_90\0"}
    index.conda("pytorch", "9.0.0", "cuda130_0", ["__cuda"], "torch", ["sympy"], files)
    assert project.run("manifests", "conda", "pytorch", "-o", "out").status == 0
    (row,) = Catalog(Path("out")).store.rows(CONDA_CONTENTS, containing="cuda130_0")
    assert (row.cubins, row.ptx) == (("8.0", "9.0"), ("9.0",))
    assert "Requires-Dist: sympy" in "".join(row.metadata.values())


def test_what_a_much_used_package_requires(project, index):
    index.pypi("vllm", "99.0", ["torch==9.0.0", "unheard-of"], python=">=3.12")
    assert project.run("manifests", "update", "vllm", "-o", "out").status == 0
    known = releases_of(Catalog(Path("out")), "vllm")
    assert (known["99.0"].requires, known["99.0"].python) == (("torch==9.0.0",), "3.12")
    assert known.keys() > releases_of(CATALOG, "vllm").keys()


def test_an_old_library_that_nothing_pins_is_read_only_when_named(project, index):
    index.pypi("nvidia-cudnn-cu12", "9.0.0.1", tags=(LINUX,))
    index.pypi(
        "nvidia-cudnn-cu12", "9.99", tags=(LINUX,), **{"upload-time": "2099-01-01T00:00:00Z"}
    )
    for names, due in (([], 1), (["nvidia-cudnn-cu12"], 2)):
        assert project.run("manifests", "links", *names, "--dry-run", "--json").json["due"] == due
