"""The provider tells the solver which candidates there are during one attempt."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from packaging.version import Version

from cudalock.findings import Code, Finding, error
from cudalock.implied import Concession, ImpliedRequirement, Strength
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.indexes.pypi.pages import parse_version
from cudalock.indexes.pypi.versions import ProjectRelease
from cudalock.manifests.schema import Build
from cudalock.resolve.pip.candidate_filter import CandidateFilter
from cudalock.resolve.pip.dependency_reader import DependencyReader, described
from cudalock.resolve.pip.direct import direct_candidate
from cudalock.resolve.pip.successors import Successors, escape_of
from cudalock.resolve.solver.model import Candidate, Priority, Requirement, extras_of

if TYPE_CHECKING:
    from cudalock.resolve.conda.prefix import Prefix

# This version stands in for a package that conda will be asked to provide.
AWAITED = Version("0")
_MOST_READ_AHEAD = 32
_FIRST_REAL = Version("0.0.2")
_PLACEHOLDER_BYTES = 4096


class WheelProvider:
    """A package that conda provides satisfies any requirement at first.

    The back end then asks conda for a version that really does. Only the `settled` ones, for which
    conda had none, are taken as they are. With `awaits_frameworks`, a framework that a wheel
    depends on is left for conda to install too.
    """

    def __init__(
        self,
        candidate_filter: CandidateFilter,
        prefix: "Prefix | None" = None,
        settled: Collection[str] = (),
        *,
        awaits_frameworks: bool = False,
        found: Sequence[ImpliedRequirement] = (),
    ) -> None:
        self.filter, self.prefix, self._settled = candidate_filter, prefix, settled
        self.context, self.finder = candidate_filter.context, candidate_filter.finder
        self.release, self._catalog = candidate_filter.release, self.context.catalog
        components = prefix.providers if prefix else {}
        self.dependency_reader = DependencyReader(self.filter, components, found)
        self._from_conda = prefix.distributions if prefix else {}
        self._awaits_frameworks = awaits_frameworks
        self._direct: dict[str, Metadata] = {}
        self._dependencies: dict[tuple[Candidate, frozenset[str]], list[Requirement]] = {}
        self._listed = {each.name: each for each in self.dependency_reader.listed_packages()}
        # By the URL of a pure wheel, this says why the compiled wheel of its release will not do.
        self.pure_wheels: dict[str, Finding] = {}
        # By package, each of these concessions would give it more candidates.
        self.withheld: defaultdict[str, set[Concession]] = defaultdict(set)
        # These candidates predate a need of their package, which the text gives.
        self.escapes: dict[Candidate, str] = {}
        # The text says how a newer release than the candidate uses CUDA.
        self.uses_of_cuda: dict[Candidate, str] = {}
        self._askers: dict[tuple[str, str], Candidate] = {}
        self._prefetched: set[object] = set()
        self._is_open = not self.context.repository.http.offline

    def close(self) -> None:
        """Stop fetching ahead."""
        self._is_open = False

    def roots(self, *, with_frameworks: bool) -> list[Requirement]:
        """Return the spec's requirements, and the undeclared ones of conda's Python packages."""
        reader = self.dependency_reader
        undeclared = reader.undeclared.of_the_spec()
        for name, distribution in self._from_conda.items():
            undeclared += reader.undeclared.of_conda_package(name, str(distribution.version))
        if self.prefix:
            for record in self.prefix.records:
                if record.name not in self._from_conda:
                    undeclared += reader.undeclared.of_conda_package(record.name, record.version)
        roots = reader.roots(with_frameworks=with_frameworks)
        return self._binding_conda([*roots, *reader.as_the_spec_has_them(undeclared)])

    def _binding_conda(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        """What conda installs is there whether a wheel requires it or not, so a limit counts."""
        binding = []
        for each in requirements:
            if each.implied and each.is_constraint and each.name in self._from_conda:
                each = dataclasses.replace(each, is_constraint=False)
            binding.append(each)
        return binding

    def priority(self, name: str) -> tuple[Priority, int]:
        if framework := self.filter.gpu_framework(name):
            for position, entry in enumerate(self.context.spec.framework):
                if framework.name == entry.name:
                    return Priority.FRAMEWORK, position
        if self._catalog.wheel_component(name):
            return Priority.LIBRARY, 0
        return Priority.LOCKED if name in self.context.preferences.pypi else Priority.ORDINARY, 0

    def is_locked(self, candidate: Candidate) -> bool:
        kept = self.context.preferences.pypi.get(candidate.name, "")
        return parse_version(kept) == candidate.version

    def trying(self, candidate: Candidate) -> None:
        self.context.progress(str(candidate))
        self.context.budget.spend(f"trying releases of {candidate.name}")

    def is_from_conda(self, name: str) -> bool:
        return name in self._from_conda or self.is_awaited(name)

    def is_awaited(self, name: str) -> bool:
        if not self._awaits_frameworks or name in self._settled or name in self._from_conda:
            return False
        framework = self.filter.gpu_framework(name)
        return framework is not None and framework.name == name

    def satisfies(self, requirement: Requirement, candidate: Candidate) -> bool:
        if candidate.file is None:
            if candidate.name not in self._settled or requirement.is_from_conda:
                return True
        elif requirement.url and requirement.url != candidate.url:
            return False
        elif (
            requirement.extras and self._catalog.framework_of(candidate.name) and not candidate.url
        ):
            release = self.finder.release_of(candidate.version, candidate.file)
            if self.rejection(candidate.name, release, [requirement]):
                return False
        return requirement.specifier.contains(candidate.version, prereleases=True)

    def candidates(self, name: str, requirements: Sequence[Requirement]) -> Iterator[Candidate]:
        url = next((each.url for each in requirements if each.url), "")
        if name in self._from_conda:
            only = Candidate(name, self._from_conda[name].version)
        elif url:
            only, self._direct[name] = direct_candidate(
                self.filter, name, url, extras_of(requirements)
            )
        elif self.is_awaited(name):
            only = Candidate(name, AWAITED)
        else:
            return self._index_candidates(name, requirements)
        return iter([only] if all(self.satisfies(each, only) for each in requirements) else [])

    def _index_candidates(
        self, name: str, requirements: Sequence[Requirement]
    ) -> Iterator[Candidate]:
        if self.filter.name_rejection(name):
            return
        kept = self.context.preferences.pypi.get(name)
        self.finder.expect(name, self.release, requirements[-1].specifier, kept)
        releases = self.filter.matching(name, requirements)
        pin = parse_version(kept or "")
        earlier = next((r for r in releases if r.version == pin), None) if pin else None
        if earlier and not self.rejection(name, earlier, requirements):
            yield self._candidate(name, earlier)
        unfit: list[tuple[ProjectRelease, Finding]] = []
        yield from self._newest_first(name, requirements, earlier, unfit)
        unfit.sort(key=lambda pair: pair[0] is not earlier)
        yield from self._without_kernels(name, requirements, unfit)

    def _newest_first(
        self,
        name: str,
        requirements: Sequence[Requirement],
        earlier: ProjectRelease | None,
        unfit: list[tuple[ProjectRelease, Finding]],
    ) -> Iterator[Candidate]:
        """Yield the releases that fit, but for the `earlier` lock's. The others go in `unfit`."""
        releases, extras = self.filter.matching(name, requirements), extras_of(requirements)
        successors = Successors(self.filter, name, self._has_candidate)
        may_escape = not self.context.keeps(escape_of(name))
        wheel = Concession(Strength.PREFERRED, "wheel", name)
        is_chosen = any(each.specifier and not each.by for each in requirements)
        needs_a_wheel = self.context.keeps(wheel) and not is_chosen
        read, trusts_sdists, has_passed_known = 0, True, False
        for position, release in enumerate(releases):
            if not may_escape and (successors.dead_end or self._is_known_escape(name, release)):
                self.withheld[name].add(escape_of(name))
                return
            facts = self.context.binaries.known(name, release.file) if release.file else None
            # A release that could not be read does not win over one that is known not to fit.
            if facts and facts.unread and has_passed_known:
                continue
            if facts and facts.parts and not facts.unread:
                has_passed_known = True
            if rejection := self.filter.rejection(name, release, extras, requirements):
                unfit.append((release, rejection))
                if release is not earlier:
                    successors.note_rejected(release, rejection)
                continue
            if release is earlier:
                continue
            # An older release of what asks for it is more likely to work than such a build.
            if needs_a_wheel and self.finder.has_dropped_the_python(release):
                self.withheld[name].add(wheel)
                continue
            read += 1
            if read > 2:
                self._read_ahead(name, releases, position, min(read, _MOST_READ_AHEAD))
            if not (release.has_wheel or trusts_sdists):
                continue
            if rejection := self._metadata_rejection(name, release, extras):
                if rejection.code == Code.UNKNOWN_METADATA and not release.has_wheel:
                    # Older sdists were made by the same code, with tools that did not yet say so.
                    trusts_sdists = False
                continue
            if self._placeholder(name, release, requirements):
                continue
            candidate = self._candidate(name, release)
            yield self._after_successors(candidate, extras, successors) if position else candidate
            successors.note_offered(candidate, self._all_dependencies(candidate, extras))

    def _after_successors(
        self, candidate: Candidate, extras: frozenset[str], successors: Successors
    ) -> Candidate:
        """Return the candidate with the caps that it inherits, unless those are given up."""
        if successors.use_of_cuda:
            self.uses_of_cuda[candidate] = successors.use_of_cuda
        inherited = successors.inherited(candidate, self._all_dependencies(candidate, extras))
        if self.context.keeps(escape_of(candidate.name)):
            return dataclasses.replace(
                candidate, inherited=tuple(map(successors.as_cap, inherited))
            )
        if need := successors.dead_end or "; ".join(map(described, inherited)):
            self.escapes[candidate] = need
        return candidate

    def _is_known_escape(self, name: str, release: ProjectRelease) -> bool:
        """Tell whether an earlier solution has shown that the release does without CUDA."""
        learned = self.dependency_reader.undeclared.learned
        escapes = (each for each in learned if each.source == "successors")
        return any(each.binds(name, str(release.version)) for each in escapes)

    def _all_dependencies(self, candidate: Candidate, extras: frozenset[str]) -> list[Requirement]:
        own = self.dependencies(candidate, frozenset())
        return own + self.dependencies(candidate, extras) if extras else own

    def _has_candidate(self, name: str) -> bool:
        return next(self.candidates(name, [Requirement(name)]), None) is not None

    def _without_kernels(
        self,
        name: str,
        requirements: Sequence[Requirement],
        unfit: list[tuple[ProjectRelease, Finding]],
    ) -> Iterator[Candidate]:
        """Yield the pure wheels of releases whose compiled ones do not fit, once that is given up.

        So CUDA and the framework move first.
        """
        if self._catalog.framework_of(name):
            return
        kernels = Concession(Strength.PREFERRED, "kernels", name)
        for release, rejection in unfit:
            pure = release.pure
            if not (release.file and pure and pure.file):
                continue
            if self.context.keeps(kernels):
                self.withheld[name].add(kernels)
                return
            if not self.rejection(name, pure, requirements):
                self.pure_wheels[pure.file.url] = rejection
                self.dependency_reader.undeclared.compiled_files[pure.file.url] = release.file
                yield self._candidate(name, pure)

    def _candidate(self, name: str, release: ProjectRelease) -> Candidate:
        assert release.file is not None
        tag = self.filter.tag(name, release.version, release.file)
        return Candidate(name, release.version, release.file, tag=tag or None)

    def _placeholder(
        self, name: str, release: ProjectRelease, requirements: Sequence[Requirement]
    ) -> Finding | None:
        """A project that only reserves its name has a first version, a tiny file and no needs."""
        file, version = release.file, release.version
        if not (file and version < _FIRST_REAL and any(each.needs_code for each in requirements)):
            return None
        if (file.size or 0) > _PLACEHOLDER_BYTES or self.finder.metadata(
            name, version, file
        ).requires:
            return None
        return error(Code.STUB_PACKAGE, "placeholder", package=name, found=version)

    def rejection(
        self, name: str, release: ProjectRelease, requirements: Sequence[Requirement] = ()
    ) -> Finding | None:
        """Say why the release cannot be a candidate, whichever other packages are chosen."""
        extras = extras_of(requirements)
        filtered = self.filter.rejection(name, release, extras, requirements)
        filtered = filtered or self._metadata_rejection(name, release, extras)
        return filtered or self._placeholder(name, release, requirements)

    def _metadata_rejection(
        self, name: str, release: ProjectRelease, extras: frozenset[str]
    ) -> Finding | None:
        assert release.file is not None
        metadata = self.finder.metadata(name, release.version, release.file)
        about = {"package": name, "version": release.version}
        if not metadata.known:
            return error(Code.UNKNOWN_METADATA, "only-in-code", package=name, which=release.version)
        if not self.finder.interpreter.accepts(metadata.requires_python):
            return error(
                Code.NO_WHEEL, "requires-python", required=metadata.requires_python, **about
            )
        if metadata.malformed:
            return error(
                Code.UNKNOWN_METADATA, "malformed", found=repr(metadata.malformed), **about
            )
        # An installer would skip the extra, and with it the GPU support.
        if (absent := sorted(extras.difference(metadata.extras))) and self._catalog.framework_of(
            name
        ):
            return error(Code.CPU_BUILD, "no-extra", required=absent[0], **about)
        return None

    def metadata(self, candidate: Candidate) -> Metadata:
        if candidate.file is None:
            is_installed = candidate.name in self._from_conda
            return (
                self.prefix.metadata(candidate.name) if self.prefix and is_installed else Metadata()
            )
        if candidate.url:
            return self._direct[candidate.name]
        return self.finder.metadata(candidate.name, candidate.version, candidate.file)

    def build(self, candidate: Candidate, extras: frozenset[str]) -> Build | None:
        name, file = candidate.name, candidate.file
        is_on_gpu = self.filter.gpu_framework(name, extras) is not None
        if file and file.is_wheel and is_on_gpu and self._catalog.is_binary_package(name):
            return self.finder.build(name, candidate.version, file)
        return None

    def dependencies(self, candidate: Candidate, extras: frozenset[str]) -> list[Requirement]:
        key = candidate, extras
        if key not in self._dependencies:
            self._askers[candidate.name, str(candidate.version)] = candidate
            metadata, build = self.metadata(candidate), self.build(candidate, extras)
            found = self.dependency_reader.read(candidate, extras, metadata, build)
            self._dependencies[key] = self._binding_conda(found)
        return self._dependencies[key]

    def asker_of(self, requirement: Requirement) -> Candidate | None:
        """Return the candidate that has the requirement, or None for the spec."""
        return self._askers.get((requirement.by, requirement.by_version))

    def prefetch(self, requirements: Iterable[Requirement]) -> None:
        if not self._is_open:
            return
        for each in requirements:
            key = each.name, each.extras
            if key not in self._prefetched and not (each.url or each.is_constraint):
                self._prefetched.add(key)
                self.context.repository.ahead(partial(self._prefetch, each))

    def _prefetch(self, requirement: Requirement) -> None:
        """Read the likeliest candidate, and go on to what it depends on."""
        limits = [requirement, self._listed.get(requirement.name, requirement)]
        if self._is_open and (candidate := next(self.candidates(requirement.name, limits), None)):
            for extras in {frozenset(), requirement.extras}:
                self.prefetch(self.dependencies(candidate, extras))

    def _read_ahead(
        self, name: str, releases: Iterable[ProjectRelease], start: int, count: int
    ) -> None:
        """Fetch in batches, so that a long walk does not pass over the list at every step."""
        if self._is_open and start % max(1, count // 2) == 0:
            for each in islice(releases, start, start + count):
                if each.file and each.has_wheel and each.file not in self._prefetched:
                    self._prefetched.add(each.file)
                    read = partial(self.finder.metadata, name, each.version, each.file)
                    self.context.repository.ahead(read)
