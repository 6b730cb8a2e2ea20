"""What doctor says of the loader, beside what the real loader does."""

import subprocess

import pytest

from cudalock.linking import search_paths
from tests.linking.miniature import CUSPARSE, JITLINK, NEW_ABI, NEW_SYMBOL, OLD_ABI
from tests.linking.prefix import problems, put, the
from tests.linking.toolchain import real_dlopen


def test_a_healthy_environment_shows_its_winners(prefix, cuda):
    cuda.install(prefix)
    found = prefix.doctor()
    assert problems(found) == []
    assert found.cuda.startswith("12.9")
    assert [(winner.package, winner.why) for winner in found.libraries] == [
        ("nvidia-cusparse-cu12 12.5.10.65", "its path"),
        ("nvidia-nvjitlink-cu12 12.9.86", "RUNPATH of libcusparse.so.12"),
    ]
    assert real_dlopen(prefix.site / CUSPARSE) == ""


@pytest.mark.parametrize("variable", ["LD_LIBRARY_PATH", "LD_PRELOAD"])
def test_an_older_toolkit_breaks_it_and_the_fix_mends_it(prefix, cuda, tmp_path, variable):
    cuda.install(prefix)
    old = put(tmp_path / "it's$old/libnvJitLink.so.12", cuda.old_jitlink)
    other = put(tmp_path / "it's$kept/libother.so", cuda.gcc.library("libother.so"))
    entries = [path.parent if variable == "LD_LIBRARY_PATH" else path for path in (old, other)]
    variables = {variable: ":".join(map(str, entries))}
    found = prefix.doctor(variables)
    assert NEW_SYMBOL in real_dlopen(prefix.site / CUSPARSE, variables=variables)
    assert problems(found) == [("error", "missing-symbol"), ("error", "shadowed-library")]
    assert NEW_SYMBOL in the(found, "missing-symbol").message
    assert variable in the(found, "shadowed-library").message
    script = f"{the(found, 'shadowed-library').fix}\nprintenv {variable}"
    mended = {variable: subprocess.check_output(["sh", "-c", script], text=True).strip()}
    assert mended == {variable: str(entries[1])}
    assert problems(prefix.doctor(mended)) == []
    assert real_dlopen(prefix.site / CUSPARSE, variables=mended) == ""


def test_a_shadow_that_links_is_a_warning(prefix, cuda, tmp_path):
    cuda.install(prefix)
    other = put(tmp_path / "toolkit/libnvJitLink.so.12", cuda.jitlink)
    found = prefix.doctor({"LD_LIBRARY_PATH": str(other.parent)})
    assert problems(found) == [("warning", "shadowed-library")]


def test_the_environments_own_folder_on_the_path_is_no_shadow(prefix, cuda, tmp_path):
    cuda.install(prefix)
    (tmp_path / "alias").symlink_to((prefix.site / JITLINK).parent)
    assert problems(prefix.doctor({"LD_LIBRARY_PATH": str(tmp_path / "alias")})) == []


def test_wheels_that_do_not_link_name_the_version_that_does(prefix, cuda):
    cuda.install(prefix, jitlink="12.8.93")
    finding = the(prefix.doctor(), "missing-symbol")
    assert NEW_SYMBOL in real_dlopen(prefix.site / CUSPARSE)
    assert (finding.severity, NEW_SYMBOL in finding.message) == ("error", True)
    assert "install" in finding.fix and "nvidia-nvjitlink-cu12==12.9." in finding.fix


def test_rpath_beats_the_library_path(prefix, cuda, tmp_path):
    cuda.install(prefix)
    module = cuda.gcc.library(
        "",
        imports=[NEW_SYMBOL],
        needs=[cuda.jitlink, cuda.cusparse],
        rpath="$ORIGIN/../nvidia/nvjitlink/lib:$ORIGIN/../nvidia/cusparse/lib",
    )
    prefix.wheel("solver", "1.0", {"solver/_core.so": module})
    variables = {
        "LD_LIBRARY_PATH": str(put(tmp_path / "old/libnvJitLink.so.12", cuda.old_jitlink).parent)
    }
    assert real_dlopen(prefix.site / "solver/_core.so", variables=variables) == ""
    assert problems(prefix.doctor(variables)) == []


