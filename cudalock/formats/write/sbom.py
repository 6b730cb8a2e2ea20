"""This module renders a CycloneDX 1.6 bill of materials."""

from collections import defaultdict
from typing import Any
from urllib.parse import quote, urlencode

from cudalock.lockfile import CondaPackage, Environment, PypiPackage


def _purl(package: CondaPackage | PypiPackage) -> str:
    release = f"{package.name}@{quote(package.version, safe='')}"
    if isinstance(package, PypiPackage):
        # A package of the same name on an index is a stranger's.
        return f"pkg:{'generic' if package.path else 'pypi'}/{release}"
    qualifiers = {"build": package.build, "channel": package.channel, "subdir": package.subdir}
    return f"pkg:conda/{release}?{urlencode(qualifiers)}"


def _component(environment: Environment, package: CondaPackage | PypiPackage) -> dict[str, Any]:
    ecosystem = "pypi" if isinstance(package, PypiPackage) else "conda"
    provided = [
        c for c in environment.components if (c.ecosystem, c.provider) == (ecosystem, package.name)
    ]
    optional = {
        "externalReferences": [{"type": "distribution", "url": package.url}] if package.url else [],
        "hashes": [{"alg": "SHA-256", "content": package.sha256}] if package.sha256 else [],
        "properties": [
            {"name": "cudalock:provides", "value": f"{c.title} {c.version}".strip()}
            for c in provided
        ],
    }
    return {
        "type": "library",
        "bom-ref": _purl(package),
        "name": package.name,
        "version": package.version,
        "purl": _purl(package),
        **{key: value for key, value in optional.items() if value},
    }


def cyclonedx(environment: Environment) -> dict[str, Any]:
    root = "environment"
    # A wheel of the same name wins, as it is what other wheels mean by it.
    conda = {name: _purl(p) for p in environment.conda for name in (*p.provides, p.name)}
    refs = conda | {package.name: _purl(package) for package in environment.pypi}
    children = defaultdict(set)
    for package in environment.packages:
        for parent in package.needed_by:
            children[refs.get(parent, root)].add(_purl(package))
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "cudalock"}]},
            "component": {"type": "application", "bom-ref": root, "name": environment.name or root},
        },
        "components": [_component(environment, package) for package in environment.packages],
        "dependencies": [
            {"ref": ref, "dependsOn": sorted(children[ref])}
            for ref in (root, *map(_purl, environment.packages))
        ],
    }
