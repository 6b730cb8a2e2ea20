"""No manifest has these packages, so `resolve` reads their binaries, which are real ones."""

import struct
import zipfile
from io import BytesIO
from pathlib import Path

import pytest

from tests.linking.toolchain import real_dlopen
from tests.support.project import versions
from tests.support.world import LINUX

OLD, NEW = "_ZN3c103oldEv", "_ZN3c103newEv"
TORCH = 'framework = "torch"\npackages = ["fast-ops"]\n'
ALONE = 'packages = ["fast-ops"]\n'


@pytest.fixture
def publish(world):
    def wheel(version, requires=(), name="fast-ops", **libraries):
        files = {f"fast_ops/{stem}.so": path.read_bytes() for stem, path in libraries.items()}
        world.pypi(name, version, requires, files=files, tags=[LINUX])

    return wheel


@pytest.fixture
def on_torch(world, gcc):
    """Publish two torches that export different symbols, and return a maker of extensions."""
    for version, symbol in (("9.1.0", OLD), ("9.2.0", NEW)):
        files = {"torch/lib/libc10.so": gcc.library("libc10.so", [symbol]).read_bytes()}
        files["torch/lib/libtorch_python.so"] = gcc.library(
            "libtorch_python.so", source='char flags[] = "sm_70 sm_75 sm_80 sm_86 sm_90";'
        ).read_bytes()
        world.pypi("torch", version, cuda="12.8", pins="12.8.1", files=files)
    return lambda symbol: gcc.library(
        "", ["PyInit__C"], [symbol], needs=[gcc.library("libc10.so", [symbol])]
    )


def on_cuda(gcc, soname, symbol):
    return gcc.library("", ["PyInit__C"], [symbol], needs=[gcc.cuda(soname, [symbol])])


def with_kernels(gcc, cubins=(), ptx=()):
    """`ptx` holds pairs of a compute capability and a PTX version."""
    entries = [(2, arch, (0, 0)) for arch in cubins] + [(1, *each) for each in ptx]
    body = b"".join(
        struct.pack("<H2xIQI4xHHI8xQ8xQ", kind, 64, 0, 0, minor, major, arch, 0, 0)
        for kind, arch, (major, minor) in entries
    )
    section = ",".join(map(str, struct.pack("<I2xHQ", 0xBA55ED50, 16, len(body)) + body))
    source = f'__attribute__((section(".nv_fatbin"))) char kernels[] = {{{section}}};'
    runtime = gcc.cuda("libcudart.so.12", ["cudaMalloc"])
    return gcc.library("", ["PyInit__C"], ["cudaMalloc"], needs=[runtime], source=source)


def assert_loads(world, environment):
    for package in environment.pypi:
        body, _ = world.server.files[f"/files/simple/{package.file}"]
        zipfile.ZipFile(BytesIO(body)).extractall("site")
    paths = (Path("site", name).resolve() for name in ("torch/lib/libc10.so", "fast_ops/_C.so"))
    assert real_dlopen(*paths) == ""


def test_the_framework_is_held_back(world, project, publish, on_torch):
    publish("1.0", _C=on_torch(OLD))
    result = project.resolve(TORCH)
    assert "held-back" in result.text and "fast-ops" in result.err
    assert project.environments[0].frameworks == {"torch": "9.1.0"}
    assert_loads(world, project.environments[0])


def test_the_package_steps_back(world, project, publish, on_torch):
    publish("1.0", _C=on_torch(OLD))
    publish("2.0", _C=on_torch(NEW))
    environment = project.lock('framework = "torch==9.1.0"\npackages = ["fast-ops"]')
    assert versions(environment.pypi)["fast-ops"] == "1.0"
    assert_loads(world, environment)


def test_a_pair_that_cannot_link_is_refused(project, publish, on_torch):
    publish("1.0", _C=on_torch(OLD))
    result = project.resolve('framework = "torch==9.2.0"\npackages = ["fast-ops"]')
    assert (result.status, "fast-ops" in result.err, project.contents()) == (1, True, {})


def test_an_undeclared_library_is_added_and_sets_the_major(project, publish, gcc):
    publish("1.0", _C=on_cuda(gcc, "libcublas.so.12", "cublasCreate_v2"))
    environment = project.lock(ALONE)
    assert environment.cuda.startswith("12.")
    assert "nvidia-cublas-cu12" in versions(environment.pypi)
    assert "LD_LIBRARY_PATH" in project.read("env.sh")


