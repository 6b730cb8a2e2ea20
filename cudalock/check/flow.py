"""This flow audits environment files, offline."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path

from msgspec.structs import replace

from cudalock.findings import Code, Finding, Place, Severity, worded
from cudalock.inventory.files.environments import FileEnvironment, StatedMachine, environments
from cudalock.inventory.files.reading import option, public, read_all
from cudalock.manifests.catalog import Catalog, open_catalog
from cudalock.model import PLATFORMS, numbers
from cudalock.rules.files.unpinned import ANY_CUDA_PACKAGE
from cudalock.rules.files.verdicts import judge
from cudalock.rules.policy import Policy
from cudalock.spec import values


def check_files(
    paths: Iterable[str | PathLike[str]],
    *,
    python: str | None = None,
    platform: str | None = None,
    driver: str | None = None,
    gpus: Iterable[str] = (),
    strict: bool = False,
    resolve: bool = False,
) -> list[Finding]:
    """Audit files that together make one environment. `strict` makes warnings errors.

    With `resolve`, what the files leave open is first resolved on the index, as pip would.
    The other arguments are spelled as in a spec, and outrank what the files say.
    Raises BadInput for a file that cannot be read at all.
    """
    catalog = open_catalog()
    capabilities = (option("gpu", partial(values.gpus, catalog), text) for text in gpus)
    machine = StatedMachine(
        option("python", values.python, python),
        option("platform", values.platform, platform),
        option("driver", values.driver, driver),
        tuple(sorted(set(chain.from_iterable(capabilities)), key=numbers)),
    )
    files = read_all(catalog, map(Path, paths))
    given = list(environments(files, machine))
    given, unresolved = _resolved(given) if resolve else (given, [])
    found = [*unresolved, *_judge_all(catalog, given)]
    unread = (finding for file in files for listing in file for finding in listing.unread)
    findings = sorted(dict.fromkeys((*unread, *found)), key=lambda f: (f.file or "", f.line or 0))
    return Policy(strict=strict).applied(map(public, findings))


def _resolved(given: list[FileEnvironment]) -> tuple[list[FileEnvironment], list[Finding]]:
    from cudalock.check.resolving import resolved
    from cudalock.indexes.pypi.repository import open_repository, user_index
    from cudalock.indexes.uv import Uv

    with open_repository() as repository:
        uv = Uv(repository.http, Path.cwd(), repository.http.register(user_index(Path.cwd())))
        python = "{}.{}".format(*sys.version_info)
        results = [each if each.is_incidental else resolved(uv, each, python) for each in given]
    chosen = [
        old if isinstance(new, Finding) else new for old, new in zip(given, results, strict=True)
    ]
    return chosen, [each for each in results if isinstance(each, Finding)]


def _judge_all(catalog: Catalog, found: Sequence[FileEnvironment]) -> Iterator[Finding]:
    """A finding names its platforms, variants and Pythons unless it holds for them all."""
    holds_in: dict[Finding, list[FileEnvironment]] = {}
    judged = [e for e in found if e.target.platform in PLATFORMS]
    for environment in found:
        platform = environment.target.platform
        if platform not in PLATFORMS and not (platform.startswith("osx") and judged):
            # With nothing judged, a clean result would mislead.
            severity: Severity = "note" if judged else "warning"
            about = {"found": platform, "required": PLATFORMS}
            finding = worded(severity, Code.UNCHECKED, "other-platform", **about)
            yield Place(environment.listings[0].file).mark(finding)
    for environment in judged:
        for finding in judge(catalog, environment):
            if finding.severity == "error" or not environment.is_incidental:
                holds_in.setdefault(finding, []).append(environment)
    asked_for = [environment for environment in judged if not environment.is_incidental]
    said: dict[tuple[object, ...], list[str]] = {}
    for finding, some in holds_in.items():
        some = [environment for environment in some if not environment.is_incidental] or some
        # That there is nothing to check is worth saying only if it holds for every variant.
        if finding.required == ANY_CUDA_PACKAGE and len(some) < len(asked_for):
            continue
        # Each Python can lead pip to another release, and so to the same warning in other words.
        where = (_distinct(some, _ASPECTS[title]) for title in ("", "on "))
        key = finding.code, finding.package, finding.file, finding.line, *map(tuple, where)
        pythons = _distinct(some, _ASPECTS["Python "])
        if finding.severity == "warning" and said.setdefault(key, pythons) != pythons:
            continue
        parts = [
            f"{title}{', '.join(own)}"
            for title, values_of in _ASPECTS.items()
            if set(own := _distinct(some, values_of)) != set(_distinct(asked_for, values_of))
        ]
        label = f"[{'; '.join(parts)}] " if parts else ""
        yield replace(finding, message=label + finding.message)


def _distinct(
    found: Sequence[FileEnvironment], values_of: Callable[[FileEnvironment], Sequence[str]]
) -> list[str]:
    return list(dict.fromkeys(value for environment in found for value in values_of(environment)))


_ASPECTS: dict[str, Callable[[FileEnvironment], Sequence[str]]] = {
    "": lambda environment: [environment.variant or "no extra"],
    "on ": lambda environment: [environment.target.platform],
    "Python ": lambda environment: environment.pythons,
}
