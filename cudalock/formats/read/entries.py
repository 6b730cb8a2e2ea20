"""This module reads one package, from the ways in which files spell it."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from cudalock.findings import Place
from cudalock.formats.read.listing import Entry
from cudalock.indexes.pypi.interpreter import wheel_platforms
from cudalock.indexes.redaction import without_credentials
from cudalock.model import PLATFORMS

_TRUE, _FALSE = "os_name != ''", "os_name == ''"
_EXTRA = re.compile(r"""extra\s*([=!])=\s*['"]([^'"]*)['"]""")
_MEMBER = re.compile(r"""['"]([^'"]*)['"]\s+(not\s+)?in\s+(?:extras|dependency_groups)""")
_CONDA_FILE = re.compile(r"(?:(.*)/[^/]+/)?([^/]+)-([^-/]+)-([^-/]+)\.(?:conda|tar\.bz2)(?:#.*)?")


def excerpt(text: object) -> str:
    """Shorten text for a message. A cut address would hide its password from a later scrub."""
    return without_credentials(str(text).partition("\n")[0])[:200]


def file_name(url: str) -> str:
    return unquote(re.split(r"[#?]", url)[0]).replace("\\", "/").rpartition("/")[2]


def requirement(text: str, place: Place) -> Entry:
    """Read a requirement, or the path or URL of a wheel. Raise ValueError for anything else."""
    if file_name(text).endswith(".whl") and not re.match(r"[\w.\[\], -]+@", text):
        text = f"{parse_wheel_filename(file_name(text))[0]} @ {text}"
    elif egg := re.fullmatch(r"[\w+]+:\S+[#&]egg=([\w.-]+)\S*", text):
        text = f"{egg[1]} @ {text}"
    parsed = Requirement(text)
    url = parsed.url or ""
    pins = [c.version for c in parsed.specifier if c.operator in ("==", "===")]
    if file_name(url).endswith(".whl"):
        pins = [str(parse_wheel_filename(file_name(url))[1])]
    version = next((str(Version(pin)) for pin in pins if "*" not in pin), "")
    return Entry(
        *("pypi", canonicalize_name(parsed.name), place, version),
        specifier=f"=={version}" if version else str(parsed.specifier),
        marker=str(parsed.marker or ""),
        extras=frozenset(map(canonicalize_name, parsed.extras)),
        url=url,
    )


def dependency_names(texts: Iterable[str]) -> frozenset[str]:
    """Return the names in requirements or match specs, less those that only an extra brings."""
    names = (re.match(r"[\w.-]*", text) for text in texts if not _EXTRA.search(text))
    return frozenset(canonicalize_name(name[0]) for name in names if name)


def pinned(name: str, version: str, place: Place) -> Entry:
    """Make the entry for a distribution in a lock or a report. An unusable version is unknown."""
    entry = Entry("pypi", canonicalize_name(name), place, completeness="complete")
    try:
        return replace(entry, version=str(Version(version)), specifier=f"=={Version(version)}")
    except ValueError:
        return entry


def conda_spec(text: str, place: Place) -> Entry:
    """Read a match spec, or raise ValueError."""
    from cudalock.indexes.conda.match_specs import parse_match_spec

    # conda passes over pip's extras, as in black[jupyter].
    spec = parse_match_spec(re.sub(r"(?<=\w)\[[\w, -]+\]", "", text))
    pin = re.fullmatch(r"(?:==)?(\d[\w.+]*?)(?:\.\*)?", spec.version)
    version = pin[1] if pin else ""
    return Entry(
        "conda", spec.name, place, version, spec.version, build=spec.build, channel=spec.channel
    )


def conda_package(name: str, version: str, build: str, channel: str, place: Place) -> Entry:
    return Entry(
        *("conda", name.lower(), place, str(version), f"=={version}", "complete"),
        build=build,
        channel=channel,
    )


def conda_url(url: str, place: Place) -> Entry:
    match = _CONDA_FILE.fullmatch(unquote(url))
    if match is None:
        raise ValueError("it is not the address of a conda package")
    return conda_package(match[2], match[3], match[4], match[1] or "", place)


def digests(hashes: Iterable[str]) -> frozenset[str]:
    return frozenset(text.rpartition(":")[2].lower() for text in hashes)


def with_extras(marker: str, active: Collection[str]) -> str:
    """Decide the marker's tests of extras and groups, since packaging takes only one extra."""

    def decided(name: str, is_negated: bool) -> str:
        return _TRUE if (canonicalize_name(name) in active) != is_negated else _FALSE

    marker = _EXTRA.sub(lambda match: decided(match[2], match[1] == "!"), marker)
    return _MEMBER.sub(lambda match: decided(match[1], bool(match[2])), marker)


def installable_on(files: Collection[str]) -> set[str]:
    """Return the platforms that a locked package has a file for."""
    if not files or not all(name.endswith(".whl") for name in files):
        return set(PLATFORMS)
    return {platform for name in files for platform in wheel_platforms(name)}