def test_an_import_that_always_runs_is_added(world, project, gcc):
    optional = "try:\n    import scipy\nexcept ImportError:\n    pass\ndef f():\n    import tqdm\n"
    files = {
        "fast_ops/_C.so": on_cuda(gcc, "libcublas.so.12", "cublasCreate_v2").read_bytes(),
        "fast_ops/__init__.py": f"from .core import config\n{optional}".encode(),
        "fast_ops/core/__init__.py": b"from ..unparsed import *\ntry: import psutil\nexcept: raise",
        "fast_ops/core/config.py": b"def load():\n    from yaml.loader import Loader\nload()",
        "fast_ops/unparsed.py": b"def (",
        "fast_ops/unused.py": b"import einops",
    }
    world.pypi("fast-ops", "1.0", files=files, tags=[LINUX])
    offered = {"einops", "psutil", "pyyaml", "scipy", "tqdm"}
    for name in offered:
        world.pypi(name, "1.0")
    assert offered & set(versions(project.lock(ALONE).pypi)) == {"psutil", "pyyaml"}


def test_a_library_that_python_code_is_known_to_open_is_added(world, project, publish, gcc):
    world.pypi("nvidia-helper", "1.0")
    publish("26.6.0", ["nvidia-helper"], "libcudf-cu12", _C=with_kernels(gcc, [80]))
    environment = project.lock('packages = ["libcudf-cu12"]')
    assert "nvidia-nvjitlink-cu12" in versions(environment.pypi)


def test_a_release_for_another_major_loses(project, publish, gcc):
    publish("1.0", _C=on_cuda(gcc, "libcudart.so.12", "cudaMalloc"))
    publish("2.0", _C=on_cuda(gcc, "libcudart.so.13", "cudaMalloc"))
    assert versions(project.lock(ALONE + "machine.driver = 535").pypi)["fast-ops"] == "1.0"


def test_a_refusal_names_the_library_of_an_older_major(project, publish, gcc):
    for version in ("1.0", "2.0"):
        publish(version, _C=on_cuda(gcc, "libcudart.so.11.0", "cudaMalloc"))
    result = project.resolve(ALONE + 'cuda = "12.4"')
    assert (result.status, "libcudart.so.11.0" in result.err) == (1, True)


def test_a_symbol_that_the_driver_lacks(project, publish, gcc):
    for version, symbol in (("1.0", "cuInit"), ("2.0", "cuGreenCtxDestroy")):
        driver = gcc.library("libcuda.so.1", [symbol])
        publish(version, _C=gcc.library("", ["PyInit__C"], [symbol], needs=[driver]))
    assert versions(project.lock(ALONE + "machine.driver = 535").pypi)["fast-ops"] == "1.0"
    newer = project.lock(ALONE + "machine.driver = 560", "--upgrade")
    assert versions(newer.pypi)["fast-ops"] == "2.0"


def test_a_release_with_no_code_for_the_gpu_loses(project, publish, gcc):
    publish("1.0", _C=with_kernels(gcc, [70, 80]))
    publish("2.0", _C=with_kernels(gcc, [80, 90]))
    assert versions(project.lock(ALONE + 'machine.gpus = "V100"').pypi)["fast-ops"] == "1.0"


def test_the_locks_gpus_are_those_of_all_its_binaries(project, publish, gcc):
    publish("1.0", _C=with_kernels(gcc, [80], ptx=[(90, (8, 4))]))
    support = project.lock(TORCH).support
    assert "8.0" in support.gpus and not {"7.0", "7.5"} & set(support.gpus)


def test_a_system_library_is_a_note_and_goes_in_the_image(project, publish, gcc):
    needs = [gcc.cuda("libcudart.so.12"), gcc.library("libnuma.so.1")]
    publish("1.0", _C=gcc.library("", ["PyInit__C"], needs=needs))
    result = project.resolve(ALONE, "--strict")
    assert (result.status, "libnuma.so.1" in result.text) == (0, True), result.text
    assert "libnuma1" in project.read("Dockerfile")


def test_unread_binaries_are_named_and_read_by_the_next_run(project, publish, on_torch):
    publish("1.0", ["torch"], _C=on_torch(OLD))
    assert project.resolve(TORCH, "--no-read-binaries", "--strict").status == 1
    assert "Not checked: " in (out := project.resolve(None, "--no-read-binaries").out)
    assert "fast-ops" in out.partition("Not checked: ")[2].partition("\n")[0]
    assert project.environments[0].frameworks == {"torch": "9.2.0"}
    assert "torch: 9.2.0 -> 9.1.0" in project.resolve().out


