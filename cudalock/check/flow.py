"""`check`: files to findings, offline."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

import msgspec

from cudalock.check.judge import NOTHING_TO_CHECK, judge
from cudalock.errors import BadInput
from cudalock.findings import Code, Finding
from cudalock.formats import read
from cudalock.formats.read.listing import Listing, Place
from cudalock.indexes.cache import own_manifests
from cudalock.indexes.redaction import without_credentials
from cudalock.inventory.files.environments import Environment, Machine, environments
from cudalock.inventory.files.indexes import describes
from cudalock.manifests.catalog import Catalog
from cudalock.model import PLATFORMS, numbers
from cudalock.rules.policy import Policy
from cudalock.spec import values
from cudalock.spec.table import Invalid


def check_files(
    paths: Iterable[str | PathLike[str]],
    *,
    python: str | None = None,
    platform: str | None = None,
    driver: str | None = None,
    gpus: Iterable[str] = (),
    strict: bool = False,
) -> list[Finding]:
    """Audit files that together make one environment. `strict` makes warnings errors.

    The other arguments are spelled as in a spec, and outrank what the files say.
    Raises BadInput for a file that cannot be read at all.
    """
    catalog = Catalog(own_manifests())
    machine = Machine(
        option("python", values.python, python),
        option("platform", values.platform, platform),
        option("driver", values.driver, driver),
        tuple(sorted({option("gpu", partial(values.gpu, catalog), g) for g in gpus}, key=numbers)),
    )
    try:
        files = read_all(catalog, map(Path, paths))
    except BadInput as error:
        error.findings = tuple(map(public, error.findings))
        raise
    found = _judge_all(catalog, list(environments(files, machine)))
    unread = (finding for file in files for listing in file for finding in listing.unread)
    findings = sorted(dict.fromkeys((*unread, *found)), key=lambda f: (f.file or "", f.line or 0))
    return Policy(strict=strict).applied(map(public, findings))


def option(name: str, convert: Callable[[str], str], value: str | None) -> str:
    try:
        return "" if value is None else convert(value)
    except Invalid as problem:
        raise BadInput(f"--{name}: {problem}", problem.fix, Code.USAGE) from None


def public(finding: Finding) -> Finding:
    """Without the passwords and terminal controls that a file's text may hold."""
    text = without_credentials(finding.message)
    message = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return msgspec.structs.replace(finding, message=message)


def read_all(catalog: Catalog, paths: Iterable[Path]) -> list[list[Listing]]:
    given = [read.read(path) for path in dict.fromkeys(paths)]
    if not given:
        raise BadInput("there is no file to check", "Give at least one.", Code.USAGE)
    # The files themselves come first, so that findings point into them.
    files = [own for own, *_ in given]
    for _, *origins in given:
        files += [origin for origin in origins if origin not in files]
    return [[_completed(catalog, listing) for listing in file] for file in files]


def _completed(catalog: Catalog, listing: Listing) -> Listing:
    platform = listing.platform or _platform_by_hashes(catalog, listing)
    return replace(listing, gpus=_capabilities(catalog, listing), platform=platform)


def _platform_by_hashes(catalog: Catalog, listing: Listing) -> str:
    """A file that admits only one platform's wheel of a framework is for that platform."""
    platforms = {
        platform
        for entry in listing.entries
        for platform in (PLATFORMS if entry.hashes else ())
        if (build := catalog.builds.get((entry.name, entry.version, platform)))
        if describes(build, entry)
    }
    return platforms.pop() if len(platforms) == 1 else ""


def _capabilities(catalog: Catalog, listing: Listing) -> tuple[str, ...]:
    capabilities = set()
    for name in listing.gpus:
        try:
            capabilities.add(values.gpu(catalog, name))
        except Invalid as problem:
            listing.skip(Place(listing.file), str(problem), "Give its capability with --gpu.")
    return tuple(sorted(capabilities, key=numbers))


def _judge_all(catalog: Catalog, found: Sequence[Environment]) -> Iterator[Finding]:
    """A finding names its platforms, variants and Pythons unless it holds for them all."""
    holds_in: dict[Finding, list[Environment]] = {}
    judged = [e for e in found if e.target.platform in PLATFORMS]
    for environment in found:
        platform = environment.target.platform
        if platform not in PLATFORMS and not (platform.startswith("osx") and judged):
            message = f"{platform} is not checked: the manifests do not cover it"
            fix = f"Check one of {', '.join(PLATFORMS)}."
            yield Place(environment.listings[0].file).finding(
                Code.UNCHECKED, "warning", message, fix
            )
    for environment in judged:
        for finding in judge(catalog, environment):
            if finding.severity == "error" or not environment.is_incidental:
                holds_in.setdefault(finding, []).append(environment)
    asked_for = [environment for environment in judged if not environment.is_incidental]
    for finding, some in holds_in.items():
        some = [environment for environment in some if not environment.is_incidental] or some
        if finding.message in NOTHING_TO_CHECK and len(some) < len(asked_for):
            continue
        parts = [
            f"{title}{', '.join(own)}"
            for title, values_of in _ASPECTS.items()
            if set(own := _distinct(some, values_of)) != set(_distinct(asked_for, values_of))
        ]
        label = f"[{'; '.join(parts)}] " if parts else ""
        yield msgspec.structs.replace(finding, message=label + finding.message)


def _distinct(
    found: Sequence[Environment], values_of: Callable[[Environment], Sequence[str]]
) -> list[str]:
    return list(dict.fromkeys(value for environment in found for value in values_of(environment)))


_ASPECTS: dict[str, Callable[[Environment], Sequence[str]]] = {
    "": lambda environment: [environment.variant or "no extra"],
    "on ": lambda environment: [environment.target.platform],
    "Python ": lambda environment: environment.pythons,
}
