"""This module renders build.py, which makes a lock's source builds where cudalock is absent."""

import pprint
from importlib.resources import files
from typing import Any

from cudalock.formats.write import conda_files, pip_files
from cudalock.formats.write.local_paths import path_of
from cudalock.lockfile import TOOLCHAIN_FOLDER, Environment, PypiPackage
from cudalock.lockfile.plan import Compile, KeepToolchain, whole_plan
from cudalock.lockfile.source_builds import SourceBuild, SourceBuilds

_EMPTY_PLAN = "PLAN: dict[str, Any] = {}"


def build_script(environment: Environment) -> str | None:
    steps = whole_plan(environment)
    if not steps.needs_build_script:
        return None
    builds = environment.source_builds or SourceBuilds()
    installer = builds.installer
    toolchain = conda_files.explicit_list(environment, builds.toolchain).splitlines()
    plan = {
        "installer": installer and (installer.url, installer.sha256),
        "toolchain": toolchain if builds.toolchain and installer else [],
        "kept-in": TOOLCHAIN_FOLDER if steps.steps_of(KeepToolchain) else "",
        "builds": [_entry(environment, s.package, s.build) for s in steps.steps_of(Compile)],
    }
    script = files(__package__).joinpath("build_script.py").read_text("utf-8")
    text = pprint.pformat(plan, width=200, sort_dicts=False)
    return script.replace(_EMPTY_PLAN, _EMPTY_PLAN.replace("{}", text), 1)


def _entry(environment: Environment, package: PypiPackage, build: SourceBuild) -> dict[str, Any]:
    def hashed(each: PypiPackage) -> str:
        return pip_files.pin(each) + (f" --hash=sha256:{each.sha256}" if each.sha256 else "")

    index = pip_files.index_option(environment)
    return {
        "name": package.name,
        "groups": list(package.groups),
        "requirement": [] if package.path else [*index, hashed(package)],
        "path": path_of(environment, package) if package.path else "",
        "editable": package.is_editable,
        "requires": [*index, *map(hashed, build.requires)],
        "variables": build.variables,
        "must-run-on": list(environment.target.gpus),
        "uses-nvcc": bool(build.gpus),
    }
