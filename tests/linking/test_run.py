import os
import subprocess
import sys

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
    plan = launch(prefix.root)
    assert [finding.code for finding in plan.findings] == ["unchecked"]
    assert (
        real_dlopen("libcusparse.so.12", variables=plan.variables({"LD_LIBRARY_PATH": str(old)}))
        == ""
    )


def test_a_library_that_cannot_load_is_not_forced_on_every_program(prefix, cuda):
    prefix.wheel("nvidia-cusparse-cu12", "12.5.10.65", {CUSPARSE: cuda.cusparse})
    done = cudalock_run(prefix, "--", "true")
    assert (done.returncode, "it needs libnvJitLink.so.12" in done.stderr) == (0, True)
    strict = cudalock_run(prefix, "--strict", "--", "echo", "ran")
    assert (strict.returncode, strict.stdout) == (1, "")


def test_condas_lib_folder_stays_off_the_path(prefix, cuda):
    prefix.conda("libnvjitlink", "12.9.86", {"lib/libnvJitLink.so.12": cuda.jitlink})
    assert launch(prefix.root).prepends.keys() == {"PATH", "LD_PRELOAD"}
    assert launch(prefix.root, preload=False).prepends["LD_LIBRARY_PATH"] == [
        str(prefix.root / "lib")
    ]


def test_usage(project, prefix, cuda):
    cuda.install(prefix)
    assert project.run("run", "--prefix", prefix.root).status == 2
    absent = project.run("run", "--prefix", prefix.root, "--", "no-such-program")
    assert (absent.status, "is not a program" in absent.err) == (2, True)
    listed = project.run("run", "--prefix", prefix.root, "--json").json["libraries"]
    assert listed == [str(prefix.site / JITLINK), str(prefix.site / CUSPARSE)]
