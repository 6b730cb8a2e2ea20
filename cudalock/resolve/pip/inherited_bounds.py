"""Keeping a search from escaping to a release too old to know that it does not fit.

When a package's newer releases all cap torch, an ancient one without the cap is no better: it was
written before that torch existed. So it inherits the cap.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.manifests.catalog import Catalog
from cudalock.resolve.pip.solver import Need

CAPPING_RELEASES = 5
CAP_AGE_SECONDS = 365 * 24 * 3600


class InheritedCaps:
    """Feed it one package's releases, newest first."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._counts: Counter[str] = Counter()
        self._caps: dict[str, Need] = {}
        self._first_seen: dict[str, float | None] = {}

    def advance(self, needs: Sequence[Need], uploaded: float | None) -> tuple[Need, ...]:
        """Record one release, and return the caps that it inherits."""
        own = {need.name: cap for need in needs if (cap := self._cap(need))}
        inherited = tuple(
            cap
            for name, cap in self._caps.items()
            if name not in own and self._binds(name, uploaded)
        )
        for name, cap in own.items():
            self._counts[name] += 1
            self._first_seen.setdefault(name, uploaded)
            self._caps[name] = cap
        return inherited

    def _binds(self, name: str, uploaded: float | None) -> bool:
        first = self._first_seen[name]
        is_ancient = (
            first is not None and uploaded is not None and first - uploaded > CAP_AGE_SECONDS
        )
        return is_ancient or self._counts[name] >= CAPPING_RELEASES

    def _cap(self, need: Need) -> Need | None:
        framework = self._catalog.framework_of(need.name)
        if framework is None or framework.optional or need.is_bound:
            return None
        bounds = list(_upper_bounds(need.specifier))
        if not bounds:
            return None
        reason = "releases before it are no safer"
        return replace(
            need,
            specifier=SpecifierSet(",".join(bounds)),
            extras=frozenset(),
            is_bound=True,
            reason=reason,
        )


def _upper_bounds(specifier: SpecifierSet) -> Iterable[str]:
    for clause in specifier:
        if clause.operator in ("<", "<="):
            yield str(clause)
        elif clause.operator == "==" and not clause.version.endswith(".*"):
            yield f"<={Version(clause.version).public}"
        elif clause.operator in ("==", "~="):
            parts = Version(clause.version.removesuffix(".*")).release
            *head, last = parts[:-1] if clause.operator == "~=" else parts
            yield "<" + ".".join(map(str, (*head, last + 1)))
