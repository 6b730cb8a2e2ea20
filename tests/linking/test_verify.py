import pytest

from cudalock.manifests.catalog import Catalog
from tests.linking.miniature import CUSPARSE, JITLINK, NEW_ABI, NEW_SYMBOL, OLD_ABI
from tests.linking.prefix import content_of
from tests.linking.toolchain import for_another_machine
from tests.support.world import LINUX


@pytest.fixture
def publish(empty_world):
    def wheel(name, files, version="1.0", **details):
        files = {path: content_of(source) for path, source in files.items()}
        return empty_world.pypi(name, version, files=files, tags=(LINUX,), **details)

    return wheel


@pytest.fixture
def verify(project):
    def run(spec, *options):
        # Otherwise `resolve` would refuse these itself.
        project.lock(spec, "--no-read-binaries")
        return project.run("verify", "--json", *options)

    return run


def findings(result):
    return [(f["severity"], f["code"], f["package"]) for f in result.json["findings"]]


def solver(cuda, library):
    return {"solver/_core.so": cuda.gcc.library("", imports=[NEW_SYMBOL], needs=[library])}


def test_it_streams_once_and_then_works_offline(publish, verify, project, cuda, server):
    publish("nvidia-nvjitlink-cu12", {JITLINK: cuda.jitlink}, "12.9.86")
    publish(
        "nvidia-cusparse-cu12",
        {CUSPARSE: cuda.cusparse},
        "12.5.10.65",
        requires=["nvidia-nvjitlink-cu12"],
    )
    publish("pure", {"pure.py": ""})
    first = verify('packages = ["nvidia-cusparse-cu12", "pure"]', "--strict")
    (summary,) = first.json["environments"]
    assert (first.status, summary["libraries"], summary["symbols"]) == (0, 2, 1)
    assert summary["streamed"] == ["nvidia-cusparse-cu12", "nvidia-nvjitlink-cu12"]
    server.requests.clear()
    assert project.run("verify", "--json", "--offline").json == first.json
    assert server.requests == []
    assert "It links." in project.run("verify").out


def test_an_extension_needs_a_newer_library(publish, verify, cuda):
    publish("nvidia-nvjitlink-cu12", {JITLINK: cuda.old_jitlink}, "12.8.93")
    publish("solver", solver(cuda, cuda.jitlink), requires=["nvidia-nvjitlink-cu12"])
    result = verify('packages = ["solver"]')
    assert (result.status, findings(result)) == (1, [("error", "missing-symbol", "solver")])
    assert NEW_SYMBOL in result.out and "Use nvidia-nvjitlink-cu12 12.9." in result.out


def test_the_spec_can_accept_a_finding(publish, verify, cuda):
    publish("nvidia-nvjitlink-cu12", {JITLINK: cuda.old_jitlink}, "12.8.93")
    publish("solver", solver(cuda, cuda.jitlink), requires=["nvidia-nvjitlink-cu12"])
    accept = 'accept = [{ code = "missing-symbol", package = "solver", reason = "unused" }]'
    result = verify(f'packages = ["solver"]\n{accept}')
    assert (result.status, findings(result)) == (0, [("note", "missing-symbol", "solver")])


def test_an_extension_for_another_cuda_major(publish, verify, cuda):
    publish("nvidia-nvjitlink-cu12", {JITLINK: cuda.jitlink}, "12.9.86")
    publish("solver", solver(cuda, cuda.gcc.cuda("libnvJitLink.so.13", [NEW_SYMBOL])))
    assert findings(verify('packages = ["solver"]')) == [("error", "missing-library", "solver")]
    result = verify('packages = ["solver", "nvidia-nvjitlink-cu12"]')
    assert findings(result) == [("error", "mixed-cuda-majors", "solver")]
    assert "libnvJitLink.so.13" in result.out


def test_a_private_copy_provides_nothing(publish, verify, cuda):
    publish("vision", {"vision.libs/libnvJitLink.41118559.so.12": cuda.jitlink})
    publish("solver", solver(cuda, cuda.jitlink))
    assert findings(verify('packages = ["solver", "vision"]')) == [
        ("error", "missing-library", "solver")
    ]


@pytest.mark.parametrize(
    ("needs", "cause"),
    [
        (NEW_ABI, None),
        (OLD_ABI, "_GLIBCXX_USE_CXX11_ABI=0"),
        ("libtorch_cuda_cu.so", "another build"),
    ],
)
def test_an_extension_for_another_torch(publish, verify, cuda, needs, cause):
    publish("torch", {"torch/lib/libc10.so": cuda.c10(NEW_ABI)}, "2.99.0", cuda="cpu")
    is_file = needs.endswith(".so")
    module = (
        cuda.gcc.library("", needs=[cuda.gcc.library(needs)]) if is_file else cuda.extension(needs)
    )
    publish("flash", {"flash/_C.so": module}, requires=["torch"])
    result = verify('cuda = "cpu"\npackages = ["flash"]')
    assert findings(result) == ([("error", "abi-mismatch", "flash")] if cause else [])
    assert not cause or (cause in result.out and needs in result.out)


