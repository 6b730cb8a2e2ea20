"""This module says how old the manifests are, where newer ones might give another answer."""

from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime

from packaging.version import Version

from cudalock.findings import Code, Finding, note
from cudalock.manifests.catalog import Catalog

# A new torch comes about this often.
_OLD_AFTER_DAYS = 90


def today() -> date:
    return datetime.now(UTC).date()


def if_old(catalog: Catalog) -> Iterator[Finding]:
    if catalog.store.date:
        days = (today() - catalog.store.date).days
        if days > _OLD_AFTER_DAYS:
            yield note(
                Code.UNCHECKED, "old-manifests", found=str(catalog.store.date), months=days // 30
            )


def beyond_them(catalog: Catalog, wheels: Iterable[tuple[str, str]]) -> Iterator[Finding]:
    """Name the frameworks among these names and versions that are newer than every row."""
    newer = []
    for name, version in wheels:
        builds = catalog.builds_named(name)
        if builds and Version(version.partition("+")[0]) > Version(builds[-1].version):
            newer.append(f"{name} {version}")
    if newer:
        yield note(
            Code.UNCHECKED, "newer-than-manifests", names=newer, found=str(catalog.store.date)
        )
