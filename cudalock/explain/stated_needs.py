"""This module reads the errors in which a package says what it needs: a version, or a package."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from packaging.utils import canonicalize_name

from cudalock.explain import blame
from cudalock.explain.installer_errors import EXTRAS
from cudalock.explain.setting import Setting
from cudalock.findings import Code, Finding, note

_NAME = r"[A-Za-z][\w-]{1,60}(?<!-)"
_VERSION = r"'?v?\d{1,4}(?:\.\d{1,4}){1,3}(?:\.?[a-z]{1,4}\d{0,9})?\b'?"
_COMPARED = rf"(?:[<>=!]=|[<>]) ?(?:{_VERSION}|\d{{1,2}}\b(?!\.\d))"
_BOUND = re.compile(
    rf"{_COMPARED}(?:(?:, ?| and ){_COMPARED}){{0,5}}"
    rf"|(?<![\w.]){_VERSION}"
    r"(?:\+(?!\w)| (?:or|and) (?:later|higher|newer|above|greater|less|lower))"
    r"|\b(?:at least|above|below|(?:newer|older|greater|higher|lower) than|must be|minimum of)"
    rf" (?:version )?{_VERSION}"
)
_IS_A_CHECK = re.compile(
    r"(?i)require[sd]?\b|\b(?:needs?|must|install)\b|expected|support|upgrade|update|compatible"
)
_CLAUSE_END = re.compile(r"[.,;:!] |[()]| but | because ")
_DENIAL = re.compile(
    r"(?i)\b(?:not|no longer|cannot|unsupported|incompatible|removed|broken)\b|n't"
)
# These may stand between a package's name and its bound.
_FILLERS = frozenset({"version", "versions", "library", "package", "is", "be", "to", "of", "needs"})
_OF_A_PACKAGE = re.compile(rf" of '?({_NAME})")
# No spec's list of packages holds these.
_OF_THE_MACHINE = {"python": "Python", "cuda": "CUDA", "gcc": "GCC", "cmake": "CMake"}

_RAISED = re.compile(r"(?P<kind>Import|NotFound|)(?:Error|Exception): ")
_NEXT_REPORT = re.compile(r" (?:Traceback \(|File '|During handling|The above exception)")
_AT_IMPORT = re.compile(r"-packages\S{1,300}', line \d+, in <module> (?:(?!File ').){0,500}$")
_ABSENT = rf"'?(?P<name>{_NAME})'?"
_NOT_INSTALLED = "(?:is |seems to be )?not installed"
PIP_INSTALL = (
    rf"pip3? install (?:(?!-[re] )-[\w-]{{1,30}} ){{0,3}}{_ABSENT}(?![\w+:/.-]*[+:/])"
    rf"(?P<extras>{EXTRAS})"
)
# Whatever these name is a package.
_SURELY_ABSENT = [
    re.compile(pattern)
    for pattern in (
        rf"(?:No package metadata was found for|[Mm]issing optional dependency) {_ABSENT}",
        rf"PackageNotFoundError: {_ABSENT}(?! package)\b",
        rf"The '(?P<name>{_NAME})[^' ]{{0,60}}' distribution was not found",
        rf"requires the (?:latest version of )?{_ABSENT}(?: library but|(?=: 'pip))",
        rf"not found in your environment: {_ABSENT}",
        rf"(?<![\w-]){_ABSENT} (?:package|library) {_NOT_INSTALLED}",
        PIP_INSTALL,
    )
]
# These are about a package only in an import, or if the name is a known one.
_PERHAPS_ABSENT = [
    re.compile(pattern)
    for pattern in (
        rf"(?<![\w-]){_ABSENT} (?:module )?{_NOT_INSTALLED}",
        rf"(?:[Pp]lease|must|need to|have to) install (?:the |an? )?{_ABSENT}",
        rf"(?:[Mm]ake sure|[Ee]nsure) (?:that )?(?:you have )?{_ABSENT} (?:is )?installed",
        rf"(?:requires?|needs) (?:either |the package )?'(?P<name>{_NAME})'(?! to be [^i])",
        rf"(?:[Cc]ould not|[Uu]nable to|[Cc]annot) import (?!name){_ABSENT}(?![\w.]*\.\w)",
    )
]
_NO_NAMES = frozenset({"is", "are", "was", "it", "them", "this", "that", "but", "and", "or", "be"})
_LONGEST_MESSAGE = 500
_MOST_READ = 200


class VersionCheck(NamedTuple):
    name: str
    wanted: str
    position: int


def refused_versions(setting: Setting, text: str) -> Iterator[Finding]:
    """Yield a cause if a package has checked another's version, and found it wrong."""
    for check in version_checks(text, partial(_can_be_needed, setting)):
        about = _asker(text, check.position, check.name) | {"required": check.wanted}
        if title := _OF_THE_MACHINE.get(check.name):
            yield note(Code.UNMET_DEPENDENCY, "of-the-machine", found=title, **about)
        else:
            yield note(Code.UNMET_DEPENDENCY, "in-log", found=check.name, **about)
        return


