"""This module says how old the manifests are, where newer ones might give another answer."""

from collections.abc import Iterator, Mapping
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


def beyond_them(
    catalog: Catalog, versions: Mapping[str, str], uploads: Mapping[str, float | None]
) -> Iterator[Finding]:
    """Name the releases of a lock of which the manifests can know nothing, where that is a risk.

    `versions` has all its wheels, and `uploads` says when each requested one came out. New code
    often fails on an old framework, and only a proof tells.
    """
    newer, has_old_framework = {}, False
    for name, version in versions.items():
        if builds := catalog.builds_named(name):
            locked, newest = Version(version.partition("+")[0]), Version(builds[-1].version)
            has_old_framework |= locked.release[:2] < newest.release[:2]
            if locked > newest:
                newer[name] = version
    day = catalog.store.date
    if day and has_old_framework:
        for name, moment in uploads.items():
            if moment and datetime.fromtimestamp(moment, UTC).date() > day:
                newer[name] = versions[name]
    if newer:
        names = [f"{name} {version}" for name, version in sorted(newer.items())]
        yield note(Code.UNCHECKED, "newer-than-manifests", names=names, found=str(day))
