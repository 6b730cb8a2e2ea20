"""Packages that are built at install time. Their build back end is a few lines of their own."""

import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from cudalock.formats.write.build_script import without_paths
from cudalock.install.building import cause_in
from cudalock.install.built_wheels import cached_wheel, keep_wheel
from tests.installing.conftest import PYTHON
from tests.support import archives
from tests.support.project import versions

CUDA_12 = 'framework = "torch"\ncuda = "12.4"\n'
# The wheel's one module says what its build saw.
BACKEND = """
import os, zipfile
{imports}
def build_wheel(folder, *_, **__):
    with open(os.path.expanduser("~/builds"), "a") as log:
        log.write("built\\n")
    files = {{
        "{module}.py": "print(%r)" % ({seen},),
        "{module}-1.0.dist-info/METADATA": {metadata!r},
        "{module}-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n",
    }}
    record = "{module}-1.0.dist-info/RECORD"
    files[record] = "".join(name + ",,\\n" for name in [*files, record])
    with zipfile.ZipFile(folder + "/{module}-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "{module}-1.0-py3-none-any.whl"
build_editable = build_wheel
"""


def source(name, build_requires=(), imports="", seen="'built'"):
    metadata = archives.metadata(name, "1.0").replace("2.1", "2.2")
    module = name.replace("-", "_")
    return {
        "PKG-INFO": metadata,
        "backend.py": BACKEND.format(module=module, imports=imports, seen=seen, metadata=metadata),
        "pyproject.toml": f'[project]\nname = "{name}"\nversion = "1.0"\n[build-system]\n'
        f'requires = {list(build_requires)}\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    }


def builds():
    return len((Path.home() / "builds").read_text().splitlines())


@pytest.fixture
def kernels(world):
    """It imports torch and a tool while it is built."""
    world.pypi("tool", "1.0", files={"tool.py": "version = '1.0'"})
    world.pypi("ninja", "1.11")
    seen = "' '.join([torch.version.cuda, tool.version, os.environ.get('MAX_JOBS', '')])"
    world.pypi("kernels", "1.0", source=source("kernels", ["torch"], "import tool, torch", seen))
    settings = '[build.kernels]\nrequires = ["tool"]\nvariables = { MAX_JOBS = "4" }'
    return f'packages = ["kernels"]\n{settings}'


def test_it_is_built_against_the_locked_framework_and_tools(world, venv, kernels):
    venv.lock(CUDA_12 + kernels)
    world.pypi("tool", "2.0", files={"tool.py": "version = '2.0'"})
    venv.install()
    assert venv.shell("python -m kernels") == "12.4 1.0 4"
    assert "tool" not in venv.versions


def test_the_wheel_is_cached_until_the_framework_changes(venv, kernels):
    venv.install(CUDA_12 + kernels)
    venv.install(None, "--prefix", "second")
    assert builds() == 1
    venv.install(f'framework = "torch"\ncuda = "12.8"\n{kernels}')
    assert (builds(), venv.shell("python -m kernels")) == (2, "12.8 1.0 4")


def test_a_download_holds_the_build_inputs(world, project, venv, kernels):
    venv.lock(CUDA_12 + kernels)
    assert project.run("download", "-o", "saved").status == 0
    world.server.requests.clear()
    venv.install(None, "--from", "saved")
    assert (venv.shell("python -m kernels"), world.server.requests) == ("12.4 1.0 4", [])


def test_the_printed_commands_build_it_without_cudalock(project, venv, kernels):
    venv.lock(CUDA_12 + kernels)
    commands = project.resolve(None, "--json").json["environments"][0]["install"]
    subprocess.run([sys.executable, "-m", "venv", venv.prefix], check=True)
    log = venv.shell("\n".join(("set -e", *commands, "python -m kernels")))
    assert log.splitlines()[-1] == "12.4 1.0 4", log


def test_a_failed_build_shows_its_cause(world, venv):
    world.pypi("broken", "1.0", source=source("broken", imports="import pkg_absent"))
    venv.lock('packages = ["broken"]')
    finding = venv.refusal()
    assert (finding["code"], "pkg_absent" in finding["message"]) == ("build-failed", True)


@pytest.mark.parametrize("entry", ["mylib @ ./mylib", "-e ./mylib"])
def test_a_local_package_is_built_again_when_it_changes(world, venv, entry):
    Path("mylib").mkdir()
    for word in ("first", "the second"):
        for name, text in (source("mylib", seen=repr(word)) | {"a.cu": word}).items():
            Path("mylib", name).write_text(text)
        venv.install(f'packages = ["{entry}"]')
        assert venv.shell("python -I -m mylib") == word
    assert venv.install()["installed"] == []


def test_the_project_and_its_groups(world, project, venv):
    files = source("app")
    files["pyproject.toml"] += '[dependency-groups]\ndev = ["tqdm"]\ndocs = ["numpy"]\n'
    files["pyproject.toml"] += f'[tool.cudalock]\npython = "{PYTHON}"\n'
    for name, text in files.items():
        Path(name).write_text(text)
    project.lock()
    assert sorted(venv.install()["installed"]) == ["app", "tqdm"]
    venv.install(None, "--no-dev", "--no-project", "--group", "docs")
    assert list(venv.versions) == ["numpy"]
    assert "dev, docs" in venv.refusal("--group", "test")["fix"]


@pytest.fixture
def flash_attn(world):
    for name in ("ninja", "packaging", "psutil", "wheel"):
        world.pypi(name, "1.0")
    world.pypi("flash-attn", "1.0", source=source("flash-attn"))
    for version in ("11.4.0", "14.1.0"):
        world.conda("gxx", version)
    world.conda("cuda-cudart-dev", "12.4.127", depends=["cuda-version 12.4.*"])
    return CUDA_12 + 'packages = ["flash-attn"]\n'


def test_a_recipe_locks_a_toolchain_for_the_specs_gpus(project, flash_attn):
    environment = project.lock(flash_attn + 'machine.gpus = ["A100", "H100"]')
    tools, (build,) = (
        versions(environment.source_builds.toolchain),
        environment.source_builds.packages,
    )
    assert (tools["cuda-nvcc"], tools["gxx"], environment.conda) == ("12.4.131", "11.4.0", ())
    assert build.variables["FLASH_ATTENTION_FORCE_BUILD"] == "TRUE"
    assert build.variables["TORCH_CUDA_ARCH_LIST"] == "8.0;9.0+PTX"
    assert '"left to build.py"' in project.read("requirements.txt")
    # The toolchain is in a stage that is not shipped.
    *_, building, shipped = project.read("Dockerfile").split("\nFROM ")
    assert ("build.py" in building, "build.py" in shipped) == (True, False)
    assert "python /lock/build.py" in project.read("apptainer.def")


@pytest.mark.parametrize(("version", "has_kernels"), [("1.3.8", False), ("2.2.0", True)])
def test_a_release_from_before_its_kernels_is_built_without_them(
    project, world, flash_attn, version, has_kernels
):
    world.pypi("setuptools", "80.0")
    world.pypi("mmcv", version, source=source("mmcv"))
    builds = project.lock(CUDA_12 + 'packages = ["mmcv"]').source_builds
    assert ("MMCV_WITH_OPS" in builds.packages[0].variables) == has_kernels
    assert bool(builds.toolchain) == has_kernels


def test_a_recipe_knows_the_oldest_gpu(project, flash_attn):
    assert "gpu-unsupported" in project.resolve(flash_attn + 'machine.gpus = "T4"', "--json").codes


def test_cuda_12_gets_its_compiler_from_conda(project, flash_attn):
    builds = project.lock(CUDA_12 + "compiler = true").source_builds
    assert (builds.keeps_toolchain, versions(builds.toolchain)["cuda-nvcc"]) == (True, "12.4.131")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"/tools/nvcc/lib", b"$ORIGIN"),
        (b"/tools/nvcc/lib:$ORIGIN/../torch/lib", b"$ORIGIN/../torch/lib"),
        (b"/tools/nvcc/include/cuda.h", b"/__________/include/cuda.h"),
    ],
)
def test_no_path_to_the_toolchain_is_left(before, after):
    cleaned = without_paths(b"\0" + before + b"\0next\0", Path("/tools/nvcc"))
    assert cleaned.split(b"\0")[1] == after
    assert (cleaned.index(b"next"), b"/tools" in cleaned) == (len(before) + 2, False)


