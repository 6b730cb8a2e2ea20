"""What doctor says of packages, their records, the host and a lock."""

import shlex

import pytest

from cudalock.errors import BadInput
from cudalock.host import Gpu, Host
from tests.linking.miniature import CUSPARSE, JITLINK
from tests.linking.prefix import Prefix, problems, put, the
from tests.linking.toolchain import for_another_machine

CURAND = "nvidia/curand/lib/libcurand.so.10"


def with_gpu(driver, name, capability=""):
    return Host("linux-64", "2.36", driver, (Gpu(name, capability),))


def test_two_wheels_own_one_file(prefix, gcc):
    for name, version in (("cu11", "10.3.0.86"), ("cu12", "10.3.5.147")):
        prefix.wheel(
            f"nvidia-curand-{name}",
            version,
            {CURAND: gcc.cuda("libcurand.so.10", [f"curand{name}"]), "nvidia/__init__.py": ""},
        )
    finding = the(prefix.doctor(), "file-collision")
    assert finding.severity == "error"
    assert "libcurand.so.10" in finding.message and "__init__" not in finding.message
    assert "on disk is from nvidia-curand-cu12" in finding.message
    remove, restore = (shlex.split(command) for command in finding.fix.split(" && "))
    assert "uninstall" in remove and "--force-reinstall" in restore
    assert {remove[-1], restore[-1].partition("==")[0]} == {
        "nvidia-curand-cu11",
        "nvidia-curand-cu12",
    }


def test_a_file_that_another_uninstall_took_away(prefix, cuda):
    cuda.install(prefix)
    (prefix.site / CUSPARSE).unlink()
    finding = the(prefix.doctor(), "missing-library")
    assert "has lost libcusparse.so.12" in finding.message
    assert finding.fix.endswith("--force-reinstall --no-deps nvidia-cusparse-cu12==12.5.10.65")


def test_a_changed_file_of_the_same_size_needs_rehashing(prefix, cuda):
    cuda.install(prefix)
    put(prefix.site / JITLINK, cuda.jitlink.read_bytes().replace(b"GCC: ", b"gcc: "))
    assert problems(prefix.doctor()) == []
    assert problems(prefix.doctor(rehash=True)) == [("warning", "file-collision")]


def test_conda_and_pip_each_bring_a_copy(prefix, cuda):
    cuda.install(prefix)
    prefix.conda("libnvjitlink", "12.9.86", {"lib/libnvJitLink.so.12": cuda.jitlink})
    assert problems(prefix.doctor()) == [("error", "duplicate-library")]


def test_a_conda_packages_dist_info_is_no_second_package(prefix):
    info = "lib/python3.11/site-packages/torch-2.5.1.dist-info"
    prefix.conda(
        "pytorch", "2.5.1", {f"{info}/METADATA": "", f"{info}/INSTALLER": "pip"}, "cpu_mkl_1"
    )
    assert problems(prefix.doctor()) == []
    assert problems(prefix.doctor(host=with_gpu("580.65.06", "NVIDIA L4", "8.9"))) == [
        ("warning", "cpu-build")
    ]


def test_the_cuda_13_layout(prefix, gcc):
    jitlink = gcc.cuda("libnvJitLink.so.13", ["nvJitLinkVersion"])
    cusparse = gcc.cuda(
        "libcusparse.so.12", imports=["nvJitLinkVersion"], needs=[jitlink], runpath="$ORIGIN"
    )
    prefix.wheel("nvidia-nvjitlink", "13.0.88", {"nvidia/cu13/lib/libnvJitLink.so.13": jitlink})
    prefix.wheel("nvidia-cusparse", "12.6.3.3", {"nvidia/cu13/lib/libcusparse.so.12": cusparse})
    found = prefix.doctor()
    assert (found.cuda[:4], problems(found), len(found.libraries)) == ("13.0", [], 2)
    assert problems(prefix.doctor(host=with_gpu("535.161.08", "NVIDIA L4", "8.9"))) == [
        ("error", "driver-too-old")
    ]
    assert problems(prefix.doctor(host=with_gpu("580.65.06", "Tesla V100-SXM2-16GB"))) == [
        ("error", "gpu-unsupported")
    ]
    assert problems(prefix.doctor(host=with_gpu("580.65.06", "Unheard Of"))) == [
        ("warning", "unchecked")
    ]


