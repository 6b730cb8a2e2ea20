"""This flow names the cause of a pasted error."""

import re
import textwrap
from dataclasses import dataclass, field
from itertools import islice
from os import PathLike
from pathlib import Path

from msgspec.structs import replace

from cudalock.explain import blame, extension_errors
from cudalock.explain.availability import Availability
from cudalock.explain.circumstances import failed_sdist, mixed_environments
from cudalock.explain.installer_errors import broken_requirements, unfound_releases
from cudalock.explain.known_errors import matching_rows
from cudalock.explain.loader_errors import LoaderErrors
from cudalock.explain.log import read_log
from cudalock.explain.python_errors import unmet_requests
from cudalock.explain.resolver_errors import contradictions
from cudalock.explain.runtime_errors import runtime_errors
from cudalock.explain.setting import Setting
from cudalock.explain.stated_needs import absent_packages, refused_versions
from cudalock.findings import Code, Finding, error, phrase
from cudalock.indexes.redaction import without_credentials
from cudalock.manifests.catalog import open_catalog

_MOST_FAULTS = 3
_OF_VERSIONS = (
    Code.ABI_MISMATCH,
    Code.COMPANION_MISMATCH,
    Code.IMPORT_FAILED,
    Code.MISSING_SYMBOL,
    Code.UNMET_DEPENDENCY,
)
# An earlier warning can be the cause of an ending that has one of these words.
_ABOUT_THE_GPU = re.compile(
    r"(?i)cuda|gpu|device|cudnn|cublas|nccl|kernel|\b_C\b|Segmentation|Aborted|core dumped"
)


@dataclass
class Explanation:
    # Causes are notes. What could not be explained is `unchecked`.
    findings: list[Finding] = field(default_factory=list)
    lookups: list[Availability] = field(default_factory=list)


@dataclass
class _Part:
    """This is what was recognised in one part of a log."""

    causes: list[Finding]
    # A message with several causes, or one that is harmless, speaks only if nothing else does.
    vague: list[Finding]
    harmless: list[Finding]
    unexplained: list[Finding]
    lookups: list[Availability]


def explain(log: str, *, beside: str | PathLike[str] | None = None) -> Explanation:
    """Explain the error that ended the run. If it is not recognised, one finding is an error.

    With a folder `beside`, it also reads the environment that the log's paths name, or else the
    environment or the lock of the project in that folder.
    """
    folder = None if beside is None else Path(beside)
    setting = Setting(open_catalog(), read_log(log), folder)
    texts = setting.log.last_report, setting.log.earlier, setting.log.warnings
    last, earlier, warned = parts = [_recognise(setting, text) for text in texts]
    answers, hints = _weigh(setting.log.ending, last, earlier, warned)
    answers = [*answers, *failed_sdist(setting, answers)]
    if _may_be_of_versions(setting, answers):
        answers += mixed_environments(setting)
    answers = _with_the_environment(setting, answers)
    said = {(each.code, each.required) for each in answers}
    hints = [each for each in hints if (each.code, each.required) not in said]
    findings = [*answers, *(replace(h, message=phrase("earlier", finding=h)) for h in hints)]
    findings += [*last.unexplained, *earlier.unexplained]
    if not answers:
        findings += [*warned.unexplained, _unknown(setting)]
    asked = {each.required for each in findings}
    lookups = [x for part in parts for x in part.lookups if (x.symbol or x.soname) in asked]
    return Explanation(list(dict.fromkeys(findings)), list(dict.fromkeys(lookups)))


