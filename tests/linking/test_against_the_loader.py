"""`resolve`, `check`, `verify` and `doctor` agree with glibc's loader on sets of real libraries.

Each seed makes a small torch, one of NVIDIA's libraries, a core library and an extension of them.
No manifest has any of these files.
"""

import os
import random
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from cudalock.host import Gpu, Host
from tests.linking.miniature import JITLINK, NEW_ABI, OLD_ABI
from tests.linking.prefix import content_of, put
from tests.support.world import LINUX

SEEDS = range(int(os.environ.get("CUDALOCK_TEST_SETS", "32")))
TORCH_SYMBOLS = ["_ZN3c103oldEv", "_ZN3c103newEv", "_ZN2at5zerosEv", OLD_ABI, NEW_ABI]
JITLINK_SYMBOLS = ["nvJitLinkVersion", "nvJitLinkCreate", "nvJitLinkMadeUp"]
CORE_SYMBOLS = ["core_open", "core_close", "_ZN4core4stepEv", "_ZN4core4stopEv"]
DRIVER, GLIBC = "535.161.08", "2.35"
GPUS = 'char flags[] = "sm_70 sm_75 sm_80 sm_86 sm_90";'


def libstdcxx(gcc, newest):
    """It has one function under each version, up to GLIBCXX_3.4.`newest`."""
    names = {f"GLIBCXX_3.4.{n}": f"since_{n}" for n in (30, 32) if n <= newest}
    script = " ".join(f"{version} {{ global: {name}; }};" for version, name in names.items())
    return gcc.library("libstdc++.so.6", list(names.values()), versions=script)


@dataclass
class LibrarySet:
    # By a wheel's name and version, these are its files and what it requires.
    files: dict = field(default_factory=dict)
    requires: dict = field(default_factory=dict)
    # The extension imports if, of each list, any one module loads.
    modules: list = field(default_factory=list)

    @property
    def pins(self):
        return [f"{name}=={version}" for name, version in self.files]


def module(gcc, chance, offered, major=12):
    """Build a module. Most of what it picks is on offer, so that about half of the sets load."""

    def pick(kind, universe):
        return [chance.choice(offered[kind] if chance.random() < 0.85 else universe)]

    imports = pick("jitlink", JITLINK_SYMBOLS)
    needs = [gcc.cuda(f"libnvJitLink.so.{major}", imports)]
    if chance.random() < 0.7:
        imports += (symbols := pick("torch", TORCH_SYMBOLS))
        needs.append(gcc.library("libc10.so", symbols))
    if chance.random() < 0.4:
        imports += (symbols := pick("core", CORE_SYMBOLS))
        needs.append(gcc.library(f"libcore.so.{chance.choice([1] * 7 + [2])}", symbols))
    if chance.random() < 0.4:
        needs.append(gcc.library("libgomp.so.1"))
    if chance.random() < 0.3:
        imports.append(chance.choice(["cuInit", "cuInit", "cuGreenCtxDestroy"]))
        needs.append(gcc.library("libcuda.so.1", imports[-1:]))
    if chance.random() < 0.3:
        imports.append(chance.choice(["since_30", "since_30", "since_32"]))
        needs.append(libstdcxx(gcc, 32))
    if chance.random() < 0.05:
        imports.append("exp99")
        needs.append(gcc.library("libm.so.6", ["exp99"], versions="GLIBC_2.99 { global: *; };"))
    return gcc.library("", ["PyInit__C"], imports, needs=needs)


