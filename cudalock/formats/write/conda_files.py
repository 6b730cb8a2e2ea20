"""This module renders environment.yml, explicit.txt and conda-lock.yml."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

from cudalock.formats.write import pip_files, shell
from cudalock.indexes.pypi.interpreter import is_free_threaded
from cudalock.lockfile import CondaPackage, Environment, PypiPackage
from cudalock.lockfile.plan import install_plan


def _dump(document: dict[str, Any]) -> str:
    import yaml

    # PyYAML's wheels all have libyaml, which is several times faster.
    return yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False, width=1 << 20)


def _dependencies(package: CondaPackage) -> dict[str, str]:
    parts = (re.split(r"(?=[\s<>=!~\[])", text, maxsplit=1) for text in package.depends)
    return {name: "".join(rest).strip() for name, *rest in parts}


def environment_yml(environment: Environment) -> str:
    plan = install_plan(environment)
    dependencies: list[Any] = [
        # Installers expand a variable under `channels`, and not in front of a package.
        f"{'' if '$' in p.channel else f'{p.channel}::'}{p.name}=={p.version}={p.build}"
        for p in plan.conda
    ]
    dependencies = dependencies or [*python_specs(environment.target.python), "pip"]
    wheels = [package for package in plan.pypi if package not in plan.compiled]
    pins, afterwards = _pip_pins(environment, wheels)
    if pins:
        dependencies.append({"pip": [*pip_files.index_option(environment), *pins]})
    advice = [f"# Create it with {setting} set." for setting in shell.solver_settings(environment)]
    advice += [f"# Afterwards, install {name} with pip's --no-deps." for name in afterwards]
    advice += pip_files.build_advice(plan)
    if environment.variables:
        advice.append(f"# After activating it, source {shell.SCRIPT}.")
    document = {"channels": list(environment.channels), "dependencies": dependencies}
    # A blank line between pins lets git merge changes to neighbours.
    text = re.sub(r"(?m)^( *- .*==.*\n)(?= *- )", r"\1\n", _dump(document))
    return pip_files.lines(advice) + text


def python_specs(python: str) -> list[str]:
    """Return the match specs that ask conda-forge for a target's Python."""
    threading = ["python-freethreading"] if is_free_threaded(python) else []
    return [f"python={python.removesuffix('t')}", *threading]


def _pip_pins(environment: Environment, wheels: list[PypiPackage]) -> tuple[list[str], list[str]]:
    """Return the lines for pip, and the requirements files of what cannot be among them."""
    if not any(
        package.by_url and package.follows_settings and not package.url for package in wheels
    ):
        return [_pip_pin(environment, package) for package in wheels], []
    # Only its hash keeps such a package from a stranger's, and pip then wants one of every file.
    files = [package for package in wheels if not (package.is_git or package.path)]
    pins = [f"{pip_files.pin(package)} --hash=sha256:{package.sha256}" for package in files]
    others = pip_files.requirements_files(environment).keys() - {pip_files.REQUIREMENTS}
    return pins, sorted(others)


def _pip_pin(environment: Environment, package: PypiPackage) -> str:
    if package.path:
        return pip_files.local_line(environment, package)
    is_hashed = package.by_url and package.sha256
    return pip_files.pin(package) + (f"#sha256={package.sha256}" if is_hashed else "")


def in_install_order(packages: Iterable[CondaPackage]) -> list[CondaPackage]:
    """Put dependencies first. Of the cycle between python and pip, python goes first."""
    waiting = {package.name: package for package in packages}
    ordered = []

    def add(name: str) -> None:
        if package := waiting.pop(name, None):
            for dependency in sorted(_dependencies(package)):
                if (name, dependency) != ("python", "pip"):
                    add(dependency)
            ordered.append(package)

    for name in ("python", *sorted(waiting)):
        add(name)
    return ordered


def explicit_list(environment: Environment, packages: Iterable[CondaPackage]) -> str:
    urls = (f"{p.url}#{p.sha256 or p.md5}".rstrip("#") for p in in_install_order(packages))
    return f"# platform: {environment.target.platform}\n@EXPLICIT\n{pip_files.spaced(urls)}"


def explicit(environment: Environment) -> str | None:
    if not environment.conda:
        return None
    names = " and ".join(pip_files.variables_in(package.url for package in environment.conda))
    advice = f"# conda does not expand {names} here: install a copy made by envsubst.\n"
    return (advice if names else "") + explicit_list(environment, environment.conda)


def conda_lock(environment: Environment) -> str | None:
    """Render conda-lock's file, unless it needs a variable or a source that mamba cannot take."""
    if pip_files.variables_in(package.url for package in environment.packages):
        return None
    plan = install_plan(environment)
    wheels = plan.pypi
    if not plan.conda or plan.compiled or any(p.is_git or p.path for p in wheels):
        return None
    if pip_files.without_address(wheels):
        return None
    platform = environment.target.platform

    def entry(package: CondaPackage | PypiPackage) -> dict[str, Any]:
        is_conda = isinstance(package, CondaPackage)
        hashes = {"md5": package.md5} if isinstance(package, CondaPackage) else {}
        return {
            "name": package.name,
            "version": package.version,
            "manager": "conda" if is_conda else "pip",
            "platform": platform,
            "dependencies": _dependencies(package) if isinstance(package, CondaPackage) else {},
            "url": package.url,
            "hash": {k: v for k, v in (hashes | {"sha256": package.sha256}).items() if v},
            "category": "main",
            "optional": False,
        }

    inputs = json.dumps(environment.inputs, sort_keys=True).encode()
    metadata = {
        "content_hash": {platform: hashlib.sha256(inputs).hexdigest()},
        "channels": [{"url": name, "used_env_vars": []} for name in environment.channels],
        "platforms": [platform],
        "sources": ["environment.yml"],
    }
    entries = [*map(entry, environment.conda), *map(entry, wheels)]
    return _dump({"version": 1, "metadata": metadata, "package": entries})
