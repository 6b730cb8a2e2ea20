"""This module arranges a lock's packages by who needs what."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cudalock.lockfile import THE_SPEC, CondaPackage, Environment
from cudalock.lockfile.queries import LockedPackage, label_of


class TreeRow(NamedTuple):
    depth: int
    package: LockedPackage
    # What is under it has been shown above.
    is_repeated: bool


class Tree:
    """Under each package are those that it needs or, if `is_inverted`, those that need it."""

    def __init__(self, environment: Environment, *, is_inverted: bool = False) -> None:
        self._packages = sorted(environment.packages, key=lambda each: each.name)
        self._is_inverted = is_inverted
        conda = {name: each for each in environment.conda for name in each.provides}
        conda |= {each.name: each for each in environment.conda}
        wheels = {each.name: each for each in environment.pypi}
        self._under: dict[str, list[LockedPackage]] = {label_of(p): [] for p in self._packages}
        for package in self._packages:
            # Where both kinds have a name, a package means the one of its own kind.
            kinds = (conda, wheels) if isinstance(package, CondaPackage) else (wheels, conda)
            for name in package.needed_by:
                asker = kinds[0].get(name) or kinds[1].get(name)
                if asker is None or asker is package:
                    continue
                upper, lower = (package, asker) if is_inverted else (asker, package)
                self._under[label_of(upper)].append(lower)

    def under(self, package: LockedPackage) -> list[LockedPackage]:
        return self._under[label_of(package)]

    def roots(self) -> list[LockedPackage]:
        """List what the spec asks for, and then one of whatever that does not reach."""
        below = {label_of(each) for found in self._under.values() for each in found}
        roots = []
        for package in self._packages:
            is_asked_for = THE_SPEC in package.needed_by and not self._is_inverted
            if is_asked_for or label_of(package) not in below:
                roots.append(package)
        reached = {label_of(row.package) for row in self.rows(roots)}
        for package in self._packages:
            if label_of(package) not in reached:
                roots.append(package)
                reached |= {label_of(row.package) for row in self.rows([package])}
        return roots

    def rows(
        self, roots: Sequence[LockedPackage], most_depth: int | None = None
    ) -> Iterator[TreeRow]:
        """Walk down from the roots. What is under a package is shown only once."""
        waiting = [(0, root) for root in reversed(roots)]
        # The depth at which each was opened. Nearer the top, a depth limit hides less of it.
        opened: dict[str, int] = {}
        while waiting:
            depth, package = waiting.pop()
            label, below = label_of(package), self.under(package)
            was_opened = label in opened and (most_depth is None or opened[label] <= depth)
            yield TreeRow(depth, package, was_opened and bool(below))
            if not was_opened and depth != most_depth:
                opened[label] = depth
                waiting += [(depth + 1, each) for each in reversed(below)]
