"""NumPy's interface, other libraries and optional uses travel the same road as torch's ABI."""

import pytest

from tests.linking.prefix import content_of, problems
from tests.linking.test_unknown_extensions import on_cuda, with_kernels
from tests.support.project import versions
from tests.support.world import LINUX

NUMPY_1 = ["numpy.core._multiarray_umath", "_ARRAY_API", "_ARRAY_API not found"]
NUMPY_2 = [*NUMPY_1, "numpy._core._multiarray_umath"]


@pytest.fixture
def publish(world):
    def wheel(name, version, files, requires=(), **details):
        contents = {path: content_of(source) for path, source in files.items()}
        world.pypi(name, version, requires, files=contents, tags=[LINUX], **details)

    return wheel


def on_numpy(gcc, texts):
    source = "const char *texts[] = {" + ", ".join(f'"{text}"' for text in texts) + "};"
    return gcc.library("", ["PyInit__c"], ["PyImport_ImportModule"], source=source)


@pytest.mark.parametrize(("texts", "numpy"), [(NUMPY_1, "1.26.4"), (NUMPY_2, "2.1.3")])
def test_a_dependency_gets_the_numpy_that_it_is_compiled_for(
    world, project, publish, gcc, texts, numpy
):
    publish("stats", "1.0", {"stats/_c.so": on_numpy(gcc, texts)}, ["numpy"])
    world.pypi("report", "1.0", ["stats"])
    assert versions(project.lock('packages = ["report"]').pypi)["numpy"] == numpy


def test_every_command_sees_the_wrong_numpy(project, publish, prefix, gcc):
    files = {"stats/_c.so": on_numpy(gcc, NUMPY_1)}
    publish("stats", "1.0", files, ["numpy"])
    spec = 'packages = ["stats", "numpy>=2"]'
    assert "numpy<2" in project.resolve(spec).err
    project.lock(spec, "--no-read-binaries")
    for command in ("verify", "check"):
        assert "abi-mismatch" in project.run(command, "lock", "--json").codes
    prefix.wheel("stats", "1.0", files, ["numpy"])
    prefix.wheel("numpy", "2.1.3", {})
    assert problems(prefix.doctor()) == [("error", "abi-mismatch")]


@pytest.mark.parametrize(("opened", "warns"), [("libcuda.so", False), ("libvulkan.so.1", True)])
def test_a_module_that_opens_the_driver_counts_as_gpu_code(project, publish, gcc, opened, warns):
    source = f'const char *name = "{opened}";'
    module = gcc.library("", ["PyInit__c"], ["PyImport_ImportModule", "dlopen"], source=source)
    publish("sim", "1.0", {"sim/_c.so": module})
    result = project.resolve('packages = ["sim"]\nmachine.driver = "550"')
    assert (result.status, "warning[cpu-build]" in result.err) == (0, warns)


def test_a_library_of_condas_bounds_its_package(world, project, publish, gcc):
    for version, number in (("7.1.0", 61), ("8.0.0", 62), ("9.0.0", 63)):
        world.conda("ffmpeg", version, files={f"lib/libavcodec.so.{number}": "library"})
    needs = {n: [gcc.library(f"libavcodec.so.{n + 54}")] for n in (6, 7)}
    publish("codec", "1.0", {f"codec/_av{n}.so": gcc.library("", needs=needs[n]) for n in needs})
    environment = project.lock('packages = ["codec"]\nconda-packages = ["ffmpeg"]')
    assert (versions(environment.conda)["ffmpeg"], environment.system_libraries) == ("7.1.0", ())
    assert "libavcodec.so" in project.run("why", "ffmpeg").out
    result = project.resolve('packages = ["codec"]\nconda-packages = ["ffmpeg>=9"]')
    assert (result.status, "warning[missing-library]" in result.err) == (0, True)


def test_a_plugin_gets_a_core_that_has_its_symbols(project, publish, gcc):
    for version, symbol in (("3.0", "core_step"), ("4.0", "core_advance")):
        publish("core", version, {"core/libcore.so": gcc.library("libcore.so", [symbol])})
    plugin = gcc.library(
        "", imports=["core_step"], needs=[gcc.library("libcore.so", ["core_step"])]
    )
    publish("addon", "0.1", {"addon/_c.so": plugin}, ["core"])
    assert versions(project.lock('packages = ["addon"]').pypi)["core"] == "3.0"


@pytest.mark.parametrize(("date", "kernels"), [("2024-01-02", "1.1"), ("2024-06-01", "1.2")])
def test_parts_that_come_out_together_move_together(world, project, date, kernels):
    for version in ("1.0", "1.1", "1.2"):
        world.pypi("infer-python", version, ["torch"])
        world.pypi("infer-cubin", version, **{"upload-time": f"{date}T00:00:00Z"})
    environment = project.lock('packages = ["infer-python==1.1", "infer-cubin"]')
    assert versions(environment.pypi)["infer-cubin"] == kernels


