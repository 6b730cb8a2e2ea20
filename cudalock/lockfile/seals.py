"""This module seals a lock's tables, so that an edit by hand shows and git can still merge them.

Each package has a seal of its own, which also covers the next package's name. So two branches that
move different packages touch different lines, and a package that was cut out breaks the chain.
"""

import hashlib
import json
from typing import Any

_PACKAGE_LISTS = ("conda", "pypi")


def sealed(lock: dict[str, Any]) -> dict[str, Any]:
    """Return the lock's table with every seal in it set to the right value."""
    environments = [_sealed_environment(table) for table in lock["environments"]]
    own = {key: value for key, value in lock.items() if key not in ("seal", "environments")}
    names = [table.get("name", "") for table in environments]
    return own | {"seal": _seal(own, names), "environments": environments}


def _sealed_environment(environment: dict[str, Any]) -> dict[str, Any]:
    # `inputs` is compared with the spec instead, so that two additions to the spec merge too.
    unsealed = ("seal", "inputs", *_PACKAGE_LISTS)
    own = {key: value for key, value in environment.items() if key not in unsealed}
    lists = {key: environment[key] for key in _PACKAGE_LISTS if environment.get(key)}
    first_names = {key: packages[0]["name"] for key, packages in lists.items()}
    chains = {key: _sealed_packages(packages) for key, packages in lists.items()}
    return environment | {"seal": _seal(own, first_names)} | chains


def _sealed_packages(packages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    next_names = [package["name"] for package in packages[1:]] + [""]
    result = []
    for package, next_name in zip(packages, next_names, strict=True):
        own = {key: value for key, value in package.items() if key != "seal"}
        result.append(own | {"seal": _seal(own, next_name)})
    return result


def _seal(*values: object) -> str:
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
