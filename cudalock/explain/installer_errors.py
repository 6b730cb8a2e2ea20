"""This module says why an installer failed or objected, from its own words and the manifests."""

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from cudalock.explain.setting import Setting
from cudalock.findings import Code, Finding, note
from cudalock.model import numbers

# These are the parts of a requirement, as installers print it.
PACKAGE = r"[A-Za-z][\w.-]{0,80}"
EXTRAS = r"(?:\[[\w,-]{1,80}\])?"
MARKER_OF_UV = r"\{[^{}]{0,300}\}"
_NOT_FOUND = re.compile(
    r"(?:satisfies the requirement|No matching distribution found for|there is no version of) "
    rf"(?P<name>{PACKAGE}){EXTRAS}(?:{MARKER_OF_UV})?"
    r"(?:(?:==|>=)(?P<version>[\w.+]{1,80}))?"
)
# These are the words of uv, and then of conda and mamba.
_ABSENT = [
    re.compile(pattern)
    for pattern in (
        rf"(?<![\w.-])(?P<name>{PACKAGE}) was not found in the package registry",
        rf"(?:ResolvePackageNotFound|from current channels): - (?P<name>{PACKAGE}[\w.=<>*]*)",
        rf"nothing provides (?:requested )?(?P<name>{PACKAGE})",
        rf"(?<![\w.-])(?P<name>{PACKAGE}) (?:[=<>\d]\S{{0,60}} (?:\S{{1,60}} )?)?(?:, which )?"
        r"does not exist \(perhaps",
    )
]
_NEED = rf"(?P<needed>{PACKAGE}){EXTRAS} ?(?P<range>[<>=!~][\w.*+,<>=!~]{{1,100}}?)"
_MARKER = r"(?: ?;[^,]{0,300})?"
# These are the words of `pip install` and `pip check`, of `uv pip check`, and of pkg_resources.
_CONFLICTS = [
    re.compile(pattern)
    for pattern in (
        rf"\b(?P<asker>{PACKAGE}) \d[\w.+]{{0,60}} (?:requires|has requirement) {_NEED}{_MARKER}, "
        rf"but you have {PACKAGE} (?P<present>\d[\w.+]{{0,60}}\b)",
        rf"package '(?P<asker>{PACKAGE})' requires '{_NEED}{_MARKER}', "
        r"but '(?P<present>\d[\w.+]{0,60})' is installed",
        rf"VersionConflict: \({PACKAGE} (?P<present>\d[\w.+]{{0,60}}) \([^()]{{0,400}}\), "
        rf"Requirement\.parse\('{_NEED}(?:;[^()]{{0,300}})?'\), {{'(?P<asker>{PACKAGE})'",
    )
]
_MOST_CONFLICTS = 5
_ITS_PYTHON = r"Requires-Python ([^\s;,]+(?:, ?[<>=!~][^\s;,]+)*)"
_OFFERED = re.compile(r"\(from versions: ([^)]{0,20000})\)")


def broken_requirements(setting: Setting, text: str) -> Iterator[Finding]:
    """Yield a cause for each installed package that its dependants do not accept."""
    if "but " not in text and "VersionConflict" not in text:
        return
    by_dependency: dict[str, re.Match[str]] = {}
    for pattern in _CONFLICTS:
        for match in pattern.finditer(text):
            by_dependency.setdefault(canonicalize_name(match["needed"]), match)
    frameworks_first = sorted(by_dependency, key=lambda n: not setting.catalog.framework_of(n))
    for name in frameworks_first[:_MOST_CONFLICTS]:
        first = by_dependency[name]
        about: dict[str, str] = {"package": canonicalize_name(first["asker"]), "found": name}
        about |= {"required": name + first["range"], "version": first["present"]}
        yield note(Code.UNMET_DEPENDENCY, "replaced", **about)


def unfound_releases(setting: Setting, text: str) -> Iterator[Finding]:
    """Yield a cause if the facts tell one. A row of errors.toml answers for the other cases."""
    for absent in filter(None, (pattern.search(text) for pattern in _ABSENT)):
        yield note(Code.NO_WHEEL, "not-on-the-index", package=absent["name"])
        return
    match = _NOT_FOUND.search(text)
    if match is None:
        return
    name, version = canonicalize_name(match["name"]), match["version"] or ""
    about = {"package": name, "required": version}
    listed = _OFFERED.search(text, match.end())
    offered = sorted(filter(numbers, re.split(", ?", listed[1])), key=numbers) if listed else []
    build = setting.catalog.builds.get((name, version, setting.platform))
    if "+" in version:
        yield note(Code.NO_WHEEL, "local-version", **about)
    elif python := version and re.search(rf"\b{re.escape(version)} {_ITS_PYTHON}", text):
        yield note(Code.NO_WHEEL, "python-in-log", python=python[1], **about)
    elif build and build.pythons:
        yield note(Code.NO_WHEEL, "other-pythons", pythons=build.pythons, **about)
    elif listed and listed[1] == "none":
        # The Pythons that pip lists before this are those of any package that it looked at.
        yield note(Code.NO_WHEEL, "no-release", **about)
    elif "dev" in version:
        yield note(Code.NO_WHEEL, "not-published", **about)
    elif offered and numbers(version):
        if numbers(version) > numbers(offered[-1]):
            yield note(Code.NO_WHEEL, "only-older", found=offered[-1], **about)
        elif numbers(version) < numbers(offered[0]):
            yield note(Code.NO_WHEEL, "only-newer", found=offered[0], **about)
        else:
            # Releases on both sides of it suit this Python.
            yield note(Code.NO_WHEEL, "not-published", **about)
