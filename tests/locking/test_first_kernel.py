"""What compiles later has its tools, and the image has what it needs of the driver."""

import os
import subprocess
import sys

import pytest

from cudalock.formats.write.shell import link_commands
from cudalock.lockfile.plan import LinkLibraries
from cudalock.manifests import compilers
from cudalock.manifests.compilers import CompilerRow, range_where
from cudalock.rules.hardware import toolkit_arches
from tests.support.project import versions
from tests.support.world import CATALOG

TOOLS = "lib/python3.11/site-packages/nvidia/cu13"


def variables_of(environment):
    return {variable.name: variable.values for variable in environment.variables}


@pytest.mark.parametrize(
    ("fitting", "expected"),
    [("123", ""), ("23", ">=2"), ("12", "<3"), ("13", "!=2"), ("2", ">=2,<3"), ("", None)],
)
def test_a_range_holds_the_releases_that_fit(fitting, expected):
    rows = [CompilerRow("triton", version, "") for version in "123"]
    assert range_where(rows, lambda row: row.version in fitting) == expected


def test_the_table_of_toolkits_agrees_with_the_measured_compilers():
    compared = 0
    for name in ("nvcc", "nvrtc", "nvjitlink"):
        component = CATALOG.components[name]
        for wheel in map(component.wheel_name, component.majors):
            for row in compilers.rows_of(CATALOG, wheel):
                ((series, gpus),) = row.gpus.items()
                for release in CATALOG.releases_within(series)[:1]:
                    assert set(toolkit_arches(CATALOG, release)) <= set(gpus), row
                    compared += 1
    assert compared > 100


def test_lto_ir_gets_its_linker_or_a_warning(world, project):
    world.pypi("cudf-cu12", "26.2.1", ["nvidia-nvjitlink-cu12"])
    world.pypi("nvidia-nvjitlink-cu12", "12.9.86", tags=["py3-none-manylinux_2_17_x86_64"])
    environment = project.lock('packages = ["cudf-cu12"]\ncuda = "12.8"')
    assert versions(environment.pypi)["nvidia-nvjitlink-cu12"].startswith("12.9.")
    result = project.resolve('packages = ["cudf-cu12"]\nframework = "torch==2.8.0"', "--upgrade")
    assert result.status == 0
    assert "warning[compiler-mismatch]" in result.text
    assert "LTO IR" in result.text


def test_a_package_that_runs_nvcc_is_given_it_and_told_where(world, project):
    world.pypi("flashinfer-python", "0.6.14", ["torch"])
    environment = project.lock('packages = ["flashinfer-python"]')
    tools = {"nvidia-cuda-nvcc", "nvidia-cuda-cccl", "nvidia-curand"}
    assert tools <= versions(environment.pypi).keys()
    assert variables_of(environment)["CUDA_HOME"] == ("{prefix}/etc/cudalock/cuda",)
    assert environment.nvcc_folder == TOOLS
    for name in ("env.sh", "Dockerfile"):
        assert "CUDA_HOME" in project.read(name)
        assert "lib64" in project.read(name)
    assert "command -v g++" in project.read("Dockerfile")


def test_without_any_nvcc_for_it_there_is_a_warning(world, project):
    world.pypi("flashinfer-python", "0.6.14", ["torch"])
    result = project.resolve('packages = ["flashinfer-python"]\ncuda = "12.4"')
    assert result.status == 0
    assert "flashinfer-python 0.6.14 compiles kernels with nvcc" in result.text


@pytest.mark.skipif(sys.platform != "linux", reason="the links are for Linux")
def test_the_links_let_a_real_linker_find_the_wheels_libraries_and_the_driver(tmp_path):
    prefix = tmp_path / "an env"
    tools = prefix / TOOLS
    for folder in ("bin", "include", "lib", "nvvm"):
        (tools / folder).mkdir(parents=True)
    (tools / "bin/nvcc").touch()
    (tools / "include/cuda.h").write_text("int cuInit(unsigned flags);\n")

    def link(output, source, *flags):
        command = ["cc", "-shared", "-fPIC", "-o", output, "-x", "c", "-", *flags]
        subprocess.run(command, input=source, text=True, check=True)

    link(tools / "lib/libcudart.so.13", "void cudaFree() {}", "-Wl,-soname,libcudart.so.13")
    step = LinkLibraries((), (f"{TOOLS}/lib/lib*.so.*", "absent/lib*.so.*"), TOOLS)
    script = "\n".join(link_commands(step, '"$P"'))
    for _ in range(2):
        subprocess.run(["sh", "-ec", script], env={**os.environ, "P": str(prefix)}, check=True)
    home = prefix / "etc/cudalock/cuda"
    assert (home / "bin/nvcc").exists()
    source = "#include <cuda.h>\nvoid cudaFree(); void f() { cudaFree(); cuInit(0); }"
    folders = f"-I{home}/include", f"-L{home}/lib64", f"-L{home}/stubs"
    link(tmp_path / "k.so", source, *folders, "-lcudart", "-lcuda", "-Wl,--no-undefined")
    assert b"libcuda.so.1\0" in (tmp_path / "k.so").read_bytes()
    assert b"libcudart.so.13\0" in (tmp_path / "k.so").read_bytes()


def test_an_image_asks_for_the_locks_driver_and_for_video_only_where_it_is_used(world, project):
    project.lock('framework = "torch==2.8.0"\nmachine.gpus = ["RTX 5090"]')
    assert 'NVIDIA_REQUIRE_CUDA="cuda>=12.0,driver>=570"' in project.read("Dockerfile")
    assert 'CAPABILITIES="compute,utility"' in project.read("Dockerfile")
    assert "--mount=type=cache" in project.read("Dockerfile")
    world.pypi("pynvvideocodec", "2.0.0")
    project.lock('framework = "torch==2.8.0"\npackages = ["pynvvideocodec"]')
    assert 'CAPABILITIES="compute,utility,video"' in project.read("Dockerfile")


def test_a_large_package_is_in_the_stacks_layer_only_if_the_stack_needs_it(world, project):
    world.pypi("assembler", "1.0", size=200 << 20, tags=["py3-none-manylinux_2_17_x86_64"])
    world.pypi("server", "1.0", ["torch"], size=200 << 20, tags=["py3-none-manylinux_2_17_x86_64"])
    world.pypi("torch", "2.8.1", ["assembler"], pins="12.8.1", cuda="12.8")
    project.lock('framework = "torch==2.8.1"\npackages = ["server"]')
    stack = project.read("layer-pip-stack.txt")
    assert ("assembler==" in stack, "server==" in stack) == (True, False)