def _recognise(setting: Setting, text: str) -> _Part:
    if not text:
        return _Part([], [], [], [], [])
    catalog, loader = setting.catalog, LoaderErrors(setting, text)
    found = [*loader.findings(), *runtime_errors(setting, text), *unfound_releases(setting, text)]
    found += extension_errors.measured_errors(catalog, text)
    rows = catalog.known_errors.logged
    plain = [row for row in rows if not (row.is_vague or row.is_harmless)]
    # One fault often shows in several lines, so a row speaks only of what is not yet explained.
    for finding in matching_rows(setting, plain, text):
        if all(other.code != finding.code for other in found):
            found.append(finding)
    if not found:
        found += broken_requirements(setting, text)
        found += contradictions(text)
    if not _causes_in(found):
        found += refused_versions(setting, text)
    vague = [*islice(matching_rows(setting, (r for r in rows if r.is_vague), text), 1)]
    harmless = [*islice(matching_rows(setting, (r for r in rows if r.is_harmless), text), 1)]
    found += unmet_requests(catalog, text, _causes_in([*found, *vague]))
    if not _causes_in([*found, *vague]):
        found += absent_packages(setting, text)
    part = _Part([], vague, harmless, [], loader.lookups)
    optional = [row.pattern for row in catalog.known_errors.libraries if row.is_harmless]
    for finding in found:
        if finding.code == Code.UNCHECKED:
            part.unexplained.append(finding)
        elif any(re.search(pattern, finding.required) for pattern in optional):
            part.harmless.insert(0, finding)
        else:
            part.causes.append(finding)
    return part


def _causes_in(findings: list[Finding]) -> list[Finding]:
    return [each for each in findings if each.code != Code.UNCHECKED]


def _weigh(
    ending: str, last: _Part, earlier: _Part, warned: _Part
) -> tuple[list[Finding], list[Finding]]:
    """Return the answers, and the causes of earlier lines that may bear on them."""
    if not ending:
        harmless = (last.harmless + warned.harmless)[:1]
        return last.causes + warned.causes or last.vague or warned.vague or harmless, []
    if last.causes:
        packages = {each.package for each in last.causes} - {""}
        related = [each for each in warned.causes if each.package in packages]
        return last.causes, earlier.causes + related
    if last.vague and last.vague[0].code == Code.NO_DRIVER and warned.causes:
        # A framework warns of why it has no GPU, and only later does the program miss one.
        return earlier.causes + warned.causes, []
    if last.vague:
        # Such a message often follows from an earlier error, which then says more.
        return earlier.causes or last.vague, warned.causes
    if needed := [each for each in last.harmless if each.required and each.required in ending]:
        return needed, []
    if _ABOUT_THE_GPU.search(ending):
        return earlier.causes + warned.causes or earlier.vague or warned.vague, []
    return [], earlier.causes + warned.causes


def _may_be_of_versions(setting: Setting, answers: list[Finding]) -> bool:
    if answers:
        return answers[0].code in _OF_VERSIONS
    return bool(blame.package_being_imported(setting.catalog, setting.log.last_report))


def _with_the_environment(setting: Setting, answers: list[Finding]) -> list[Finding]:
    """Say which versions are installed, and add the faults that `check` finds in those packages."""
    if setting.environment is None:
        return answers
    report = setting.log.last_report
    names = [name for each in answers for name in (each.package, each.found)]
    names += blame.packages_before(setting.catalog, report, len(report))[:2]
    codes = {each.code for each in answers}
    faults = []
    for fault in setting.faults():
        is_about_them = not {fault.package, *fault.required_by}.isdisjoint(filter(None, names))
        if is_about_them or fault.code in codes:
            message = phrase("by-what-is-there", where=setting.where, finding=fault)
            faults.append(Finding(fault.code, "note", message, fault.fix, fault.package))
    present = list(dict.fromkeys(filter(None, map(setting.package, [*names, setting.framework]))))
    if answers and present and not setting.is_from_the_log:
        release = setting.inventory.release if setting.inventory else None
        about = {"where": setting.where, "packages": present, "cuda": release and release.series}
        first = replace(answers[0], message=phrase("versions-here", finding=answers[0], **about))
        answers = [first, *answers[1:]]
    return answers + faults[:_MOST_FAULTS]


def _unknown(setting: Setting) -> Finding:
    if ending := setting.log.ending:
        line = textwrap.shorten(without_credentials(ending[:2000]), 160, placeholder=" ...")
        printable = "".join(character for character in line if character.isprintable())
        if importing := blame.package_being_imported(setting.catalog, setting.log.last_report):
            return error(Code.UNCHECKED, "unknown-at-import", line=printable, package=importing)
        return error(Code.UNCHECKED, "unknown-ending", line=printable)
    return error(Code.UNCHECKED, "unknown-error" if setting.text.strip() else "empty-log")