def test_the_compilers_error_is_preferred_to_the_build_tools():
    cause = 'kernel.cu(3): error: identifier "x" is undefined'
    assert cause_in(f"nvcc -c kernel.cu\n{cause}\nRuntimeError: Error compiling objects") == cause


def test_any_edit_to_a_local_package_is_installed(world, venv):
    Path("mylib/dist").mkdir(parents=True)
    seen = "open('dist/word').read() + open('linked').read()"
    for name, text in source("mylib", seen=seen).items():
        Path("mylib", name).write_text(text)
    Path("mylib/linked").symlink_to("../outside")
    for inside, outside in ("ab", "cb", "cd"):
        for path, text in ((Path("mylib/dist/word"), inside), (Path("outside"), outside)):
            path.write_text(text)
            os.utime(path, (0, 0))
        venv.install('packages = ["./mylib"]')
        assert venv.shell("python -I -m mylib") == inside + outside
    assert not list(Path("mylib").rglob("__pycache__"))


def test_a_wheel_that_names_its_prefix_serves_no_other(world, venv, kernels):
    world.pypi("kernels", "1.0", source=source("kernels", ["torch"], "import sys", "sys.prefix"))
    venv.install(CUDA_12 + kernels, "--prefix", "first")
    venv.install()
    assert venv.shell("python -m kernels") == str(venv.prefix)


