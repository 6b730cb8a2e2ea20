import os
import subprocess
import sys
from pathlib import Path

from cudalock.host import Host
from cudalock.prefixes.activation import activated
from cudalock.run.flow import launch, ordered_libraries
from tests.linking.miniature import CUSPARSE, JITLINK, NEW_SYMBOL
from tests.linking.prefix import Prefix, put
from tests.linking.toolchain import real_dlopen


def run(*command, **variables):
    variables = {**os.environ, "LD_BIND_NOW": "1", **variables}
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def cudalock_run(prefix, *arguments, **variables):
    return run(
        sys.executable, "-m", "cudalock", "run", "--prefix", prefix.root, *arguments, **variables
    )


def test_libraries_come_after_what_they_need(prefix, cuda):
    cuda.install(prefix)
    blas = {"nvidia/cublas/lib/libnvblas.so.12": cuda.gcc.cuda("libnvblas.so.12", ["dgemm_"])}
    prefix.wheel("nvidia-cublas-cu12", "12.9.1.4", blas)
    prefix.wheel("triton", "3.4.0", {"triton/libcupti.so.12": cuda.gcc.cuda("libcupti.so.12")})
    assert ordered_libraries(prefix.root) == [prefix.site / JITLINK, prefix.site / CUSPARSE]


def test_it_beats_a_module_and_a_programs_rpath(prefix, cuda, tmp_path):
    cuda.install(prefix)
    old = put(tmp_path / "old/libnvJitLink.so.12", cuda.old_jitlink).parent
    put(old / "libcusparse.so.12", cuda.cusparse)
    for program, variables in (
        (cuda.program(), {"LD_LIBRARY_PATH": str(old)}),
        (cuda.program(rpath=old), {"LD_LIBRARY_PATH": str(old)}),
        (cuda.program(rpath=old), {"LD_PRELOAD": str(old / "libnvJitLink.so.12")}),
    ):
        assert NEW_SYMBOL in run(program, **variables).stderr
        done = cudalock_run(prefix, "--", program, **variables)
        assert (done.returncode, done.stderr) == (0, "")


def test_only_a_preload_beats_rpath(prefix, cuda, tmp_path):
    cuda.install(prefix)
    old = put(tmp_path / "old/libcusparse.so.12", cuda.gcc.cuda("libcusparse.so.12")).parent
    program = cuda.program(rpath=old)
    assert "cusparseCreate" in cudalock_run(prefix, "--no-preload", "--", program).stderr
    assert cudalock_run(prefix, "--", program).returncode == 0


def test_the_command_keeps_its_arguments_status_and_python(prefix, cuda):
    cuda.install(prefix)
    code = "import sys; print(sys.prefix, sys.argv[1:]); sys.exit(7)"
    done = cudalock_run(prefix, "python", "-c", code, "--json", "a b")
    assert (done.returncode, done.stdout) == (7, f"{prefix.root} ['--json', 'a b']\n")


def test_exports_are_quoted_and_add_no_empty_element(project, cuda, tmp_path):
    prefix = Prefix(tmp_path / "it's$(id)`x`")
    cuda.install(prefix)
    script = project.run("run", "--prefix", prefix.root, "--print").out
    shown = run(
        "sh", "-c", f'{script}\necho "$LD_LIBRARY_PATH"; {cuda.program()}', LD_LIBRARY_PATH=""
    )
    folders = [str((prefix.site / path).parent) for path in (JITLINK, CUSPARSE)]
    assert (shown.returncode, shown.stdout, shown.stderr) == (0, ":".join(folders) + "\n", "")


def test_a_space_in_the_prefix_still_beats_the_library_path(cuda, tmp_path):
    prefix = Prefix(tmp_path / "my env")
    cuda.install(prefix)
    old = put(tmp_path / "old/libnvJitLink.so.12", cuda.old_jitlink).parent
    plan = launch(prefix.root, preload=True, variables={"LD_LIBRARY_PATH": str(old)})
    assert [finding.code for finding in plan.findings] == ["unchecked"]
    assert real_dlopen("libcusparse.so.12", variables=plan.variables) == ""