def test_parts_that_are_pinned_apart_get_a_warning(world, project):
    for version in ("1.0", "1.1"):
        world.pypi("infer-python", version, ["torch"])
        world.pypi("infer-cubin", version)
    result = project.resolve('packages = ["infer-python==1.0", "infer-cubin==1.1"]')
    assert (result.status, "warning[companion-mismatch]" in result.err) == (0, True)


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("try:\n    import fast_ops\nexcept ImportError:\n    pass", 0),
        ("try:\n    import fast_ops\nexcept ModuleNotFoundError:\n    pass", 1),
        ("try:\n    import fast_ops\nexcept ImportError:\n    raise SystemExit", 1),
        ("import fast_ops", 1),
    ],
)
def test_a_dependency_refuses_only_if_it_is_needed(world, project, publish, gcc, code, status):
    publish("fast-ops", "1.0", {"fast_ops/_C.so": with_kernels(gcc, [90, 100])})
    world.pypi("server", "1.0", ["fast-ops"], files={"server/__init__.py": code})
    result = project.resolve('packages = ["server"]\ncuda = "12"\nmachine.gpus = "A100"')
    assert (result.status, "[gpu-unsupported]" in result.err) == (status, True), result.text
    if not status:
        assert project.run("verify").status == 0


def test_an_optional_dependency_holds_nothing_back(world, project, publish, gcc):
    publish("fast-ops", "1.0", {"fast_ops/_C.so": with_kernels(gcc, [90, 100])})
    guarded = {"server/__init__.py": "try:\n    import fast_ops\nexcept Exception:\n    pass"}
    world.pypi("server", "1.0", ["torch"])
    world.pypi("server", "2.0", ["torch", "fast-ops"], files=guarded)
    environment = project.lock('packages = ["server"]\nmachine.gpus = "A100"')
    assert versions(environment.pypi)["server"] == "2.0"


@pytest.mark.parametrize("cuda", ["12", "13"])
@pytest.mark.parametrize(
    "names", [("_C_cu12", "_C_cu13", "_C"), ("_C_cu121", "_C_cu130", "_C_cu121")]
)
def test_a_build_for_each_major_fits_each(project, publish, gcc, cuda, names):
    sonames = "libcudart.so.12", "libcudart.so.13", "libcudart.so.12"
    modules = zip(names, sonames, strict=True)
    publish("gpu-ops", "1.0", {f"ops/{n}.so": on_cuda(gcc, s, "cudaMalloc") for n, s in modules})
    assert project.lock(f'packages = ["gpu-ops"]\ncuda = "{cuda}"').cuda.startswith(cuda)


def test_an_unread_release_does_not_win_over_one_that_is_known_not_to_fit(project, publish, gcc):
    module = on_cuda(gcc, "libcudart.so.13", "cudaMalloc")
    publish("gpu-ops", "1.0", {"ops/_C.so": module.read_bytes()[:3000]})
    publish("gpu-ops", "2.0", {"ops/_C.so": module})
    assert project.resolve('packages = ["gpu-ops"]\ncuda = "12.4"').status == 1
    assert project.resolve('packages = ["gpu-ops==1.0"]\ncuda = "12.4"').status == 0


def test_a_usual_name_exempts_nothing(project, publish, gcc):
    publish("onnx", "1.0", {"onnx/_C.so": on_cuda(gcc, "libcublas.so.12", "cublasCreate_v2")})
    assert "nvidia-cublas-cu12" in versions(project.lock('packages = ["onnx"]').pypi)


def test_what_a_spec_declares_of_a_wheel_does_not_change_its_facts(project, publish, gcc):
    files = {"ops/_C.so": on_cuda(gcc, "libcudart.so.13", "cudaMalloc")}
    publish("gpu-ops", "1.0", files, ["cuda-pathfinder"])
    spec = 'packages = ["gpu-ops"]\nmetadata.gpu-ops.requires = []'
    assert "LD_LIBRARY_PATH" not in {variable.name for variable in project.lock(spec).variables}


def test_check_follows_a_front_end_to_its_kernel_wheel(project):
    (project.folder / "r.txt").write_text("torch==2.4.1\ncuequivariance-ops-torch-cu12==0.5.1\n")
    result = project.run("check", "r.txt")
    assert (result.status, "cuequivariance-ops-cu12 0.5.1" in result.text) == (1, True)


@pytest.mark.parametrize(
    ("build", "is_cpu"), [("nompi_h5f_100", True), ("nompi_cuda_h5f_0", False)]
)
def test_check_sees_the_cpu_build_of_a_conda_program(project, build, is_cpu):
    (project.folder / "environment.yml").write_text(f"dependencies: [gromacs=2025.2={build}]")
    result = project.run("check", "environment.yml", "--gpu", "A100", "--json")
    assert ("cpu-build" in result.codes) == is_cpu