def test_a_binary_is_read_once(world, project, publish, on_torch):
    publish("1.0", _C=on_torch(OLD))
    project.lock(TORCH)
    world.server.requests.clear()
    project.lock(None, "--upgrade")
    assert world.server.asked_for("whl$") == []


def test_a_plain_compiled_wheel_is_no_cuda(project, publish, gcc):
    publish("1.0", _C=gcc.library("", ["PyInit__C"]))
    result = project.resolve(ALONE, "--strict")
    assert (result.status, result.out.startswith("No CUDA,")) == (0, True)


def test_the_main_module_counts_among_many_other_binaries(project, publish, on_torch, gcc):
    others = {f"libtool_{letter}": gcc.library("", [letter]) for letter in "abc"}
    publish("1.0", common_ops=on_torch(OLD), **others)
    assert project.lock(TORCH).frameworks == {"torch": "9.1.0"}


@pytest.mark.parametrize("key", ["framework", "packages"])
def test_a_placeholder_does_not_meet_a_need(world, project, key):
    world.pypi("kernel-library", "0.0.0")
    world.pypi("torchvision", "0.23.1", ["torch==2.8.0", "kernel-library"], cuda="12.8")
    environment = project.lock(f'cuda = "12.8"\n{key} = ["torch", "torchvision"]')
    assert versions(environment.pypi)["torchvision"] == "0.23.0"


@pytest.fixture
def with_pure_wheel(world, publish, gcc):
    """Each release has a wheel for CUDA 13 and one of Python alone."""

    def release(version):
        publish(version, _C=on_cuda(gcc, "libcublas.so.13", "cublasCreate_v2"))
        world.pypi("fast-ops", version)

    release("1.0")
    return release


def test_a_pure_wheel_is_not_taken_where_the_compiled_one_can_load(project, with_pure_wheel):
    environment = project.lock(ALONE)
    assert environment.cuda.startswith("13.")
    assert [p.file for p in environment.pypi if p.name == "fast-ops"] == [
        f"fast_ops-1.0-{LINUX}.whl"
    ]


def test_an_older_compiled_wheel_beats_a_pure_one(project, publish, gcc, with_pure_wheel):
    publish("0.9", _C=on_cuda(gcc, "libcublas.so.12", "cublasCreate_v2"))
    assert versions(project.lock(f'{ALONE}cuda = "12.4"').pypi)["fast-ops"] == "0.9"


def test_a_pure_wheel_is_the_last_resort(project, with_pure_wheel):
    spec = f'{ALONE}cuda = "12.4"\n'
    assert project.resolve(spec, "--strict").status == 1
    result = project.resolve(spec)
    assert "warning[cpu-build]" in result.err and "libcublas.so.13" in result.err
    (locked,) = project.environments[0].pypi
    assert locked.file == "fast_ops-1.0-py3-none-any.whl"
    assert locked.sha256 in project.read("environment.yml")
    with_pure_wheel("2.0")
    assert versions(project.lock(f'{spec}exclude = ["x"]').pypi) == {"fast-ops": "1.0"}


def test_modules_for_two_frameworks_hold_neither_back(project, publish, on_torch, gcc):
    symbol = "_ZN10tensorflow3oldEv"
    tensorflow = gcc.library("libtensorflow_framework.so.2", [symbol])
    publish(
        "1.0", torch_ops=on_torch(OLD), tf_ops=gcc.library("", [], [symbol], needs=[tensorflow])
    )
    assert project.lock(TORCH).frameworks == {"torch": "9.2.0"}


def test_a_pure_wheel_gets_what_its_release_imports_and_does_not_declare(world, project, gcc):
    code = {"fast_ops/__init__.py": b"import packaging"}
    library = on_cuda(gcc, "libcublas.so.13", "cublasCreate_v2").read_bytes()
    world.pypi("fast-ops", "1.0", files=code | {"fast_ops/_C.so": library}, tags=[LINUX])
    world.pypi("fast-ops", "1.0", files=code)
    world.pypi("packaging", "25.0")
    files = {each.name: each.file for each in project.lock(f'{ALONE}cuda = "12.4"').pypi}
    assert files["fast-ops"].endswith("-any.whl") and "packaging" in files
