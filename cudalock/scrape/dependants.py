"""This module scrapes what much-used packages require, from their metadata alone."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.indexes.pypi.pages import File
from cudalock.manifests import demands
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.dependants import DEPENDANTS, Dependant
from cudalock.manifests.extensions import conventions
from cudalock.model import DEFAULT_GLIBC, Target
from cudalock.scrape.refresh import Reading, Refresh

_SINCE = datetime(2020, 12, 31, tzinfo=UTC).timestamp()


def dependant_readings(refresh: Refresh) -> Iterator[Reading]:
    for name in filter(refresh.wants, conventions().dependants):
        yield from refresh.listed(f"PyPI {name}", _releases(refresh, name))


def _releases(refresh: Refresh, name: str) -> Iterator[Reading]:
    for (version, platform), (*_, file) in refresh.wheels(name).items():
        if platform != "linux-64" or (file.uploaded or 0) < _SINCE:
            continue
        if refresh.is_due(DEPENDANTS, Dependant(name, str(version), ())):
            yield Reading(f"{name} {version}", 0, partial(_read, refresh, name, str(version), file))


def _read(refresh: Refresh, name: str, version: str, file: File) -> int:
    applies = Interpreter(Target("3.11", "linux-64", DEFAULT_GLIBC)).applies
    metadata, requires = refresh.repository.metadata(name, file), set()
    for each in [] if metadata.malformed else metadata.requirements([]):
        if applies(each) and _is_followed(refresh.catalog, name, each):
            requires.add(canonicalize_name(each.name) + _on_every_python(each))
    oldest = re.search(r">= ?(3\.\d+)", file.requires_python)
    row = Dependant(name, version, tuple(sorted(requires)), oldest[1] if oldest else "")
    return refresh.save(DEPENDANTS, [row])


def _is_followed(catalog: Catalog, asker: str, requirement: Requirement) -> bool:
    name = canonicalize_name(requirement.name)
    if catalog.framework_of(name):
        # The builds' rows say how the parts of a framework go together.
        return not catalog.framework_of(asker)
    if name in (*conventions().dependants, *conventions().much_bounded):
        return True
    # An extension counts where its version is fixed, as a front end fixes that of its kernels.
    return name in conventions().packages and bool(demands.exact_pin(requirement.specifier))


def _on_every_python(requirement: Requirement) -> str:
    """Return its range. A floor that depends on the Python would be too high for an older one."""
    if "python" not in str(requirement.marker):
        return str(requirement.specifier)
    return ",".join(sorted(str(each) for each in requirement.specifier if each.operator[0] in "<="))