def absent_packages(setting: Setting, text: str) -> Iterator[Finding]:
    """Yield a cause if a package has looked for another, and says that it is not there."""
    for name, extras, position in _named_as_absent(setting, text):
        about = _asker(text, position, name)
        yield note(Code.UNMET_DEPENDENCY, "absent", required=name + extras, **about)
        return


def version_checks(text: str, is_a_package: Callable[[str], bool]) -> Iterator[VersionCheck]:
    """Yield each package whose version a flattened log says is wrong."""
    is_all_the_text = len(text) < _LONGEST_MESSAGE
    for bound in islice(_BOUND.finditer(text), _MOST_READ):
        before = text[max(bound.start() - _LONGEST_MESSAGE, 0) : bound.start()]
        after = text[bound.end() : bound.end() + 100]
        is_required = after.startswith((" is required", "' is required"))
        *earlier, message = re.split(r"(?:Error|Exception|Warning): ", before)
        # Installers print many requirements, and a traceback shows the code that compares.
        is_raised = (earlier or is_all_the_text) and not _NEXT_REPORT.search(message)
        if not is_required and not (is_raised and _IS_A_CHECK.search(message + after)):
            continue
        if _is_refused_range(message, after):
            continue
        names = _possible_subjects(message, after)
        subject = next(filter(is_a_package, names), "")
        if is_required and names and not subject and not before.endswith(" "):
            subject = names[0]
        if subject:
            yield VersionCheck(subject, bound[0].replace("'", ""), bound.start())


def _can_be_needed(setting: Setting, name: str) -> bool:
    if name in _OF_THE_MACHINE or blame.is_known(setting.catalog, name):
        return True
    return setting.package(name) is not None


def _is_refused_range(before: str, after: str) -> bool:
    """Tell whether the bound's clause says what does not work, as in "not supported on 3.12+"."""
    clause = _CLAUSE_END.split(before)[-1] + _CLAUSE_END.split(after)[0]
    return bool(_DENIAL.search(clause))


def _possible_subjects(before: str, after: str) -> list[str]:
    """Return the words that a bound may be about, the likeliest first."""
    words = re.findall(_NAME, re.sub(r"\S*[/\\]\S*", "", before[-200:]))
    names = [_package_name(word) for word in reversed(words) if word.lower() not in _FILLERS]
    if "version" not in before.lower():
        # Without that word, a bound further on is as likely to be an argument's.
        names = names[:1]
    if following := _OF_A_PACKAGE.match(after):
        names.insert(0, _package_name(following[1]))
    return names


def _named_as_absent(setting: Setting, text: str) -> Iterator[tuple[str, str, int]]:
    """Yield each name with the extras that the message asks for, and where the error begins."""
    starts = [(each.start(), bool(each["kind"])) for each in _RAISED.finditer(text)]
    if not setting.log.ending and len(text) < _LONGEST_MESSAGE:
        # People often paste the message alone.
        starts = [(0, False)]
    for start, is_of_an_import in reversed(starts[-_MOST_READ:]):
        begins = max(start - len("Package"), 0)
        message = _NEXT_REPORT.split(text[begins : start + _LONGEST_MESSAGE])[0]
        if "No module named" in message:
            continue
        if _AT_IMPORT.search(blame.traceback_before(text, start)):
            is_of_an_import = True
        for pattern in (*_SURELY_ABSENT, *_PERHAPS_ABSENT):
            match = pattern.search(message)
            if match is None or match["name"].lower() in _NO_NAMES:
                continue
            name = _package_name(match["name"])
            is_a_package = pattern in _SURELY_ABSENT or is_of_an_import
            if is_a_package or blame.is_known(setting.catalog, name):
                yield name, match.groupdict().get("extras", ""), start


def _package_name(word: str) -> str:
    name = canonicalize_name(word)
    return "torch" if name == "pytorch" else name


def _asker(text: str, position: int, needed: str) -> dict[str, str]:
    callers = blame.callers(blame.traceback_before(text, position))
    package, who = blame.asker_among(callers, needed)
    return {"package": package, "who": who}
