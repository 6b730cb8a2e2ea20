"""This module renders build.py, which makes a lock's source builds where cudalock is absent."""

import pprint
from importlib.resources import files
from typing import Any

from cudalock.formats.write import conda_files, pip_files, selection
from cudalock.lockfile import TOOLCHAIN_FOLDER, Environment, PypiPackage
from cudalock.lockfile.source_builds import SourceBuild, SourceBuilds

_EMPTY_PLAN = "PLAN: dict[str, Any] = {}"


def build_script(environment: Environment) -> str | None:
    if not selection.needs_build_script(environment):
        return None
    builds = environment.source_builds or SourceBuilds()
    packages, installer = {p.name: p for p in environment.pypi}, builds.installer
    toolchain = conda_files.explicit_list(environment, builds.toolchain).splitlines()
    plan = {
        "installer": installer and (installer.url, installer.sha256),
        "toolchain": toolchain if builds.toolchain and installer else [],
        "kept-in": TOOLCHAIN_FOLDER if builds.keeps_toolchain else "",
        "builds": [
            _entry(environment, packages[name], build)
            for name, build in selection.builds(environment).items()
            if not packages[name].groups
        ],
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
        "requirement": [] if package.path else [*index, hashed(package)],
        "path": selection.folder_of(environment, package) if package.path else "",
        "editable": package.is_editable,
        "requires": [*index, *map(hashed, build.requires)],
        "variables": build.variables,
        "uses-nvcc": bool(build.gpus),
    }
