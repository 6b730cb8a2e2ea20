"""This module words what proving an environment has shown."""

from collections.abc import Iterator, Sequence

from cudalock.findings import Code, Finding, Severity, error, note, phrase, warning, worded
from cudalock.lockfile import THE_SPEC
from cudalock.lockfile.proofs import Lesson
from cudalock.lockfile.queries import lesson_in_words
from cudalock.manifests.modules import project_of
from cudalock.prove.trials import Kind
from cudalock.prove.tries import Tried
from cudalock.prove.verdict import Weighed, Weight
from cudalock.prove.workbench import Examination

_MOST_TRIES_SHOWN = 12


def mended(lessons: Sequence[Lesson]) -> Iterator[Finding]:
    for lesson in lessons:
        each = lesson.requirement
        yield note(
            Code.MENDED,
            "lesson",
            words=lesson_in_words(lesson),
            package=each.name,
            required=each.specifier,
            required_by=each.package,
        )


def remaining(examination: Examination, *, was_mending: bool) -> Iterator[Finding]:
    """Yield each failure that counts, and one note for each thing that the host lacked."""
    for found in examination.faults:
        # A minor part that wants another package is optional in all but name.
        if not (found.weight == Weight.MINOR and found.fault.missing):
            yield failure(found, was_mending=was_mending)
    for needs in dict.fromkeys(each.needs for each in examination.excused if each.needs):
        trials = [each.fault.trial for each in examination.excused if each.needs == needs]
        yield note(Code.UNCHECKED, "trial-needs", needs=needs, trials=trials)


def hiding(found: Weighed) -> Finding:
    fault = found.fault
    return note(Code.IMPORT_FAILED, "hiding", trial=fault.trial, line=fault.raised.line)


def failure(found: Weighed, tried: Sequence[Tried] = (), *, was_mending: bool) -> Finding:
    fault = found.fault
    shown = []
    for each in tried[-_MOST_TRIES_SHOWN:]:
        if each.error == fault.raised.line:
            shown.append(phrase("the-same-error", change=each.change))
        else:
            shown.append(str(each))
    if len(tried) > len(shown):
        shown.insert(0, phrase("earlier-tries", count=len(tried) - len(shown)))
    values = {
        "trial": fault.trial,
        "after": fault.after,
        "line": fault.raised.line,
        "asker": fault.asker if fault.asker not in (THE_SPEC, fault.trial.owner) else "",
        "tried": "".join(f"\n  {line}" for line in shown),
        "package": fault.missing if fault.asker == THE_SPEC and fault.missing else fault.asker,
        "found": fault.lacker,
        "required": fault.raised.lack or "",
        "fix": _fix(found, was_mending=was_mending),
    }
    if fault.trial.kind == Kind.TEST_COMMAND:
        return error(Code.TEST_FAILED, "trial", **values)
    if fault.trial.is_a_kernel:
        severity: Severity = "error" if found.weight == Weight.ESSENTIAL else "warning"
        return worded(severity, Code.KERNEL_FAILED, "trial", **values)
    if found.weight == Weight.ESSENTIAL:
        return error(Code.IMPORT_FAILED, "trial", **values)
    if found.weight == Weight.WANTED:
        return warning(Code.IMPORT_FAILED, "trial", **values)
    return note(Code.IMPORT_FAILED, "trial", **values)


def _fix(found: Weighed, *, was_mending: bool) -> str:
    if found.needs:
        return phrase("host-lacks", needs=found.needs)
    if found.weight == Weight.MINOR:
        return ""
    if not was_mending:
        return phrase("prove-may-mend")
    if found.fault.extras:
        return phrase("name-an-extra", package=found.fault.asker, extras=found.fault.extras)
    if project := project_of(found.fault.missing):
        return phrase("could-not-be-added", project=project)
    if found.fault.missing:
        return phrase("list-its-package", module=found.fault.missing.partition(".")[0])
    return phrase("no-pins-pass")