def generate(gcc, seed):
    chance, made = random.Random(seed), LibrarySet()
    offered = {
        "torch": [*sorted(chance.sample(TORCH_SYMBOLS[:3], 2)), chance.choice(TORCH_SYMBOLS[3:])],
        "jitlink": sorted(chance.sample(JITLINK_SYMBOLS, 2)),
        "core": [chance.choice(CORE_SYMBOLS[:2]), chance.choice(CORE_SYMBOLS[2:])],
    }
    made.files["torch", "9.1.0"] = {
        "torch/version.py": "__version__ = '9.1.0+cu128'\ncuda = '12.8'\n",
        "torch/lib/libc10.so": gcc.library("libc10.so", offered["torch"]),
        "torch/lib/libtorch_python.so": gcc.library("libtorch_python.so", source=GPUS),
    }
    made.requires["torch"] = ["nvidia-nvjitlink-cu12==12.8.93"]
    jitlink = gcc.cuda("libnvJitLink.so.12", offered["jitlink"])
    made.files["nvidia-nvjitlink-cu12", "12.8.93"] = {JITLINK: jitlink}
    made.files["core", "3.0"] = {"core/libcore.so.1": gcc.library("libcore.so.1", offered["core"])}
    shape = chance.choice(["one", "one", "two", "each major", "other major"])
    if shape == "each major":
        builds = {f"fast_ops/_C_cu{n}.so": module(gcc, chance, offered, n) for n in (12, 13)}
        made.modules = [list(builds)]
    else:
        names = ["_C", "_more_ops"] if shape == "two" else ["_C"]
        major = 13 if shape == "other major" and chance.random() < 0.4 else 12
        builds = {f"fast_ops/{name}.so": module(gcc, chance, offered, major) for name in names}
        made.modules = [[path] for path in builds]
    made.files["fast-ops", "1.0"] = builds
    made.requires["fast-ops"] = ["torch", "core"]
    return made


@pytest.fixture
def system(gcc, tmp_path):
    """This folder has the machine's driver, libstdc++ and libgomp."""
    driver = gcc.library("libcuda.so.1", ["cuInit"], imports=["ioctl"])
    put(tmp_path / "system/libcuda.so.1", driver)
    put(tmp_path / "system/libstdc++.so.6", libstdcxx(gcc, 30))
    put(tmp_path / "system/libgomp.so.1", gcc.library("libgomp.so.1"))
    return tmp_path / "system"


def really_loads(gcc, made, site, variables):
    def loads(path):
        command = [gcc.program(), f"+{site}/torch/lib/libc10.so", site / path]
        return subprocess.run(command, env=variables, capture_output=True).returncode == 0

    return all(any(map(loads, builds)) for builds in made.modules)


@pytest.mark.parametrize("seed", SEEDS)
def test_all_agree_with_the_loader(seed, gcc, empty_world, project, prefix, system):
    made = generate(gcc, seed)
    for (name, version), files in made.files.items():
        contents = {path: content_of(source) for path, source in files.items()}
        empty_world.pypi(name, version, made.requires.get(name, ()), files=contents, tags=[LINUX])
        prefix.wheel(name, version, files, made.requires.get(name, ()))
    folders = [system, (prefix.site / JITLINK).parent, prefix.site / "core"]
    variables = {"LD_LIBRARY_PATH": ":".join(map(str, folders))}
    machine = f'machine = {{ driver = "{DRIVER}", glibc = "{GLIBC}" }}'
    spec = f'framework = "torch"\npackages = ["fast-ops"]\n{machine}'

    # `resolve` writes no broken lock once it has read the binaries.
    project.lock(spec, "--no-read-binaries")
    results = {"verify": project.run("verify")}
    results["check"] = project.run("check", Path("lock/cudalock.lock"))
    results["resolve"] = project.resolve(spec, "--upgrade")
    verdicts = {name: {0: True, 1: False}[each.status] for name, each in results.items()}
    diagnosis = prefix.doctor(variables, Host("linux-64", GLIBC, DRIVER, (Gpu("A100", "8.0"),)))
    verdicts["doctor"] = all(finding.severity != "error" for finding in diagnosis.findings)

    loads = really_loads(gcc, made, prefix.site, variables)
    said = [each.text for each in results.values()], diagnosis.findings
    assert [name for name, verdict in verdicts.items() if verdict != loads] == [], (loads, said)


def test_the_sets_are_of_both_kinds(gcc, prefix, system):
    outcomes = []
    for seed in SEEDS:
        made, site = generate(gcc, seed), prefix.root / str(seed)
        for files in made.files.values():
            for path, source in files.items():
                put(site / path, source)
        folders = [system, (site / JITLINK).parent, site / "core"]
        variables = {"LD_LIBRARY_PATH": ":".join(map(str, folders))}
        outcomes.append(really_loads(gcc, made, site, variables))
    assert len(SEEDS) // 4 < sum(outcomes) < len(SEEDS) * 3 // 4
