"""`install` makes a real venv or conda prefix equal to a lock."""

import shutil
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from cudalock import api
from cudalock.host import Gpu
from cudalock.lockfile import Variable
from cudalock.project import outputs
from tests.support.project import versions

CUDA_12 = 'framework = "torch"\ncuda = "12.4"'
CUDA_13 = 'framework = "torch"\ncuda = "13.0"'
TQDM = 'packages = ["tqdm"]'


def test_it_installs_the_lock_and_imports_the_framework(world, project, venv):
    report = venv.install(CUDA_12)
    assert venv.versions == versions(project.environments[0].pypi)
    assert report["imported"] == ["torch"]
    assert ("note", "driver") in {(f["severity"], f.get("component")) for f in report["findings"]}


def test_a_second_run_asks_for_nothing_and_changes_nothing(world, venv):
    venv.install(CUDA_12)
    world.server.requests.clear()
    report = venv.install()
    assert (report["installed"], report["removed"], world.server.requests) == ([], [], [])


def test_a_second_environment_downloads_nothing(world, venv):
    venv.install(CUDA_12)
    shutil.rmtree(venv.site.parents[2])
    world.server.requests.clear()
    assert "torch" in venv.install()["installed"]
    assert world.server.requests == []


def test_an_edited_file_is_restored_though_the_cache_shares_it(world, venv):
    record = "".join(f"app-1.0.dist-info/{name},,\n" for name in ("METADATA", "WHEEL", "RECORD"))
    files = {"app.py": "# locked", "app-1.0.dist-info/RECORD": f"{record}app.py,,8\n"}
    world.pypi("app", "1.0", files=files)
    venv.install('packages = ["app"]')
    (venv.site / "app.py").write_text("edited in place")
    assert venv.install()["installed"] == ["app"]
    assert (venv.site / "app.py").read_text() == "# locked"


def test_a_move_to_cuda_13_leaves_nothing_behind(world, project, venv):
    shared = "nvidia/cudnn/version.txt"
    world.pypi("nvidia-cudnn-cu12", "9.1.0.70", files={shared: "twelve"})
    world.pypi("nvidia-cudnn-cu13", "9.13.0.50", files={shared: "thirteen"})
    venv.install(CUDA_12)
    report = venv.install(CUDA_13)
    assert "nvidia-cublas-cu12" in report["removed"]
    assert venv.versions == versions(project.environments[0].pypi)
    assert (venv.site / shared).read_text() == "thirteen"


def test_a_file_that_a_removed_package_shared_comes_back(world, venv):
    for name in ("left", "right"):
        world.pypi(name, "1.0", files={"both/__init__.py": ""})
    venv.install('packages = ["left", "right"]')
    assert venv.install('packages = ["left"]')["removed"] == ["right"]
    assert (venv.site / "both/__init__.py").exists()


def test_other_bytes_under_the_locked_version_are_replaced(world, venv, with_pip):
    world.pypi("app", "1.0", files={"app.py": "# locked"})
    other = world.pypi("app", "1.0", files={"app.py": "# stolen"}, index="other")
    venv.install('packages = ["app"]')
    venv.shell(f"pip install --force-reinstall {other}")
    assert (venv.site / "app.py").read_text() == "# stolen"
    assert venv.install()["installed"] == ["app"]
    assert (venv.site / "app.py").read_text() == "# locked"


def test_a_changed_file_is_not_installed(world, venv):
    venv.lock(TQDM)
    world.pypi("tqdm", "4.66.0", files={"tqdm.py": "changed"})
    assert venv.refusal()["code"] == "hash-mismatch"
    assert venv.versions == {}


def test_a_run_that_was_cut_short_is_taken_up(world, project, venv):
    venv.lock(CUDA_12)
    world.server.fail("cublas.*whl", 404)
    assert venv.refusal()["code"] == "file-gone"
    assert "file-gone" in project.run("verify", "--json").codes
    world.server.faults.clear()
    venv.install()
    assert venv.versions == versions(project.environments[0].pypi)


def test_a_stale_lock_is_refused(world, project, venv):
    venv.lock(TQDM)
    project.write_spec('packages = ["numpy"]')
    assert (venv.refusal()["code"], venv.prefix.exists()) == ("stale-lock", False)


@pytest.mark.parametrize("name", ["notes.txt", "condabin/conda"])
def test_a_folder_of_the_users_is_left_alone(world, venv, name):
    venv.lock(TQDM)
    (venv.prefix / name).parent.mkdir(parents=True)
    (venv.prefix / name).write_text("mine")
    assert venv.refusal()["code"] == "file-in-the-way"
    assert [path for path in venv.prefix.rglob("*") if path.is_file()] == [venv.prefix / name]