def test_the_paths_of_headers_do_not_tie_a_wheel_to_its_prefix(tmp_path):
    prefix = tmp_path / "env"
    (prefix / "include").mkdir(parents=True)
    (prefix / "include/check.h").write_text("const char *where(void) { return __FILE__; }")
    (tmp_path / "a.c").write_text("#include <check.h>")

    def is_shared(*flags):
        compile_it = ["gcc", "-g", "-shared", "-fPIC", f"-I{prefix}/include", "a.c", *flags]
        subprocess.run(compile_it, cwd=tmp_path, check=True)
        wheel = tmp_path / "a-1-py3-none-any.whl"
        binary = (tmp_path / "a.out").read_bytes()
        wheel.write_bytes(archives.wheel("a", "1", "py3-none-any", "", {"a.so": binary}))
        keep_wheel(wheel, str(len(flags)), prefix)
        return cached_wheel(str(len(flags)), tmp_path / "other") is not None

    assert (is_shared(), is_shared(f"-Wl,-rpath,{prefix}/lib")) == (True, False)


@pytest.mark.parametrize(("gpu", "status"), [("A100", 0), ("H100", 1)])
def test_a_build_with_no_code_for_the_gpu_fails(world, project, venv, gpu, status):
    entry = struct.pack("<H2xIQ12xI8xQ16x", 2, 64, 0, 80, 0)
    binary = b"\x7fELF" + struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry
    files = source("kernels")
    files["backend.py"] = files["backend.py"].replace(
        "files = {", f'files = {{"kernels.bin": {binary!r},', 1
    )
    world.pypi("kernels", "1.0", source=files)
    venv.lock(CUDA_12 + f'packages = ["kernels"]\nmachine.gpus = ["{gpu}"]')
    result = project.run("install", "--no-check")
    assert result.status == status, result.text
    assert ("no code for compute capability 9.0, only for 8.0" in result.text) == bool(status)
