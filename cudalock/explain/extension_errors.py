"""This module explains an extension's failure from what the manifests know of its releases."""

from collections.abc import Iterator

from packaging.version import Version

from cudalock.explain import blame
from cudalock.explain.log import flattened
from cudalock.findings import Code, Finding, note, phrase
from cudalock.inventory import Inventory, Package
from cudalock.linking.export_rows import exports_of
from cudalock.linking.extension_rows import extensions_of
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.proofs import proven_requirements
from cudalock.model import LINUX, Target, numbers
from cudalock.rules import additions

# So much of an error's line tells it from others, and paths seldom come that early.
_TELLING_LENGTH = 90


def framework_symbol(
    catalog: Catalog, framework: str, symbol: str, package: str, installed: str
) -> Finding:
    """`installed` is the framework's version, if the log states it."""
    exports = exports_of(catalog)
    releases = [
        each for platform in LINUX for each in exports.releases(framework, platform).items()
    ]
    having = sorted({version for version, symbols in releases if symbols.has(symbol)}, key=Version)
    known = sorted({version for version, _ in releases}, key=Version)
    span = ""
    if having:
        span = (
            f"{having[0]} and later" if having[-1] == known[-1] else f"{having[0]} to {having[-1]}"
        )
    fix = ""
    if package and installed and (version := _fitting(catalog, package, framework, installed)):
        fix = phrase("use-version", name=package, version=version)
    about = {"framework": framework, "span": span, "who": package or phrase("an-extension")}
    return note(
        Code.ABI_MISMATCH,
        "framework-symbol",
        package=package or framework,
        required=symbol,
        fix=fix,
        **about,
    )


def _fitting(catalog: Catalog, package: str, framework: str, version: str) -> str:
    build = catalog.builds.get((framework, version, "linux-64"))
    release = (
        next(iter(catalog.releases_within(build.cuda)), None) if build and build.major else None
    )
    packages = (Package("pypi", framework, version, build),)
    inventory = Inventory(catalog, Target("3.11", "linux-64", "2.39"), packages, release)
    return additions.newest_fitting(inventory, package) if release else ""


def releases_without(catalog: Catalog, package: str, soname: str) -> list[str]:
    """Name the newest release of the package for each other soname of the library."""
    found: dict[str, str] = {}
    for version, extension in extensions_of(catalog).newest_first(package, "linux-64"):
        sonames = {s for part in extension.parts for n in part.alternatives for s in n.sonames}
        for other in () if soname in sonames else sorted(sonames):
            if link_names.stem(other) == link_names.stem(soname):
                found.setdefault(other, version)
    return [phrase("release-needs", name=package, version=v, soname=s) for s, v in found.items()]


def measured_errors(catalog: Catalog, text: str) -> Iterator[Finding]:
    """Several packages can fail with one line, so the traceback has to name the one."""
    for package, needs in proven_requirements(catalog).items():
        for need in sorted(needs, key=lambda each: numbers(each.last_without), reverse=True):
            position = text.find(flattened(need.evidence)[:_TELLING_LENGTH])
            callers = blame.packages_before(catalog, text, position) if position >= 0 else []
            if package != next((name for name in callers if name != need.name), ""):
                continue
            about = {"package": package, "need": need, "found": need.name}
            if need.last_without:
                yield note(
                    Code.IMPORT_FAILED, "too-new-in-log", required=need.last_without, **about
                )
            else:
                wanted = need.name + need.specifier
                yield note(Code.IMPORT_FAILED, "in-log", required=wanted, **about)
            break
