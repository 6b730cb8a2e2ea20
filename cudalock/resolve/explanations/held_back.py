"""Notes on packages that are older than their newest release, and on what holds them."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import takewhile

from msgspec.structs import replace
from packaging.version import Version

from cudalock.errors import NetworkError, Unsatisfiable
from cudalock.findings import Code, Finding
from cudalock.indexes.pypi.versions import ProjectRelease
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import series_of
from cudalock.resolve.attempt import Attempt
from cudalock.resolve.attempt import attempt as try_release
from cudalock.resolve.context import Budget, OutOfTime
from cudalock.resolve.explanations import conflicts, other_index
from cudalock.resolve.pip.solver import Choice, Need, combined
from cudalock.resolve.search import Search, framework_versions
from cudalock.rules.builds import OTHER_CUDA

_SECONDS_TO_TRY = 5.0


def notes(search: Search, attempt: Attempt) -> Iterator[Finding]:
    context, spec = search.context, search.context.spec
    for choice in attempt.wheels:
        try:
            yield from _Wheel(search, attempt, choice).note()
        except NetworkError:
            # The lock needs nothing about releases that it does not use.
            message = (
                f"could not read the newer releases of {choice.name} to say what holds it back"
            )
            yield Finding(Code.UNCHECKED, "note", message, package=choice.name)
    for entry, version in zip(spec.framework, framework_versions(context, attempt), strict=True):
        if spec.source == "conda":
            yield from _conda_note(search, attempt, entry.name, version)
        else:
            others = [
                e for e in spec.framework if e.name not in context.catalog.pytorch_index.packages
            ]
            # What ruled a release out would rule out another index's build for it too.
            failed = {series_of(version) for version in search.failures}
            locked = attempt.inventory.release
            failed |= {s.partition(".")[0] for s in failed} - {str(locked.major if locked else "")}
            untried = [r for r in search.scope() if r and not {r.series, str(r.major)} & failed]
            shared = [r for r in untried if all(search.ceiling(e, r) for e in others)]
            # A companion's pin moves with its framework; another package's does not.
            needs = attempt.solution.needs.get(entry.name, ())
            specifier = combined(n for n in needs if not context.catalog.framework_of(n.by))
            yield from other_index.newer_build(context, entry.name, specifier, version, [*shared])


def _held(name: str, version: Version, causes: list[str]) -> Finding:
    # One pin can be both why another CUDA failed and the limit here.
    fresh = (cause for at, cause in enumerate(causes) if cause not in "; ".join(causes[:at]))
    return Finding(Code.HELD_BACK, "note", f"{name} is {version}: {'; '.join(fresh)}", package=name)


def _headline(findings: Sequence[Finding]) -> str:
    return findings[0].message.splitlines()[0].rstrip(":")


def _why_unused(search: Search, release: ToolkitRelease) -> str:
    spec = search.context.spec
    if release not in search.scope():
        return f'the spec has cuda = "{spec.cuda}"' if spec.cuda else "conda-packages rule that out"
    for entry in spec.framework:
        if search.ceiling(entry, release) is None:
            return f"{entry} has no build that fits there"
    if failure := search.failures.get(release.version):
        return f"there, {_headline(failure)}"
    if search.context.preferences.release:
        return "the earlier lock's CUDA is kept until --upgrade"
    return "an earlier entry of `framework` would be older there" if spec.framework else ""


def _conda_note(search: Search, attempt: Attempt, name: str, locked: Version) -> Iterator[Finding]:
    from cudalock.resolve.conda.candidate_filter import CondaScreen

    context = search.context
    entry = context.listed(name)
    assert entry is not None
    for release in sorted(
        context.catalog.releases if attempt.inventory.release else (),
        key=lambda release: search.ceiling(entry, release) or locked,
        reverse=True,
    )[:1]:
        if (newest := search.ceiling(entry, release)) and newest > locked:
            if newest == search.ceiling(entry, attempt.inventory.release):
                is_kept = context.catalog.frameworks[name].conda in context.preferences.conda
                cause = "waits for --upgrade" if is_kept else "does not solve with the rest"
            else:
                cause = f"fits CUDA {release.series}; {_why_unused(search, release)}"
            yield _held(name, locked, [f"{newest} {cause}"])
            return
    objections = CondaScreen(context, attempt.inventory.release).objections_to(entry)
    newer = [
        (v, finding) for v, finding in objections if v > locked and finding.code not in OTHER_CUDA
    ]
    if newer:
        yield _held(name, locked, [max(newer, key=lambda pair: pair[0])[1].message])


class _Wheel:
    def __init__(self, search: Search, attempt: Attempt, choice: Choice) -> None:
        self._search, self._choice, self._name = search, choice, choice.name
        self._attempt = attempt
        self._source, self._solution = attempt.source, attempt.solution
        self._catalog, self._screen = search.context.catalog, attempt.source.screen
        self._needs = attempt.solution.needs[choice.name]
        self._extras = frozenset(extra for need in self._needs for extra in need.extras)
        self._is_listed = any(not need.by for need in self._needs)

    def note(self) -> Iterator[Finding]:
        name, version = self._name, self._choice.version
        component = self._catalog.wheel_component(name)
        # A release's components are old on purpose.
        if self._choice.url or (component and component.kind != "independent"):
            return
        # Ordinary pins on a dependency are every resolver's business, and not worth a note.
        binding = [n for n in self._needs if not n.by or not (self._is_listed or n.is_bound)]
        allowed = combined(binding)
        offers = self._screen.shelf.offers(name, self._screen.release)
        newer = [
            offer
            for offer in takewhile(lambda offer: offer.version > version, offers)
            if Version(offer.version.public) > Version(version.public)
            if not offer.version.is_prerelease and offer.version in allowed
            if not all(file.yanked for file in offer.files)
        ]
        if not newer or not self._is_worth_a_note():
            return
        # The newest release and the next one up can be held by different things.
        found = [self._cause(offer) for offer in (newer[0], newer[-1])]
        causes = {kind: text for kind, text in reversed(found) if kind}
        if self._is_listed and not causes and name not in self._search.context.preferences.pypi:
            causes[""] = self._by_trying(newer[0])
        if causes:
            yield _held(name, version, list(reversed(causes.values())))

    def _is_worth_a_note(self) -> bool:
        """A framework's inner packages move with it."""
        framework = self._catalog.framework_of(self._name)
        is_inner = framework and self._search.context.listed(framework.name) and not self._is_listed
        return not is_inner and self._name not in (
            "cuda-toolkit",
            *self._catalog.naming.follow_major,
        )

    def _cause(self, offer: ProjectRelease) -> tuple[str, str]:
        """Its kind and its words. The kind is empty for a cause that is not worth a note."""
        name = self._name
        if offer.file is None or (offer.is_compiled and not offer.has_wheel):
            message = conflicts.uninstallable(self._screen, name, offer).message
            return "glibc" if "glibc" in message else "target" if self._is_listed else "", message
        if all(offer.version != o.version for o in self._screen.matching(name, [Need(name)])):
            return "", ""
        if objection := self._screen.objection(name, offer, self._extras):
            if objection.code in OTHER_CUDA:
                return "cuda", self._other_cuda(offer, objection)
            return objection.code, objection.message
        if limits := [need for need in self._needs if offer.version not in need.specifier]:
            return "limit", conflicts.describe_need(limits[0])
        if objection := self._source.objection(name, offer, self._extras):
            return objection.code if self._is_listed else "", objection.message
        return self._unmet_need(offer)

    def _other_cuda(self, offer: ProjectRelease, objection: Finding) -> str:
        for release in self._catalog.releases:
            there = self._search.screen(release).objection(self._name, offer, self._extras)
            if there and there.code in OTHER_CUDA:
                continue
            # Where the spec rules that CUDA out, another driver or GPU would change nothing.
            if there and release in self._search.scope():
                return there.message
            return "; ".join(filter(None, [objection.message, _why_unused(self._search, release)]))
        return objection.message

    def _unmet_need(self, offer: ProjectRelease) -> tuple[str, str]:
        """A need of that release which the stack or the spec's own entries rule out."""
        catalog, needs_on = self._catalog, self._solution.needs
        entries = {"", *(name for name, needs in needs_on.items() if any(not n.by for n in needs))}
        for extras in dict.fromkeys((frozenset(), self._extras)):
            for need in self._source.needs_of(
                Choice(self._name, offer.version, offer.file, extras)
            ):
                asked = conflicts.describe_need(need)
                if objection := self._screen.name_objection(need.name):
                    return "cuda", f"{asked}; {objection.message}"
                is_cuda = catalog.framework_of(need.name) or catalog.wheel_component(need.name)
                for other in needs_on.get(need.name, ()) if is_cuda or self._is_listed else ():
                    is_firm = other.by in entries and other.by != self._name
                    if is_firm and (need.specifier & other.specifier).is_unsatisfiable():
                        return "need", f"{asked}; {conflicts.describe_need(other)}"
        return "", ""

    def _by_trying(self, offer: ProjectRelease) -> str:
        """Ask for that release beside the locked frameworks, and see what breaks."""
        context = self._search.context
        versions = framework_versions(context, self._attempt)
        frameworks = tuple(
            entry
            if self._catalog.framework_of(self._name) == self._catalog.frameworks[entry.name]
            else replace(entry, specifier=f"=={version}")
            for entry, version in zip(context.spec.framework, versions, strict=True)
        )
        packages = (*context.spec.packages, f"{self._name}=={offer.version}")
        spec = replace(context.spec, framework=frameworks, packages=packages)
        budget = Budget(min(_SECONDS_TO_TRY, context.budget.left))
        try:
            try_release(
                dataclasses.replace(context, spec=spec, budget=budget), self._screen.release
            )
        except OutOfTime:
            return f"no solution with {offer.version} was found"
        except Unsatisfiable as refusal:
            return f"with {offer.version}, {_headline(refusal.findings)}"
        return f"{offer.version} would hold another package back; ask for it to have it"