def test_a_truncated_or_foreign_binary_is_unchecked(prefix, cuda):
    prefix.wheel("debugger", "1.0", {"d/attach.so": for_another_machine(cuda.jitlink.read_bytes())})
    found = prefix.doctor()
    assert [(f.severity, f.code) for f in found.findings] == [("note", "unchecked")]
    prefix.wheel("nvidia-cusparse-cu12", "12.5.10.65", {CUSPARSE: cuda.cusparse.read_bytes()[:900]})
    assert problems(prefix.doctor()) == [("warning", "unchecked")]


def test_damaged_records_are_unchecked(prefix, cuda):
    cuda.install(prefix)
    put(prefix.root / "conda-meta/half-1.0-0.json", '{"name": "ha')
    put(prefix.site / "odd-1.0.dist-info/RECORD", "too,many,fields,here\n")
    (prefix.site / "bare-1.0.dist-info").mkdir()
    assert problems(prefix.doctor()) == [("warning", "unchecked")] * 3


def test_a_user_install_hides_a_conda_prefixs_wheel(prefix, cuda, tmp_path):
    cuda.install(prefix)
    user = tmp_path / ".local/lib/python3.11/site-packages"
    prefix.wheel("nvidia-nvjitlink-cu12", "12.9.41", {JITLINK: cuda.jitlink}, site=user)
    assert problems(prefix.doctor({"HOME": str(tmp_path)})) == []
    (prefix.root / "pyvenv.cfg").unlink()
    found = prefix.doctor({"HOME": str(tmp_path)})
    assert any(".local" in f.message and f.code == "shadowed-library" for f in found.findings)


def test_nothing_in_the_environment_runs(prefix, gcc, tmp_path):
    mark = tmp_path / "ran"
    source = f'int creat(); __attribute__((constructor)) void go(void) {{ creat("{mark}", 0600); }}'
    prefix.wheel(
        "nvidia-curand-cu12", "10.3.5.147", {CURAND: gcc.cuda("libcurand.so.10", source=source)}
    )
    put(prefix.site / "start.pth", f"import os; os.mkdir({str(mark)!r})")
    assert len(prefix.doctor().libraries) == 1
    assert not mark.exists()


def test_drift_from_a_lock(project, empty_world, prefix):
    empty_world.pypi("einops", "0.8.0")
    project.lock('packages = ["einops"]')
    lock = project.folder / "lock"
    assert "einops is absent" in the(prefix.doctor(lock=lock), "lock-drift").message
    prefix.wheel("einops", "0.8", {})
    prefix.wheel("extra", "1.0", {})
    assert [(f.severity, f.code) for f in prefix.doctor(lock=lock).findings] == [
        ("note", "lock-drift")
    ]
    other = Prefix(project.folder / "other", python="3.12")
    other.wheel("einops", "0.7.0", {})
    finding = the(other.doctor(lock=lock), "lock-drift")
    assert (
        "Python is 3.12" in finding.message and "einops is 0.7.0 (locked: 0.8.0)" in finding.message
    )
    assert finding.fix.startswith("cudalock install ")


def test_the_command(project, prefix, cuda, monkeypatch, tmp_path):
    cuda.install(prefix)
    monkeypatch.setenv("VIRTUAL_ENV", str(prefix.root))
    monkeypatch.setenv("PATH", "")
    healthy = project.run("doctor")
    assert (healthy.status, "RUNPATH of libcusparse.so.12" in healthy.out) == (0, True)
    monkeypatch.setenv(
        "LD_LIBRARY_PATH", str(put(tmp_path / "t/libnvJitLink.so.12", cuda.jitlink).parent)
    )
    assert project.run("doctor", prefix.root / "bin/python").status == 0
    strict = project.run("doctor", "--strict", "--json")
    assert (strict.status, strict.json["ok"]) == (1, False)
    assert all(finding["fix"] for finding in strict.json["findings"])


def test_bad_input(project, prefix, gcc, tmp_path):
    script = put(tmp_path / "wrapper", "#!/bin/sh\n")
    for arguments, cause in (
        (["absent"], "does not exist"),
        ([tmp_path], "is not a Linux venv or conda prefix"),
        ([prefix.root, "--program", script], "is not an ELF file"),
        ([prefix.root, "--program", "absent"], "is not a program"),
        ([prefix.root, "--lock", "absent"], "does not exist"),
    ):
        result = project.run("doctor", *arguments)
        assert (result.status, cause in result.err) == (2, True), result.text
    with pytest.raises(BadInput, match="for Linux"):
        prefix.doctor(host=Host("win-64", None))
