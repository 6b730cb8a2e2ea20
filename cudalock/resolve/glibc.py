"""This module works out which glibc a lock needs, where its spec names none."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from cudalock.findings import Code, note
from cudalock.inventory import Inventory
from cudalock.lockfile import Environment
from cudalock.model import DEFAULT_GLIBC, numbers
from cudalock.rules import extension_fit
from cudalock.spec.model import Spec


def _needs(environment: Environment) -> Iterator[tuple[int, str]]:
    """Yield the minor version of glibc that each package needs, where it says."""
    for wheel in environment.pypi:
        minors = [int(minor) for minor in re.findall(r"manylinux_2_(\d+)", wheel.file)]
        if minors and not re.search(r"manylinux\d", wheel.file):
            yield min(minors), f"{wheel.name} {wheel.version}"
    for package in environment.conda:
        for minor in re.findall(r"__glibc >=2\.(\d+)", " ".join(package.depends)):
            yield int(minor), f"{package.name} {package.version}"


def _binaries_needs(inventory: Inventory) -> Iterator[tuple[int, str]]:
    """Yield the same for extensions, whose tags often promise more than their binaries keep."""
    machine = extension_fit.machine_of(inventory)
    for package, result in extension_fit.fits(inventory).items():
        for part in result.required.parts:
            oldest = min(numbers(machine.glibc_for(needs)[0]) for needs in part.alternatives)
            if oldest:
                yield oldest[1], f"{package.name} {package.version}"


def of_tags(environment: Environment) -> str:
    """Return the raised glibc with which a search would choose the same files again."""
    minor = max((minor for minor, _ in _needs(environment)), default=0)
    is_raised = environment.is_glibc_raised and minor > numbers(DEFAULT_GLIBC)[1]
    return f"2.{minor}" if is_raised else ""


def recorded(spec: Spec, environment: Environment, inventory: Inventory) -> Environment:
    """Set an assumed glibc to what the packages need, and say which of them need it."""
    if not (spec.is_glibc_assumed and spec.target.is_linux):
        return environment
    needs = list(dict.fromkeys((*_needs(environment), *_binaries_needs(inventory))))
    minor = max((minor for minor, _ in needs), default=0)
    if minor <= numbers(spec.target.glibc)[1]:
        return replace(environment, target=spec.target)
    raised = note(
        Code.UNCHECKED,
        "glibc-raised",
        component="glibc",
        required=f"2.{minor}",
        found=spec.target.glibc,
        packages=[package for each, package in needs if each == minor],
    )
    return replace(
        environment,
        target=replace(spec.target, glibc=raised.required),
        is_glibc_raised=True,
        findings=(*environment.findings, raised),
    )