def test_a_program_is_judged_by_its_own_search(prefix, cuda, tmp_path):
    cuda.install(prefix)
    old = put(tmp_path / "old/libnvJitLink.so.12", cuda.old_jitlink).parent
    assert (
        "libcusparse.so.12" in the(prefix.doctor(program=cuda.program()), "missing-library").message
    )
    own = (prefix.site / CUSPARSE).parent
    assert problems(prefix.doctor(program=cuda.program(runpath=own))) == []
    found = prefix.doctor({"LD_LIBRARY_PATH": str(old)}, program=cuda.program(runpath=own))
    assert the(found, "shadowed-library").severity == "error"
    assert the(found, "shadowed-library").fix.startswith("cudalock run --prefix")


def test_the_system_cache_can_supply_or_shadow(prefix, cuda, tmp_path, monkeypatch):
    old = put(tmp_path / "system/libnvJitLink.so.12", cuda.old_jitlink)
    monkeypatch.setattr(search_paths, "read_cache", lambda *_: {old.name: str(old)})
    prefix.wheel("nvidia-cusparse-cu12", "12.5.10.65", {CUSPARSE: cuda.cusparse})
    assert "ld.so.cache picks" in the(prefix.doctor(), "missing-symbol").message
    cuda.install(prefix)
    assert problems(prefix.doctor()) == []


def test_a_library_that_nothing_has_is_missing(prefix, cuda):
    prefix.wheel("nvidia-cusparse-cu12", "12.5.10.65", {CUSPARSE: cuda.cusparse})
    assert "libnvJitLink.so.12" in real_dlopen(prefix.site / CUSPARSE)
    finding = the(prefix.doctor(), "missing-library")
    assert (finding.severity, "libnvJitLink.so.12" in finding.message) == ("error", True)


def test_a_package_that_does_not_look_where_the_wheels_are(prefix, cuda):
    cuda.install(prefix)
    prefix.wheel("solver", "1.0", {"solver/_core.so": cuda.gcc.library("", needs=[cuda.cusparse])})
    assert "libcusparse.so.12" in real_dlopen(prefix.site / "solver/_core.so")
    assert problems(prefix.doctor()) == [("warning", "missing-library")]


def test_one_of_several_builds_is_enough(prefix, cuda):
    cuda.install(prefix)
    for_12 = cuda.gcc.library("", needs=[cuda.jitlink], rpath="$ORIGIN/../nvidia/nvjitlink/lib")
    for_13 = cuda.gcc.library("", needs=[cuda.gcc.cuda("libnvJitLink.so.13")])
    prefix.wheel("both", "1.0", {"both/lib_cuda129.so": for_12, "both/lib_cuda130.so": for_13})
    assert problems(prefix.doctor()) == []
    prefix.wheel("one", "1.0", {"one/lib_cuda130.so": for_13})
    assert problems(prefix.doctor()) == [
        ("error", "missing-library"),
        ("error", "mixed-cuda-majors"),
    ]


def test_a_symlink_that_fakes_a_soname(prefix, cuda):
    real = cuda.gcc.cuda("libcusolver.so.10", ["cusolverDnCreate"])
    prefix.conda("cudatoolkit", "11.0.3", {"lib/libcusolver.so.10": real})
    (prefix.root / "lib/libcusolver.so.11").symlink_to("libcusolver.so.10")
    assert problems(prefix.doctor()) == [("warning", "fake-soname")]
    wanted = cuda.gcc.cuda("libcusolver.so.11", ["cusolverDnCreate"])
    module = cuda.gcc.library(
        "", imports=["cusolverDnCreate"], needs=[wanted], rpath="$ORIGIN/../../.."
    )
    prefix.wheel("solver", "1.0", {"solver/_core.so": module})
    assert "version `libcusolver.so.11' not found" in real_dlopen(prefix.site / "solver/_core.so")
    finding = the(prefix.doctor(), "fake-soname")
    assert (finding.severity, "is really libcusolver.so.10" in finding.message) == ("error", True)


@pytest.mark.parametrize("folder", ["lib64/stubs", "copied"])
def test_a_stub_driver(prefix, cuda, tmp_path, folder):
    cuda.install(prefix)
    stub = put(tmp_path / folder / "libcuda.so.1", cuda.gcc.library("libcuda.so.1", ["cuInit"]))
    assert problems(prefix.doctor({"LD_LIBRARY_PATH": str(stub.parent)})) == [
        ("error", "stub-library")
    ]


