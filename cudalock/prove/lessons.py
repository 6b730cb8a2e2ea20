"""This module words what a mend has shown as a requirement, and says when one has ended."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace
from packaging.version import Version

from cudalock.implied import ImpliedRequirement, Strength
from cudalock.lockfile import THE_SPEC
from cudalock.lockfile.proofs import Lesson
from cudalock.model import Ecosystem
from cudalock.prove.blame import Blamed
from cudalock.prove.members import Member
from cudalock.prove.verdict import Weight


def addition(fault: Blamed, asker: Member | None, name: str, specifier: str) -> Lesson:
    lesson = _lesson(fault, asker, "pypi", name, specifier)
    return replace(lesson, requirement=replace(lesson.requirement, installs=True))


def bound(fault: Blamed, asker: Member | None, dependency: Member, specifier: str) -> Lesson:
    return _lesson(fault, asker, dependency.ecosystem, dependency.name, specifier)


def too_new_for(
    fault: Blamed, asker: Member, first_bad: Version, last_good: Version, beside: Member
) -> Lesson:
    """Say that the asker's releases from `first_bad` to the locked one need a newer `beside`."""
    lesson = bound(fault, asker, beside, f">{beside.version}")
    requirement = lesson.requirement
    if first_bad != asker.version:
        requirement = replace(requirement, versions=f">={first_bad},<={asker.version}")
    return replace(lesson, requirement=replace(requirement, last_without=str(last_good)))


def broken(fault: Blamed, package: Member, versions: Sequence[Version]) -> Lesson:
    """Say that these releases fail, and that nothing beside them is to blame."""
    specifier = ",".join(f"!={version}" for version in versions)
    return bound(fault, None, package, specifier)


def weakened(lesson: Lesson, weight: Weight) -> Lesson:
    """Only a fault that is essential is a reason to refuse a spec."""
    if weight == Weight.ESSENTIAL:
        return lesson
    strength = Strength.LIKELY if weight == Weight.WANTED else Strength.PREFERRED
    return replace(lesson, requirement=replace(lesson.requirement, strength=strength))


def still_asked(lessons: Iterable[Lesson], statements: Collection[str]) -> tuple[Lesson, ...]:
    """Leave out what was learned from an import or a test that the user has since removed."""
    return tuple(each for each in lessons if not each.statement or each.statement in statements)


def _lesson(
    fault: Blamed, asker: Member | None, ecosystem: Ecosystem, name: str, specifier: str
) -> Lesson:
    requirement = ImpliedRequirement(
        package="",
        name=name,
        specifier=specifier,
        ecosystem=ecosystem,
        source="proof",
        evidence=fault.raised.line,
    )
    if asker is None:
        # The user may change their code, and must then be able to change the spec to suit it.
        requirement = replace(requirement, strength=Strength.LIKELY)
        return Lesson(requirement, fault.trial.statement if fault.trial.owner == THE_SPEC else "")
    versions = f"=={asker.version}" if asker.version else ""
    return Lesson(replace(requirement, package=asker.name, versions=versions))
