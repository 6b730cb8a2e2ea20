"""A lock claims of a source build only what its setup.py does. The rows are the shipped ones."""

import struct

import pytest

from cudalock.formats.write.build_script import gpus_lacking
from cudalock.linking.fatbin import anywhere_in
from cudalock.rules.hardware import coverage
from tests.support import archives
from tests.support.project import versions

CUBIN, PTX, ONE_GPU, ONE_FAMILY = 2, 1, 0x100000, 0x200000


def sdist(world, name, version, files=None):
    stated = archives.metadata(name, version, [], "").replace("Version: 2.1", "Version: 2.2", 1)
    world.pypi(name, version, source={"PKG-INFO": stated, "setup.py": "", **(files or {})})


@pytest.fixture(autouse=True)
def _build_tools(world):
    for name in ("ninja", "packaging", "psutil", "wheel"):
        world.pypi(name, "1.0")
    world.pypi("setuptools", "80.0")


def test_a_build_gets_a_torch_whose_headers_it_takes(world, project):
    world.pypi("torch", "2.14.0", pins="13.0.2", cuda="13.0")
    sdist(world, "flash-attn", "2.8.3")
    # An older release is no way round it.
    sdist(world, "flash-attn", "0.1")
    pins = versions(project.lock('framework = "torch"\npackages = ["flash-attn"]').pypi)
    assert (pins["torch"], pins["flash-attn"]) == ("2.11.0", "2.8.3")
    result = project.resolve('framework = "torch==2.14.0"\npackages = ["flash-attn==2.8.3"]')
    assert result.status == 1
    assert "C++20" in result.text


def test_a_release_that_never_compiles_for_the_gpu_is_passed_over_or_refused(world, project):
    sdist(world, "causal-conv1d", "1.7.0")
    sdist(world, "causal-conv1d", "1.4.0")
    spec = 'framework = "torch==2.8.0"\npackages = ["causal-conv1d{}"]\nmachine.gpus = ["V100"]'
    environment = project.lock(spec.format(""))
    assert versions(environment.pypi)["causal-conv1d"] == "1.4.0"
    # That release has neither a cubin nor PTX for Blackwell.
    assert environment.support.gpus[-1] == "9.0"
    assert environment.support.gpus_by_ptx == ()
    result = project.resolve(spec.format("==1.7.0"))
    assert result.status == 1
    assert "error[gpu-unsupported]" in result.text


def test_a_gencode_that_nvcc_has_dropped_gets_an_older_cuda(world, project):
    sdist(world, "causal-conv1d", "1.4.0")
    assert project.lock('framework = "torch"\npackages = ["causal-conv1d"]').cuda.startswith("12.")


@pytest.mark.parametrize(
    ("files", "is_announced"),
    [
        ({"setup.py": "setup(ext_modules=modules)", "src/codec.c": ""}, True),
        ({"setup.py": "setup(ext_modules=modules)", "tests/sample.c": ""}, False),
        ({"templates/main.c": ""}, False),
    ],
)
def test_an_sdist_that_will_be_compiled_is_announced(world, project, files, is_announced):
    sdist(world, "codec", "1.0", files)
    result = project.resolve('packages = ["codec"]')
    assert (result.status, "warning[source-build]" in result.text) == (0, is_announced)


@pytest.mark.parametrize(
    ("packages", "version"),
    [('"app"', "1.0"), ('"app==2.0"', "2.0"), ('"app", "engine>=2"', "2.0")],
)
def test_a_dependency_whose_wheels_have_left_this_python_is_compiled_only_if_it_must_be(
    world, project, packages, version
):
    world.pypi("engine", "1.0", tags=["cp311-cp311-manylinux_2_17_x86_64"])
    world.pypi("engine", "2.0", tags=["cp312-cp312-manylinux_2_17_x86_64"])
    sdist(world, "engine", "2.0")
    for each in ("1.0", "2.0"):
        world.pypi("app", each, [f"engine>={each}"])
    result = project.resolve(f'python = "3.11"\npackages = [{packages}]')
    assert versions(project.environments[0].pypi) == {"app": version, "engine": version}
    assert ("warning[source-build]" in result.text) == (version == "2.0")


def fatbin(*entries):
    body = b"".join(
        struct.pack("<H2xIQ12xI8xQ16x", kind, 64, 8, arch, flags) + bytes(8)
        for kind, arch, flags in entries
    )
    return b"\x7fELF other data" + struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


@pytest.mark.parametrize(
    ("entry", "lacking"),
    [
        ((CUBIN, 80, 0), ["7.5", "9.0", "10.0", "10.3", "12.0"]),
        ((PTX, 90, 0), ["7.5", "8.6"]),
        ((PTX, 90, ONE_GPU), ["7.5", "8.6", "10.0", "10.3", "12.0"]),
        ((PTX, 100, ONE_FAMILY), ["7.5", "8.6", "9.0", "12.0"]),
    ],
)
def test_build_py_reads_device_code_as_the_rules_do(entry, lacking):
    gpus, binary = ["7.5", "8.6", "9.0", "10.0", "10.3", "12.0"], fatbin(entry)
    assert gpus_lacking([binary], gpus)[0] == lacking
    code = anywhere_in(binary)
    assert [gpu for gpu in gpus if not coverage(gpu, code.cubins, code.ptx)] == lacking


def test_a_build_with_no_device_code_lacks_no_gpu():
    assert gpus_lacking([b"\x7fELF"], ["9.0"]) == ([], [])


@pytest.mark.parametrize(("cutoff", "has_wheel"), [("2021-01-01", True), ("2030-01-01", False)])
def test_a_setuptools_that_builds_no_wheel_by_itself_gets_wheel(
    empty_world, project, cutoff, has_wheel
):
    old = {"upload-time": "2020-01-01T00:00:00Z"}
    empty_world.pypi("setuptools", "69.0", **old)
    empty_world.pypi("setuptools", "81.0")
    empty_world.pypi("wheel", "0.30", **old)
    stated = archives.metadata("app", "1.0", [], "").replace("Version: 2.1", "Version: 2.2", 1)
    empty_world.pypi("app", "1.0", source={"PKG-INFO": stated, "setup.py": ""}, **old)
    environment = project.lock(f'packages = ["app"]\nexclude-newer = {cutoff}')
    (build,) = environment.source_builds.packages
    assert ("wheel" in versions(build.requires)) == has_wheel