def test_a_working_driver_or_none_is_no_fault(prefix, cuda, tmp_path):
    driver = cuda.gcc.library("libcuda.so.1", ["cuInit"], imports=["ioctl"])
    prefix.wheel(
        "kernels",
        "1.0",
        {"kernels/_c.so": cuda.gcc.library("", imports=["cuInit"], needs=[driver])},
    )
    assert problems(prefix.doctor()) == []
    found = prefix.doctor({"LD_LIBRARY_PATH": str(put(tmp_path / "d/libcuda.so.1", driver).parent)})
    assert problems(found) == []
    assert [winner.soname for winner in found.libraries] == ["libcuda.so.1"]


@pytest.mark.parametrize(
    ("offered", "wanted", "cause"),
    [
        (NEW_ABI, OLD_ABI, "_GLIBCXX_USE_CXX11_ABI=0"),
        (OLD_ABI, NEW_ABI, "_GLIBCXX_USE_CXX11_ABI=1"),
        (NEW_ABI, "_ZN2at4_ops5zeros4callEv", "another build or version of torch"),
    ],
)
def test_an_extension_for_another_torch(prefix, cuda, offered, wanted, cause):
    files = {"torch/lib/libc10.so": cuda.c10(offered), "torch/version.py": "cuda = None\n"}
    prefix.wheel("torch", "2.8.0+cpu", files)
    prefix.wheel("fitting", "1.0", {"fitting/_C.so": cuda.extension(offered)})
    assert problems(prefix.doctor()) == []
    prefix.wheel("flash", "1.0", {"flash/_C.so": cuda.extension(wanted)})
    assert wanted in real_dlopen(prefix.site / "torch/lib/libc10.so", prefix.site / "flash/_C.so")
    finding = the(prefix.doctor(), "abi-mismatch")
    assert (finding.severity, finding.package) == ("error", "flash")
    assert wanted in finding.message and cause in finding.message


def test_a_needed_library_that_is_cut_short(prefix, cuda):
    cuda.install(prefix)
    whole = cuda.jitlink.read_bytes()
    # The loader needs no section table, so it still loads what the model cannot read.
    put(prefix.site / JITLINK, whole[:-100])
    assert real_dlopen(prefix.site / CUSPARSE) == ""
    assert {severity for severity, _ in problems(prefix.doctor())} == {"warning"}
    put(prefix.site / JITLINK, b"")
    assert "file too short" in real_dlopen(prefix.site / CUSPARSE)
    assert "--force-reinstall" in the(prefix.doctor(), "damaged-library").fix


def test_a_dependency_can_load_the_libraries_first(prefix, cuda):
    cuda.install(prefix)
    module = cuda.gcc.library("", needs=[cuda.cusparse])
    first = cuda.gcc.library("", needs=[cuda.cusparse], rpath="$ORIGIN/../../nvidia/cusparse/lib")
    files = {"torch/lib/libtorch_global_deps.so": first, "torch/lib/libc10.so": cuda.c10(NEW_ABI)}
    prefix.wheel("torch", "2.99.0", files | {"torch/version.py": "cuda = '12.9'\n"})
    prefix.wheel("quantize", "1.0", {"quantize/lib.so": module}, requires=["torch>=2"])
    prefix.wheel("arrays", "1.0", {"arrays/lib.so": module}, requires=["cuda-pathfinder"])
    assert problems(prefix.doctor()) == []


def test_one_export_removes_every_shadowing_folder(prefix, cuda, tmp_path):
    cuda.install(prefix)
    runtime = cuda.gcc.cuda("libcudart.so.12")
    prefix.wheel("nvidia-cuda-runtime-cu12", "12.9.79", {"nvidia/rt/libcudart.so.12": runtime})
    put(tmp_path / "a/libnvJitLink.so.12", cuda.jitlink)
    put(tmp_path / "b/libcudart.so.12", runtime)
    found = prefix.doctor({"LD_LIBRARY_PATH": f"{tmp_path}/a:/kept:{tmp_path}/b"})
    fixes = [f.fix.partition("  #")[0] for f in found.findings if f.code == "shadowed-library"]
    assert fixes == ["export LD_LIBRARY_PATH=/kept"] * 2
