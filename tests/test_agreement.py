"""One set of packages gets one verdict from `resolve`, `check`, `verify` and `doctor`.

Each set is a real release's metadata, under its real name, in wheels that hold no binaries.
"""

from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from cudalock import api, lockfile
from cudalock.host import Gpu, Host
from tests.linking.prefix import Prefix
from tests.support.world import CATALOG, LINUX


def framework(name, version):
    build = CATALOG.builds[name, version, "linux-64"]
    requires = [*build.requires, *(["torch" + build.framework_range] * bool(build.framework_range))]
    return {f"{name}=={version}": requires, **wheels(*build.requires)}


def wheels(*pins):
    return {pin: ["nvidia-nvjitlink-cu12"] * ("cusparse" in pin) for pin in pins}


TORCH = framework("torch", "2.5.1")
OLD_TORCH = framework("torch", "2.1.2") | wheels("nvidia-nvjitlink-cu12==12.1.105")
CASES = {
    "sound": (TORCH | framework("torchvision", "0.20.1") | wheels("numpy==2.1.3"), "550", None),
    "sound-within-a-bound": (OLD_TORCH | wheels("numpy==1.26.4"), "550", None),
    "undeclared-bound": (OLD_TORCH | wheels("numpy==2.1.3"), "550", "abi-mismatch"),
    "companion": (TORCH | framework("torchvision", "0.20.0"), "550", "companion-mismatch"),
    "other-major": (TORCH | wheels("cudf-cu11==24.10.1"), "550", "mixed-cuda-majors"),
    "old-driver": (TORCH, "470.82.01", "driver-too-old"),
    "same-files": (TORCH | wheels("xgboost==2.1.0", "xgboost-cpu==2.1.0"), "550", "file-collision"),
}
# A declared or curated bound constrains the search, so `resolve` reports it as a conflict.
CONSTRAINTS = ("abi-mismatch", "companion-mismatch")


def errors(findings):
    return {finding.code for finding in findings if finding.severity == "error"}


def version_file(name, version):
    build = CATALOG.builds.get((name, version, "linux-64"))
    tag = build and f"{version}+cu{build.cuda.replace('.', '')}"
    return (
        {f"{name}/version.py": f"__version__ = '{tag}'\ncuda = '{build.cuda}'\n"} if build else {}
    )


def host(driver):
    return Host("linux-64", "2.36", driver, (Gpu("A100", "8.0"),))


@pytest.mark.parametrize(("packages", "driver", "code"), CASES.values(), ids=CASES)
def test_the_four_commands_agree(empty_world, project, tmp_path, packages, driver, code):
    prefix, locked = Prefix(tmp_path / "env"), []
    for pin, requires in packages.items():
        name, version = pin.split("==")
        files = version_file(name, version)
        url = empty_world.pypi(name, version, requires, files=files, tags=(LINUX,))
        prefix.wheel(name, version, files, requires)
        locked.append(lockfile.PypiPackage(name, version, url.rpartition("/")[2], url, ()))
    expected = {code} if code else set()

    Path("freeze.txt").write_text("\n".join(packages))
    assert errors(api.check_files(["freeze.txt"], python="3.11", driver=driver)) == expected
    assert errors(prefix.doctor(host=host(driver)).findings) == expected

    torch, *others = (pin for pin in packages if not pin.startswith("nvidia"))
    spec = f'framework = "{torch}"\n'
    result = project.resolve(f'{spec}packages = {others}\nmachine.driver = "{driver}"', "--json")
    assert result.status == bool(code), result.text
    assert expected <= result.codes or (code in CONSTRAINTS and "unsatisfiable" in result.codes)

    # `resolve` writes no broken lock, so a sound one is given these packages.
    empty_world.pypi("numpy", "1.26.0")
    sound = project.lock(spec)
    target = replace(sound.target, driver=driver)
    lock = lockfile.Lock(lockfile.FORMAT, (replace(sound, target=target, pypi=tuple(locked)),))
    Path("lock/cudalock.lock").write_text(lockfile.dumps(lock))
    (verified,) = api.verify(Path("lock"))
    assert errors(verified.findings) == expected


CONDA_CASES = {
    "sound": ({}, "550", None),
    "old-driver": ({}, "470.82.01", "driver-too-old"),
    "second-copy": ({"nvidia-cublas-cu12": "12.4.5.8"}, "550", "duplicate-library"),
    "other-major": ({"cudf-cu11": "24.10.1"}, "550", "mixed-cuda-majors"),
}


@pytest.mark.parametrize(("added", "driver", "code"), CONDA_CASES.values(), ids=CONDA_CASES)
def test_they_agree_on_wheels_beside_conda(world, project, tmp_path, added, driver, code):
    spec = 'framework = "torch"\nsource = "conda"\ncuda = "12.4"\n'
    sound, prefix, locked = project.lock(spec), Prefix(tmp_path / "env"), []
    for package in sound.conda:
        prefix.conda(package.name, package.version, {}, package.build, package.depends)
    for name, version in added.items():
        url = world.pypi(name, version, tags=(LINUX,))
        prefix.wheel(name, version, {})
        locked.append(lockfile.PypiPackage(name, version, url.rpartition("/")[2], url, ()))
    expected, pins = {code} if code else set(), [f"{n}=={v}" for n, v in added.items()]

    conda_pins = [f"{p.name}={p.version}={p.build}" for p in sound.conda]
    listed = {"channels": ["conda-forge"], "dependencies": [*conda_pins, {"pip": pins}]}
    Path("environment.yml").write_text(yaml.safe_dump(listed))
    assert errors(api.check_files(["environment.yml"], driver=driver)) == expected
    assert errors(prefix.doctor(host=host(driver)).findings) == expected

    result = project.resolve(f'{spec}packages = {pins}\nmachine.driver = "{driver}"', "--json")
    assert (result.status, expected <= result.codes) == (bool(code), True), result.text

    edited = replace(sound, target=replace(sound.target, driver=driver), pypi=tuple(locked))
    Path("lock/cudalock.lock").write_text(lockfile.dumps(lockfile.Lock(lockfile.FORMAT, (edited,))))
    (verified,) = api.verify(Path("lock"))
    assert errors(verified.findings) == expected


@pytest.mark.parametrize(("is_required", "codes"), [(True, set()), (False, {"driver-too-old"})])
def test_doctor_holds_only_a_requested_framework_to_its_own_driver(tmp_path, is_required, codes):
    prefix, (release,) = Prefix(tmp_path / "env"), CATALOG.releases_within("12.9.1")
    for name in CATALOG.frameworks["numba"].needs:
        prefix.wheel(CATALOG.components[name].wheel_name(12), release.components[name], {})
    prefix.wheel("numba-cuda", "0.19.1", {})
    prefix.wheel("cudf-cu12", "25.10.0", {}, ["numba-cuda[cu12]>=0.19"] * is_required)
    assert errors(prefix.doctor(host=host("535.161.08")).findings) == codes


def test_an_image_that_may_hold_cuda_is_unchecked(world, project):
    project.lock('framework = "torch"\nbase-image = "pytorch/pytorch:latest"')
    (verified,) = api.verify(Path("lock"))
    for findings in (verified.findings, api.check_files(["lock"])):
        assert ("unchecked", "pytorch/pytorch:latest") in {(f.code, f.found) for f in findings}