def test_an_extension_for_a_newer_glibc(publish, verify, cuda):
    libm = cuda.gcc.library("libm.so.6", ["exp10m1"], versions="GLIBC_2.39 { global: *; };")
    publish("nvidia-nvjitlink-cu12", {JITLINK: cuda.jitlink}, "12.9.86")
    module = cuda.gcc.library("", imports=["exp10m1"], needs=[libm, cuda.jitlink])
    publish("solver", {"solver/_core.so": module}, requires=["nvidia-nvjitlink-cu12"])
    assert findings(verify('packages = ["solver"]')) == [("error", "abi-mismatch", "solver")]
    assert findings(verify('packages = ["solver"]\n[machine]\nglibc = "2.39"')) == []


def test_file_collisions(publish, verify, cuda):
    shared = {"nvidia/__init__.py": "", "tests/test_it.py": "one"}
    publish("nvidia-nvjitlink-cu12", {JITLINK: cuda.jitlink} | shared, "12.9.86")
    publish("same", {JITLINK: cuda.jitlink} | shared)
    publish("other", {f"other-1.0.data/platlib/{JITLINK}": cuda.old_jitlink})
    assert findings(verify('packages = ["nvidia-nvjitlink-cu12", "same"]')) == []
    result = verify('packages = ["nvidia-nvjitlink-cu12", "other"]')
    assert (result.status, result.codes, "libnvJitLink.so.12" in result.out) == (
        1,
        {"file-collision"},
        True,
    )


@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])
def test_conda_packages(world, verify, cuda, suffix):
    files = {"lib/libsolver.so": solver(cuda, cuda.jitlink)["solver/_core.so"].read_bytes()}
    world.conda(
        "libsolver",
        "1.0",
        files=files | {"lib/libnvJitLink.so.12": cuda.old_jitlink.read_bytes()},
        suffix=suffix,
    )
    result = verify('conda-packages = ["libsolver"]')
    assert findings(result) == [("error", "missing-symbol", "libsolver")]


def test_what_cannot_be_read_is_unchecked(publish, verify, project, cuda, empty_world, server):
    publish("cut", {"cut/_c.so": cuda.cusparse.read_bytes()[:3000]})
    publish("alien", {"alien/_c.so": for_another_machine(cuda.jitlink.read_bytes())})
    publish("gone", {"gone.py": ""})
    info = "Metadata-Version: 2.2\nName: source\nVersion: 1.0\n"
    empty_world.pypi("source", "1.0", source={"PKG-INFO": info})
    project.lock('packages = ["cut", "alien", "gone", "source"]')
    server.fail("gone.*whl", 404)
    result = project.run("verify", "--json")
    assert sorted(findings(result)) == [
        ("error", "file-gone", "gone"),
        *(("warning", "unchecked", n) for n in ("alien", "cut", "source")),
    ]
    project.lock('packages = ["cut", "alien", "source"]')
    assert "It links" not in project.run("verify").out
    assert (project.run("verify").status, project.run("verify", "--strict").status) == (0, 1)


def test_a_failing_index_is_no_verdict(publish, project, cuda, server):
    publish("solver", solver(cuda, cuda.jitlink))
    project.lock('packages = ["solver"]', "--no-read-binaries")
    assert project.run("verify", "--offline").status == 3
    server.fail("solver.*whl", 403)
    assert project.run("verify").status == 3


def test_other_platforms_and_bad_input(empty_world, verify, project):
    assert project.run("verify").status == 2
    empty_world.pypi("pure", "1.0")
    result = verify('packages = ["pure"]\n[machine]\nplatform = "win-64"')
    assert (result.codes, "link checks are for Linux" in result.out) == ({"unchecked"}, True)
    assert project.run("verify", "--environment", "absent").status == 2


def test_a_framework_of_another_major(world, project):
    environment = project.lock('framework = "torch"\ncuda = "12.4"')
    (torch,) = (package for package in environment.pypi if package.name == "torch")
    known = Catalog().builds["torch", "2.6.0", "linux-64"].hashes.split()[0].ljust(64, "0")
    lock = project.folder / "lock/cudalock.lock"
    lock.write_text(lock.read_text().replace('"12.4.1"', '"11.8.0"').replace(torch.sha256, known))
    assert ("error", "mixed-cuda-majors", "torch") in findings(project.run("verify", "--json"))