@pytest.mark.parametrize(
    ("details", "code"),
    [
        ({"glibc": "2.17"}, "abi-mismatch"),
        ({"driver": "535.161.08"}, "driver-too-old"),
        ({"driver": "580.65.06", "gpus": (Gpu("Tesla V100", "7.0"),)}, "gpu-unsupported"),
    ],
)
def test_a_host_that_cannot_run_it_is_refused(world, venv, host, details, code):
    venv.lock(CUDA_13)
    host(**details)
    assert (venv.refusal()["code"], venv.prefix.exists()) == (code, False)
    assert "torch" in venv.install(None, "--any-host")["installed"]


def test_the_environment_that_fits_is_taken(world, venv, host):
    venv.lock('framework = "torch"\n[environments.old]\ncuda = "12.4"\n[environments.new]')
    assert "old, new" in venv.refusal()["fix"]
    host(driver="535.161.08")
    assert venv.install()["environment"] == "old"


def test_a_package_that_does_not_import_is_an_error(world, venv):
    files = {"broken/__init__.py": "raise ImportError('no good')", "broken/_C.so": ""}
    world.pypi("broken", "1.0", files=files)
    venv.lock('packages = ["broken"]')
    for _ in range(2):
        finding = venv.refusal()
        assert (finding["code"], "no good" in finding["message"]) == ("import-failed", True)


def test_later_installs_see_the_constraints(world, venv, monkeypatch, with_pip):
    venv.install(CUDA_12)
    world.pypi("intruder", "1.0", ["nvidia-cublas-cu11"])
    monkeypatch.delenv("PIP_CONFIG_FILE")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:/usr/bin:/bin")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{world.url}/simple")
    for installer in ("pip install", "uv pip install"):
        assert "nvidia-cublas-cu11<0" in venv.shell(f"{installer} intruder")
    assert "intruder" not in venv.versions
    # They bind no other environment.
    assert "CONSTRAINT" not in venv.shell("env")
    assert "+ intruder" in venv.shell("uv pip install --target other intruder")
    assert "intruder==1.0" in venv.shell("echo intruder | uv pip compile -")


def test_deactivating_restores_the_variables(world, project, venv):
    venv.prefix = project.folder / "it's my $env"
    sound = venv.lock(TQDM)
    variable = Variable("TOOL_PATH", ("{prefix}/tool",), ":")
    outputs.write(Path("lock"), outputs.render((replace(sound, variables=(variable,)),))[1], None)
    venv.install(None, "--prefix", venv.prefix)
    script = 'echo "$TOOL_PATH"; deactivate; echo "${TOOL_PATH-unset}"'
    assert venv.shell(script).splitlines() == [f"{venv.prefix}/tool", "unset"]


def test_a_download_installs_with_no_network(world, project, venv):
    venv.lock(CUDA_12)
    assert len(api.download("lock", "saved")) == len(project.environments[0].pypi)
    world.server.requests.clear()
    assert api.install(from_folder="saved").imported == ["torch"]
    assert world.server.requests == []


def test_a_damaged_download_is_named_and_mended(world, project, venv):
    venv.lock(TQDM)
    (path,) = api.download("lock", "saved")
    path.write_bytes(b"cut")
    assert f"{path.name} is damaged" in venv.refusal("--from", "saved")["message"]
    assert project.run("download", "-o", "saved").status == 0
    assert venv.install(None, "--from", "saved")["installed"] == ["tqdm"]


def test_a_login_in_the_spec_serves_install_too(world, venv):
    world.pypi("app", "1.0", index="private")
    address = world.url.replace("://", "://me:secret@")
    world.server.authorization = "Basic bWU6c2VjcmV0"
    assert venv.install(f'packages = ["app"]\nindex.url = "{address}/private"')["installed"]


def test_conda_packages_are_linked_pinned_and_activated(world, project, venv):
    script = {"etc/conda/activate.d/tool.sh": "export TOOL_HOME=$CONDA_PREFIX\n"}
    world.conda("tool", "1.0", files=script)
    project.lock('conda-packages = ["tool", "ffmpeg"]')
    assert "conda tool" in venv.install()["installed"]
    assert venv.shell('echo "$TOOL_HOME"') == str(venv.prefix)
    assert "tool ==1.0 0" in (venv.prefix / "conda-meta/pinned").read_text()
    project.lock('conda-packages = ["ffmpeg"]')
    assert venv.install()["removed"] == ["conda tool"]
    assert venv.shell('echo "${TOOL_HOME-unset}"') == "unset"


def test_a_lock_that_was_copied_away_from_its_spec_installs(world, venv):
    venv.lock(TQDM)
    shutil.copytree("lock", "elsewhere/lock")
    assert api.install("elsewhere/lock").prefix == Path("elsewhere/.venv").resolve()


def test_a_host_with_no_driver_is_not_given_the_cpu(world, venv, host):
    machines = '[environments.cluster]\ncuda = "13.0"\nframework = "torch"\n'
    venv.lock(f'{TQDM}\n{machines}[environments.ci]\ncuda = "cpu"')
    for details in ({}, {"driver": "535.161.08"}):
        host(**details)
        assert "cluster, ci" in venv.refusal()["fix"]
    host(driver="580.65.06")
    assert venv.install()["environment"] == "cluster"


