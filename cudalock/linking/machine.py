"""This module says what binaries need of a machine: its driver, its glibc and its libstdc++."""

from dataclasses import dataclass
from functools import cache

from cudalock.linking.export_rows import exports_of
from cudalock.linking.facts import Needs, names_in
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.extensions import conventions
from cudalock.model import Target, numbers, series_of


@dataclass(frozen=True)
class Machine:
    catalog: Catalog
    target: Target
    # The environment brings a libstdc++, as conda's do.
    has_own_libstdcxx: bool = False

    def drivers_for(self, needs: Needs) -> list[tuple[str, str, str]]:
        """Return each library of the driver, the newest symbol imported from it, and its branch."""
        found = []
        for soname in filter(link_names.is_driver, needs.imports):
            since = exports_of(self.catalog).driver_series(link_names.stem(soname))
            late = sorted(names_in(needs.imports[soname]) & since.keys())
            if not late:
                continue
            symbol = max(late, key=lambda name: numbers(since[name]))
            for row in self.catalog.hardware.paired:
                if row.cuda == since[symbol]:
                    # NVIDIA adds symbols with a branch, not within one.
                    found.append((soname, symbol, row.linux.partition(".")[0]))
        return found

    def has_older_driver(self, branch: str) -> bool:
        driver = self.target.driver
        return driver is not None and numbers(driver)[:1] < numbers(branch)

    def glibc_for(self, needs: Needs) -> tuple[str, str]:
        """Return the oldest glibc of a system that can load it, and the version that says so.

        A wheel's tag often promises less.
        """
        direct = series_of(needs.glibc)
        if needs.libstdcxx and not self.has_own_libstdcxx:
            by_libstdcxx = _first_glibc_with(needs.libstdcxx)
            if numbers(by_libstdcxx) > numbers(direct):
                return by_libstdcxx, f"GLIBCXX_{needs.libstdcxx}"
        return direct, f"GLIBC_{needs.glibc}"


@cache
def _first_glibc_with(libstdcxx: str) -> str:
    """A libstdc++ that is newer than any known needs at least a glibc that is newer than any."""
    known = conventions().libstdcxx
    for glibc, newest in known.items():
        if numbers(newest) >= numbers(libstdcxx):
            return glibc
    major, minor = max(map(numbers, known))
    return f"{major}.{minor + 1}"
