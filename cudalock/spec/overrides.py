"""This module applies uv's overrides and exclusions to what a package requires."""

import re
from collections.abc import Iterable, Iterator

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.indexes.pypi.pages import parse_version
from cudalock.spec.model import Scoped, Spec

_EXTRA = re.compile(r"""\bextra\s*==\s*['"]([^'"]+)['"]""")


def name_in(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])


class Overrides:
    """An override takes the place of a requirement whole, with its extras and its marker.

    One that is scoped to a package outranks a general one, and is added where that package
    requires nothing of the name. A scope with a version outranks one without.
    """

    def __init__(
        self,
        general: Iterable[str],
        scoped: Iterable[Scoped] = (),
        exclusions: Iterable[Scoped] = (),
    ) -> None:
        self._general = _by_name(general)
        self._scoped, self._exclusions = tuple(scoped), tuple(exclusions)

    def applied(self, requires: Iterable[str], package: str = "", version: str = "") -> list[str]:
        """Return the requirements of one release, as its metadata should have stated them."""
        scoped = _by_name(_in_scope(self._scoped, package, version))
        overrides, unused = self._general | scoped, set(scoped)
        found: list[str] = []
        for text in requires:
            name = name_in(text)
            unused.discard(name)
            if name in overrides:
                found += _for_extras(overrides[name], _EXTRA.findall(text))
            else:
                found.append(text)
        for name in sorted(unused):
            found += scoped[name]
        return self.not_excluded(found, package, version)

    def not_excluded(self, requires: Iterable[str], package: str, version: str) -> list[str]:
        excluded = _in_scope(self._exclusions, package, version)
        return [text for text in requires if name_in(text) not in excluded]

    def is_scoped(self, name: str, package: str, version: str) -> bool:
        """Tell whether the release has an override of its own for that name."""
        return name in _by_name(_in_scope(self._scoped, package, version))


def overrides_of(spec: Spec) -> Overrides:
    general = [text for text in spec.overrides if name_in(text) in spec.replaced]
    return Overrides(general, spec.scoped_overrides, spec.scoped_exclusions)


def _by_name(requirements: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text in requirements:
        found.setdefault(name_in(text), []).append(text)
    return found


def _in_scope(entries: Iterable[Scoped], package: str, version: str) -> list[str]:
    own = [entry for entry in entries if entry.package == package]
    exact = [e for e in own if e.version and parse_version(e.version) == parse_version(version)]
    chosen = exact or [entry for entry in own if not entry.version]
    return [text for entry in chosen for text in entry.dependencies]


def _for_extras(overrides: list[str], extras: list[str]) -> Iterator[str]:
    """What only an extra required is still required only with that extra."""
    for text in overrides:
        if not extras:
            yield text
        for extra in extras:
            yield under_extra(Requirement(text), extra)


def under_extra(requirement: Requirement, extra: str) -> str:
    """Spell the requirement as core metadata does for one of an extra's."""
    condition = f'extra == "{canonicalize_name(extra)}"'
    if requirement.marker:
        condition = f"({requirement.marker}) and {condition}"
    requirement.marker = Marker(condition)
    return str(requirement)