def test_every_requested_package_is_imported(world, venv):
    world.pypi("pure-app", "1.0", files={"app/__init__.py": "import gone", "tests/__init__.py": ""})
    world.pypi(
        "gpu-app", "1.0", files={"gpu_app.py": "raise RuntimeError('Found no NVIDIA driver')"}
    )
    world.pypi("part", "1.0", files={"space/part/__init__.py": "", "setup.py": "raise OSError"})
    venv.lock('packages = ["pure-app", "gpu-app", "part"]')
    finding = venv.refusal()
    assert (finding["package"], "cudalock prove" in finding["fix"]) == ("pure-app", True)
    assert venv.install('packages = ["gpu-app", "part"]')["imported"] == ["part"]


def test_the_checks_start_python_as_run_does(world, venv, monkeypatch):
    world.pypi("app", "1.0", files={"app.py": "from helper import value"})
    world.pypi("helper", "1.0", files={"helper.py": "value = 1"})
    Path("shadow").mkdir()
    Path("shadow/helper.py").write_text("")
    monkeypatch.setenv("PYTHONPATH", str(Path("shadow").resolve()))
    venv.lock('packages = ["app", "helper"]')
    assert venv.refusal()["package"] == "app"


def test_bytecode_is_compiled_and_goes_with_its_package(world, venv):
    world.pypi("app", "1.0", files={"app/__init__.py": "", "app/never_imported.py": ""})
    venv.install('packages = ["app"]', "--no-compile")
    assert not list(venv.site.glob("app/__pycache__/*"))
    venv.install()
    assert list(venv.site.glob("app/__pycache__/never_imported.*.pyc"))
    venv.install(TQDM)
    assert not (venv.site / "app").exists()


def test_the_cache_is_where_uv_toml_puts_it(world, venv):
    Path("uv.toml").write_text('cache-dir = "roomy"')
    venv.install(TQDM)
    assert list(Path("roomy").rglob("tqdm-*.dist-info"))
    assert not (Path.home() / ".cache/uv").exists()


def test_one_new_wheel_is_the_only_download(world, venv):
    venv.install(TQDM, "--prefix", "first")
    venv.lock('packages = ["tqdm", "numpy"]')
    world.server.requests.clear()
    venv.install()
    assert {"tqdm" in path for path in world.server.asked_for(r"\.whl")} == {False}


def test_conda_is_told_what_was_asked_for(world, project, venv):
    variables = {"etc/conda/env_vars.d/tool.json": '{"TOOL_MODE": "it\'s $on"}'}
    world.conda("tool", "1.0", files=variables, depends=["ffmpeg"])
    project.lock('conda-packages = ["tool"]')
    venv.install()
    request = (venv.prefix / "conda-meta/history").read_text().partition("# update specs: ")[2]
    assert ("'tool'" in request, "ffmpeg" in request) == (True, False)
    script = 'echo "$TOOL_MODE"; deactivate; echo "${TOOL_MODE-unset}"'
    assert venv.shell(script).splitlines() == ["it's $on", "unset"]
    assert venv.run("printenv", "TOOL_MODE").stdout == "it's $on\n"


@pytest.mark.parametrize("route", ["install", "env.sh"])
def test_only_condas_cuda_libraries_go_on_the_library_path(world, project, venv, route):
    libraries = {"lib/libcudart.so.11.0": "", "lib/libcrypto.so.3": ""}
    world.conda("cudatoolkit", "11.2.2", files=libraries)
    world.conda("cudnn", "8.1.0.77", depends=["cudatoolkit 11.*"], files={"lib/libcudnn.so.8": ""})
    world.conda("python", "3.9.19")
    header = {"tensorflow/include/cuda/cuda_config.h": '#define TF_CUDA_VERSION "11.2"'}
    world.pypi("tensorflow", "2.10.1", tags=["cp39-cp39-manylinux_2_17_x86_64"], files=header)
    spec = 'python = "3.9"\nframework = "tensorflow==2.10.1"\n'
    project.lock(f'{spec}conda-packages = ["cudatoolkit 11.2.*", "cudnn 8.1.*"]')
    environment = project.environments[0]
    conda_alone = replace(environment, pypi=())
    outputs.write(Path("lock"), outputs.render((conda_alone,))[1], None)
    venv.install(None, "--no-check")
    script = 'ls -L "$LD_LIBRARY_PATH"'
    if route == "env.sh":
        shutil.rmtree(venv.prefix / "etc/cudalock/lib")
        stand_in = f"unset LD_LIBRARY_PATH; python() {{ echo {venv.prefix}; }}"
        script = f"{stand_in}; . lock/env.sh; {script}"
    assert venv.shell(script).split() == ["libcudart.so.11.0", "libcudnn.so.8"]
