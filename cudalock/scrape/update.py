"""This module brings new rows into a folder of manifests. It never takes one away."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import count

from packaging.utils import canonicalize_name

from cudalock.errors import CudalockError, NetworkError
from cudalock.manifests import saving
from cudalock.scrape import conda_contents, dependants, exports, extension_facts, links, stack
from cudalock.scrape.refresh import Reading, Refresh

# Builds are described in terms of releases, and only a build for CUDA gets link facts.
SCRAPERS: dict[str, Callable[[Refresh], Iterator[Reading]]] = {
    "toolkits": stack.toolkit_readings,
    "providers": stack.provider_readings,
    "builds": stack.build_readings,
    "exports": exports.export_readings,
    "links": links.link_readings,
    "extensions": extension_facts.extension_readings,
    "dependants": dependants.dependant_readings,
    "conda-contents": conda_contents.content_readings,
}
_WORKERS = 4

Plan = dict[str, list[Reading]]


def make_plan(refresh: Refresh, tables: Iterable[str] = ()) -> Plan:
    """List what there is to read for these tables, or for all, without downloading a package."""
    wanted = set(tables or SCRAPERS)
    plan = {name: list(scraper(refresh)) for name, scraper in SCRAPERS.items() if name in wanted}
    found = set(map(canonicalize_name, refresh.found_names))
    for name in sorted(set(map(canonicalize_name, refresh.only))):
        is_found = name.removeprefix(extension_facts.CONDA_PREFIX) in found
        if not is_found and not refresh.catalog.framework_named(name):
            refresh.fail(name, NetworkError("no file of that name is listed for these tables"))
    return plan


def carry_out(refresh: Refresh, plan: Plan) -> dict[str, int]:
    """Return how many rows are new in each table. Each is saved as soon as it is read."""
    total, started = sum(map(len, plan.values())), count(1)

    def read(reading: Reading) -> int:
        refresh.progress(f"Reading {next(started)} of {total}: {reading.label}")
        try:
            return reading.run()
        except CudalockError as error:
            refresh.fail(reading.label, error)
            return 0

    changed, date, releases_before = {}, None, refresh.catalog.releases
    try:
        for name, readings in plan.items():
            changed[name] = sum(refresh.repository.map(read, readings, workers=_WORKERS))
            refresh.load_catalog()
        has_failed = any(finding.severity == "error" for finding in refresh.findings)
        is_whole = plan.keys() == SCRAPERS.keys() and not refresh.only and not has_failed
        # The clock has no say, so that the same index gives the same bytes on any day.
        if is_whole and refresh.newest_upload:
            date = datetime.fromtimestamp(refresh.newest_upload, UTC).date()
    finally:
        saving.write_index(refresh.folder, date)
    new = [release for release in refresh.catalog.releases if release not in releases_before]
    refresh.findings += refresh.catalog.disagreements(reversed(new))
    return changed
