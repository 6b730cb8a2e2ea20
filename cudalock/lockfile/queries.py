"""This module answers from a lock alone why a package is there, and what changed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from cudalock.lockfile import THE_SPEC, CondaPackage, Environment, Lock, PypiPackage
from cudalock.lockfile.proofs import Lesson
from cudalock.model import megabytes

LockedPackage = CondaPackage | PypiPackage


@dataclass(frozen=True)
class Change:
    environment: str
    subject: str
    # Empty where the subject is absent.
    old: str
    new: str

    def __str__(self) -> str:
        where = f"[{self.environment}] " if self.environment else ""
        return f"{where}{self.subject}: {self.old or 'none'} -> {self.new or 'none'}"


@dataclass(frozen=True)
class PinChange(Change):
    """This is a change that `resolve` has just made, and so knows the cause of."""

    # It is empty for what is only added or removed, and for a fact such as the oldest driver.
    cause: str

    def __str__(self) -> str:
        return super().__str__() + (f" ({self.cause})" if self.cause else "")


def spec_limits(environment: Environment, package: LockedPackage) -> Iterator[str]:
    """Yield what the spec itself says that can keep the package from its newest release."""
    inputs, is_conda = environment.inputs, isinstance(package, CondaPackage)
    entries = [
        *inputs.get("conda-packages" if is_conda else "packages", ()),
        *inputs.get("overrides", ()),
    ]
    entries += [each["name"] + each.get("specifier", "") for each in inputs.get("framework", ())]
    yield from (text for text in entries if re.match(rf"{re.escape(package.name)}[^\w.-]", text))
    if package.in_stack and "cuda" in inputs:
        yield f'cuda = "{inputs["cuda"]}"'
    if THE_SPEC in package.needed_by:
        yield f'python = "{environment.target.python}"'


def lesson_in_words(lesson: Lesson) -> str:
    each = lesson.requirement
    wanted = each.name + each.specifier
    if each.package:
        asker = f"{each.package} {each.versions.removeprefix('==')}".strip()
        return f"{asker} needs {wanted} ({each.evidence})"
    if lesson.statement:
        return f"`{lesson.statement}` needs {wanted} ({each.evidence})"
    return f"only {wanted} works ({each.evidence})"


def lessons_about(environment: Environment, package: LockedPackage) -> Iterator[str]:
    """Yield what `prove` has learned that brings the package in, or limits its version."""
    for lesson in environment.learned:
        each = lesson.requirement
        names = [each.name, each.package] if each.last_without else [each.name]
        if any(package in named(environment, name) for name in names):
            yield lesson_in_words(lesson)


def label_of(package: LockedPackage) -> str:
    return f"{'conda ' if isinstance(package, CondaPackage) else ''}{package.name}"


def named(environment: Environment, name: str) -> list[LockedPackage]:
    """Return the packages of that name, or that provide such a distribution or component."""
    key = canonicalize_name(name)
    providers = [
        c.provider for c in environment.components if key in (c.name, canonicalize_name(c.title))
    ]
    return [
        package
        for package in environment.packages
        if canonicalize_name(package.name) == key
        or package.name in providers
        or (isinstance(package, CondaPackage) and key in package.provides)
    ]


def chains(environment: Environment, package: LockedPackage) -> list[list[str]]:
    """Return, for each package that needs this one, the shortest way to it from the spec."""
    by_name = {name: p for p in environment.conda for name in (*p.provides, p.name)}
    packages: dict[str, LockedPackage] = {**by_name, **{p.name: p for p in environment.pypi}}

    def from_spec(start: str) -> list[str]:
        trails = {start: [start]}
        for name in (queue := [start]):
            for parent in packages[name].needed_by if name in packages else ():
                if parent not in trails and parent != package.name:
                    trails[parent] = [parent, *trails[name]]
                    queue.append(parent)
        return trails.get(THE_SPEC, [start])

    found = [[*from_spec(parent), package.name] for parent in package.needed_by]
    return sorted(found, key=len)


def _facts(environment: Environment | None) -> dict[str, str]:
    """What a reviewer must see comes first."""
    if environment is None:
        return {}
    support, target = environment.support, environment.target
    return {
        "CUDA": environment.cuda,
        "oldest driver": support.oldest_driver if support else "",
        "GPUs": " ".join(support.gpus) if support else "",
        "GPUs in part": " ".join(support.gpus_in_part) if support else "",
        "GPUs by PTX": " ".join(support.gpus_by_ptx) if support else "",
        "download": megabytes(environment.download_size),
        "Python": target.python,
        "platform": target.platform,
        "glibc": target.glibc,
    }


def _package_changes(
    old: Environment | None, new: Environment | None
) -> Iterator[tuple[str, str, str]]:
    before, after = ({label_of(p): p for p in e.packages} if e else {} for e in (old, new))

    def version(package: LockedPackage | None) -> str:
        build = f" {package.build}" if isinstance(package, CondaPackage) else ""
        return package.version + build if package else ""

    def position(label: str) -> tuple[bool, str]:
        return not (before | after)[label].in_stack, label

    for label in sorted(before | after, key=position):
        was, now = before.get(label), after.get(label)
        if version(was) != version(now):
            yield label, version(was), version(now)
        elif was and now and (was.sha256 or was.url) != (now.sha256 or now.url):
            yield f"{label} (another file)", was.sha256[:12] or was.url, now.sha256[:12] or now.url


def changes(old: Lock, new: Lock) -> Iterator[Change]:
    before, after = ({e.name: e for e in lock.environments} for lock in (old, new))
    for name in before | after:
        was, now = _facts(before.get(name)), _facts(after.get(name))
        for subject in was | now:
            if was.get(subject, "") != now.get(subject, ""):
                yield Change(name, subject, was.get(subject, ""), now.get(subject, ""))
        for change in _package_changes(before.get(name), after.get(name)):
            yield Change(name, *change)
