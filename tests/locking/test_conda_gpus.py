"""A framework from conda is held to the GPUs that its own files name."""

import shutil

import pytest

from cudalock import api
from cudalock.host import Gpu, Host
from tests.linking.prefix import Prefix, problems
from tests.support.project import versions

FLAGS = {"2.8.0": "sm_60 sm_70 sm_80 sm_90 compute_90", "2.9.0": "sm_75 sm_80 sm_90"}
LIBRARY = "lib/libtorch_python.so"


def spec(wanted="", machine=""):
    return f'framework = "torch{wanted}"\nsource = "conda"\nmachine = {{ {machine} }}\n'


@pytest.fixture(autouse=True)
def builds(world):
    depends = ["__cuda", "cuda-version >=12.6,<13", "cuda-cudart", "libcublas"]
    for number, (version, flags) in enumerate(FLAGS.items()):
        files = {LIBRARY: f"\0{flags}\0"}
        world.conda("pytorch", version, f"cuda126_{number}", depends, "torch", files=files)
    world.conda("pytorch", "2.9.0", "cpu_0", provides="torch", subdir="linux-aarch64")


def test_the_lock_lists_only_the_gpus_of_its_build(project):
    support = project.lock(spec()).support
    assert (support.gpus[0], support.gpus[-1], support.gpus_unchecked_for) == ("7.5", "9.0", ())


def test_a_build_with_no_code_for_the_gpu_is_passed_over(project):
    environment = project.lock(spec(machine='gpus = ["P100"]'), "--strict")
    assert environment.frameworks == {"torch": "2.8.0"}
    assert [f for f in api.check_files(["lock"]) if f.severity != "note"] == []


def test_it_is_refused_if_no_build_has_such_code(project):
    result = project.resolve(spec(">=2.9", 'gpus = ["P100"]'), "--json")
    assert (result.status, "gpu-unsupported" in result.codes) == (1, True)


def test_ptx_is_a_warning(project):
    result = project.resolve(spec("", 'gpus = ["B200"], driver = "575"'), "--json")
    assert project.environments[0].frameworks == {"torch": "2.8.0"}
    assert ("ptx-only" in result.codes, "unchecked" in result.codes) == (True, False)


def test_without_reading_the_gpus_are_not_known(project):
    assert project.lock(spec(), "--no-read-binaries").support.gpus_unchecked_for == ("pytorch",)


def test_a_build_that_the_manifests_know_is_not_downloaded(project, world, monkeypatch, tmp_path):
    files = {LIBRARY: "\0sm_80 sm_90\0"}
    depends = ["__cuda", "cuda-version >=12.6,<13", "cuda-cudart", "libcublas"]
    world.conda("pytorch", "2.9.1", "cuda126_2", depends, "torch", ["sympy<2"], files=files)
    world.pypi("sympy", "1.0")
    world.pypi("sympy", "2.0")
    world.pypi("trainer", "1.0", ["torch"])
    text = 'packages = ["trainer"]\n' + spec()
    read = project.lock(text)
    assert (read.support.gpus[0], versions(read.pypi)["sympy"]) == ("8.0", "1.0")

    own = tmp_path / "fresh-cache"
    assert project.run("manifests", "conda", "-o", own / "manifests", "--json").json["changed"] == 4
    monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(own))
    shutil.rmtree("lock")
    world.server.fail("/pytorch-2", 403)
    assert project.lock(text) == read
    assert project.run("manifests", "conda", "--json").json["changed"] == 0


def test_a_build_that_cannot_be_scraped_is_reported_and_the_others_are_kept(project, world):
    world.server.fail("/pytorch-2.8", 403)
    result = project.run("manifests", "conda", "torch", "--json")
    assert (result.status, result.json["changed"], "source-failed" in result.codes) == (3, 2, True)


@pytest.mark.parametrize(("version", "is_unsupported"), [("2.8.0", False), ("2.9.0", True)])
def test_doctor_reads_the_installed_build(tmp_path, version, is_unsupported):
    prefix = Prefix(tmp_path / "env")
    prefix.conda("pytorch", version, {LIBRARY: f"\0{FLAGS[version]}\0"}, "cuda126_0")
    prefix.conda("cuda-cudart", "12.6.77", {})
    diagnosis = prefix.doctor(host=Host("linux-64", "2.36", "560", (Gpu("P100", "6.0"),)))
    assert (("error", "gpu-unsupported") in problems(diagnosis)) == is_unsupported


def kernels(world, bound, gpus):
    world.conda("kern", "1.0", "cuda_0", ["__cuda", "cuda-cudart", f"__cuda_arch {bound}"])
    return f'cuda = "12"\nconda-packages = ["kern"]\nmachine = {{ gpus = {gpus} }}'


@pytest.mark.parametrize(
    ("bound", "gpus", "override", "oldest"),
    [
        (">=8.0", ["H100", "RTX 3090"], "8.6", "8.0"),
        (">=8.0", [], "8.0", "8.0"),
        (">=8.6,<9", [], "8.6", "8.6"),
    ],
)
def test_a_package_may_require_a_compute_capability(world, project, bound, gpus, override, oldest):
    assert project.lock(kernels(world, bound, gpus)).support.gpus[0] == oldest
    assert f"CONDA_OVERRIDE_CUDA_ARCH={override} " in project.read("environment.yml")


def test_the_machines_lowest_capability_decides(world, project):
    result = project.resolve(kernels(world, ">=8.0", ["H100", "V100"]))
    assert (result.status, "__cuda_arch" in result.err) == (1, True)
