"""This module turns the table of a lock of format 1 into one of format 2."""

import copy
import hashlib
import json
from typing import Any

from cudalock.lockfile.names import LINKS_FOLDER, PREFIX, library_patterns
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.extensions import conventions


def is_sealed(lock: dict[str, Any]) -> bool:
    """Tell whether the table still holds what cudalock wrote. One seal covered all of it."""
    rest = {key: value for key, value in lock.items() if key != "seal"}
    text = json.dumps(rest, sort_keys=True, default=str)
    return lock.get("seal") == hashlib.sha256(text.encode()).hexdigest()


def migrated(lock: dict[str, Any]) -> dict[str, Any]:
    catalog = Catalog()
    environments = copy.deepcopy(lock["environments"])
    for environment in environments:
        statements = environment.pop("import-checks", [])
        if checks := _framework_checks(catalog, environment, statements):
            environment["framework-checks"] = checks
        _take_lib_off_the_path(environment)
        if not environment.get("index-url"):
            _let_settings_lead(environment)
    return lock | {"format": 2, "environments": environments}


def _framework_checks(
    catalog: Catalog, environment: dict[str, Any], statements: list[str]
) -> list[dict[str, Any]]:
    """Read statements such as `import torch; assert torch.version.cuda`."""
    package_of: dict[str, tuple[str, str]] = {}
    for ecosystem in ("conda", "pypi"):
        for package in environment.get(ecosystem, ()):
            if framework := catalog.framework_by_any_name(ecosystem, package["name"]):
                package_of.setdefault(framework.module, (framework.name, package["name"]))
    checks = []
    for statement in statements:
        imported, _, assertion = statement.partition(";")
        name, package = package_of.get(imported.removeprefix("import "), ("", ""))
        if name:
            checks.append({"framework": name, "package": package, "is-cuda-build": bool(assertion)})
    return checks


def _let_settings_lead(environment: dict[str, Any]) -> None:
    """A file from the default index was recorded at the address of its maker's mirror."""
    builds = environment.get("source-builds", {}).get("packages", ())
    requirements = [package for build in builds for package in build.get("requires", ())]
    for package in (*environment.get("pypi", ()), *requirements):
        if package["url"] and not package.get("by-url"):
            package["follows-settings"] = True


def _take_lib_off_the_path(environment: dict[str, Any]) -> None:
    """conda's whole lib folder was on the library path, where it broke programs such as ssh."""
    if not environment.get("conda"):
        return
    for variable in environment.get("variables", ()):
        if variable["name"] == "LD_LIBRARY_PATH" and f"{PREFIX}/lib" in variable["values"]:
            others = [folder for folder in variable["values"] if folder != f"{PREFIX}/lib"]
            variable["values"] = [f"{PREFIX}/{LINKS_FOLDER}", *others]
            patterns = [row.files for row in link_names.conventions().libraries]
            environment["library-links"] = library_patterns(
                [*patterns, *conventions().supplied, "libiomp5"]
            )