def test_a_library_that_cannot_load_is_not_forced_on_every_program(prefix, cuda):
    prefix.wheel("nvidia-cusparse-cu12", "12.5.10.65", {CUSPARSE: cuda.cusparse})
    done = cudalock_run(prefix, "--", "true")
    assert (done.returncode, "it needs libnvJitLink.so.12" in done.stderr) == (0, True)
    strict = cudalock_run(prefix, "--strict", "--", "echo", "ran")
    assert (strict.returncode, strict.stdout) == (1, "")


def test_condas_lib_folder_stays_off_the_path(prefix, cuda):
    prefix.conda("libnvjitlink", "12.9.86", {"lib/libnvJitLink.so.12": cuda.jitlink})
    prefix.conda("openssl", "3.5.0", {"lib/libcrypto.so.3": cuda.gcc.cuda("libcrypto.so.3")})
    (folder,) = launch(prefix.root).prepends["LD_LIBRARY_PATH"]
    assert [path.name for path in Path(folder).iterdir()] == ["libnvJitLink.so.12"]
    assert real_dlopen("libnvJitLink.so.12", variables=launch(prefix.root).variables) == ""


def test_nothing_is_preloaded_unless_something_would_shadow_it(prefix, cuda, tmp_path):
    cuda.install(prefix)
    old = put(tmp_path / "old/libnvJitLink.so.12", cuda.old_jitlink).parent

    def preloaded(*command, **variables):
        plan = launch(prefix.root, command, variables={"PATH": os.environ["PATH"], **variables})
        return [Path(path).name for path in plan.prepends.get("LD_PRELOAD", ())]

    assert preloaded("python", LD_LIBRARY_PATH=str(old)) == []
    assert preloaded(str(cuda.program(rpath=tmp_path / "empty"))) == []
    assert preloaded("env", "A=1", str(cuda.program(rpath=old))) == ["libnvJitLink.so.12"]


def test_a_module_with_an_rpath_to_another_copy_gets_the_preload(prefix, cuda, tmp_path):
    cuda.install(prefix)
    old = put(tmp_path / "old/libnvJitLink.so.12", cuda.old_jitlink).parent
    prefix.wheel("own-build", "1.0", {"own/_C.so": Path(cuda.program(rpath=old))})
    assert launch(prefix.root, ["python"]).prepends["LD_PRELOAD"] == [str(prefix.site / JITLINK)]


def test_outside_linux_it_only_activates(prefix, cuda, monkeypatch):
    cuda.install(prefix)
    monkeypatch.setattr("cudalock.run.flow.read_host", lambda **_: Host("osx-arm64", None))
    variables = launch(prefix.root, variables={"PATH": "/usr/bin"}).variables
    assert variables == {"PATH": f"{prefix.root}/bin:/usr/bin", "VIRTUAL_ENV": str(prefix.root)}


def test_windows_is_activated_with_no_shell(prefix, monkeypatch):
    prefix.conda("tool", "1.0", {"etc/conda/env_vars.d/tool.json": b'{"TOOL": "on"}'})
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.delattr(subprocess, "run")
        variables = activated(prefix.root, {})
    assert (variables["TOOL"], variables["CONDA_PREFIX"]) == ("on", str(prefix.root))
    assert str(prefix.root / "Library/bin") in variables["PATH"].split(os.pathsep)


def test_usage(project, prefix, cuda):
    cuda.install(prefix)
    assert project.run("run", "--prefix", prefix.root).status == 2
    absent = project.run("run", "--prefix", prefix.root, "--", "no-such-program")
    assert (absent.status, "is not a program" in absent.err) == (2, True)
    listed = project.run("run", "--prefix", prefix.root, "--json").json["libraries"]
    assert listed == [str(prefix.site / JITLINK), str(prefix.site / CUSPARSE)]
