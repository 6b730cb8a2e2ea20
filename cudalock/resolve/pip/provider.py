"""What the PyPI solver sees during one attempt."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING

from packaging.version import Version

from cudalock.errors import Unsatisfiable
from cudalock.findings import Code, Finding
from cudalock.indexes.http import without_credentials
from cudalock.indexes.pypi import git
from cudalock.indexes.pypi.metadata import Metadata
from cudalock.indexes.pypi.versions import ProjectRelease, file_version
from cudalock.manifests.schema import Build
from cudalock.resolve.pip.candidate_filter import Screen
from cudalock.resolve.pip.inherited_bounds import InheritedCaps
from cudalock.resolve.pip.requirements import Needs
from cudalock.resolve.pip.solver import Choice, Need

if TYPE_CHECKING:
    from cudalock.resolve.conda.prefix import Prefix

# Stands in for a package that conda will be asked to provide.
AWAITED = Version("0")
_LOOK_AHEAD = 12


class WheelSource:
    """Packages that conda provides satisfy any need at first: the attempt then asks conda for a
    version that really does. Only the `settled` ones, where conda had none, are taken as they are.
    """

    def __init__(
        self, screen: Screen, prefix: "Prefix | None" = None, settled: Collection[str] = ()
    ) -> None:
        self.screen, self.prefix, self._settled = screen, prefix, settled
        self._context, self._shelf = screen.context, screen.shelf
        self._catalog = screen.context.catalog
        self.demands = Needs(screen, prefix.providers if prefix else ())
        self._from_conda = prefix.distributions if prefix else {}
        self._direct: dict[str, Metadata] = {}
        self._warmed: set[object] = set()
        self._is_open = True
        self._needs: dict[Choice, list[Need]] = {}
        self._allows = cache(lambda specifier, version: specifier.contains(version, True))
        self._listed = {need.name for need in self.demands.listed_packages()}

    def close(self) -> None:
        """Stop fetching ahead."""
        self._is_open = False

    def urgency(self, name: str) -> int:
        entries, framework = self._context.spec.framework, self.screen.gpu_framework(name)
        for position, entry in enumerate(entries):
            if framework and framework.name == entry.name:
                return position - len(entries)
        # Libraries come last, when every package has had its say about them.
        return 2 if self._catalog.wheel_component(name) else 0 if name in self._listed else 1

    def is_awaited(self, name: str) -> bool:
        """With source = "conda", a framework that a wheel depends on comes from conda too."""
        is_conda_route = self._context.spec.source == "conda" and self.prefix is not None
        if not is_conda_route or name in self._settled or name in self._from_conda:
            return False
        framework = self.screen.gpu_framework(name)
        return framework is not None and framework.name == name

    def satisfies(self, need: Need, choice: Choice) -> bool:
        if choice.file is None:
            # conda has vetted what its packages need of each other.
            if choice.name not in self._settled or need.by in self._from_conda:
                return True
        elif need.url and need.url != choice.url:
            return False
        return bool(self._allows(need.specifier, choice.version))

    def choices(self, name: str, extras: frozenset[str], needs: Sequence[Need]) -> Iterator[Choice]:
        url = next((need.url for need in needs if need.url), "")
        if name in self._from_conda:
            found = [Choice(name, self._from_conda[name].version, None, extras)]
        elif url:
            found = list(self._direct_choice(name, extras, url))
        elif self.is_awaited(name):
            found = [Choice(name, AWAITED, None, extras)]
        else:
            yield from self._index_choices(name, extras, needs)
            return
        yield from (c for c in found if all(self.satisfies(need, c) for need in needs))

    def _direct_choice(self, name: str, extras: frozenset[str], url: str) -> Iterator[Choice]:
        spec = self._context.spec
        declared = spec.metadata.get(name)
        commit = self._context.preferences.commits.get(without_credentials(url))
        address = git.at_revision(url, commit) if commit else url
        file, metadata = self._context.repository.direct(name, address, spec.allow_build)
        version = (declared and declared.version) or metadata.version or file_version(name, file)
        if not version or not (declared or metadata.known):
            raise Unsatisfiable([unknown_metadata(name, "at that URL")])
        offer = ProjectRelease(Version(str(version)), lambda: [file], self._shelf.interpreter)
        self._direct[name] = (
            self._shelf.metadata(name, offer.version, file) if declared else metadata
        )
        if file.is_wheel and self._shelf.interpreter.wheel_rank(file.name) is None:
            message = (
                f"{file.name} is not for Python {spec.target.python} on {spec.target.platform}"
            )
            raise Unsatisfiable([Finding(Code.NO_WHEEL, "error", message, package=name)])
        if file.is_wheel and (objection := self.screen.objection(name, offer, extras)):
            raise Unsatisfiable([objection])
        yield Choice(name, offer.version, file, extras, url)

    def _index_choices(
        self, name: str, extras: frozenset[str], needs: Sequence[Need]
    ) -> Iterator[Choice]:
        if self.screen.name_objection(name):
            return
        offers = self.screen.matching(name, needs)
        kept = self._context.preferences.pypi.get(name)
        earlier = next((o for o in offers if str(o.version) == kept), None) if kept else None
        if earlier and not self.objection(name, earlier, extras, needs):
            yield Choice(name, earlier.version, earlier.file, extras)
        caps, read = InheritedCaps(self._catalog), 0
        for position, offer in enumerate(offers):
            self._context.budget.check(f"trying older releases of {name}")
            if str(offer.version) == kept or self.screen.objection(name, offer, extras, needs):
                continue
            if (read := read + 1) > 2:
                self._read_ahead(name, islice(offers, position, position + min(read, _LOOK_AHEAD)))
            if self._metadata_objection(name, offer, extras):
                continue
            assert offer.file is not None
            choice = Choice(name, offer.version, offer.file, extras)
            own = self.needs_of(choice)
            yield Choice(
                name, offer.version, offer.file, extras, "", caps.advance(own, offer.file.uploaded)
            )
            if any(map(self._is_dead_end, own)):
                return

    def _is_dead_end(self, need: Need) -> bool:
        """Whether older releases could only get round this need by not mentioning it."""
        release, major = self.screen.release, self._catalog.wheel_major(need.name)
        if self.screen.name_objection(need.name):
            return release is not None and major is not None and major < release.major
        if need.is_bound or need.name in self._from_conda or self.is_awaited(need.name):
            return False
        if not (self.screen.gpu_framework(need.name) and self._catalog.carries_build(need.name)):
            return False
        return all(self.screen.objection(need.name, o) for o in self.screen.matching(need.name, ()))

    def objection(
        self,
        name: str,
        offer: ProjectRelease,
        extras: Collection[str] = (),
        needs: Sequence[Need] = (),
    ) -> Finding | None:
        screened = self.screen.objection(name, offer, extras, needs)
        return screened or self._metadata_objection(name, offer, extras)

    def _metadata_objection(
        self, name: str, offer: ProjectRelease, extras: Collection[str]
    ) -> Finding | None:
        assert offer.file is not None
        metadata, who = (
            self._shelf.metadata(name, offer.version, offer.file),
            f"{name} {offer.version}",
        )
        if not metadata.known:
            return unknown_metadata(name, str(offer.version))
        if not self._shelf.interpreter.accepts(metadata.requires_python):
            message = f"{who} needs Python {metadata.requires_python}"
            return Finding(Code.NO_WHEEL, "error", message, package=name)
        if metadata.malformed:
            message = (
                f"{who} has a malformed requirement, which pip refuses: {metadata.malformed!r}"
            )
            return Finding(Code.UNKNOWN_METADATA, "error", message, package=name)
        # An installer would skip the extra, and with it the GPU support.
        if self._catalog.framework_of(name) and (
            absent := sorted(set(extras) - set(metadata.extras))
        ):
            return Finding(
                Code.CPU_BUILD, "error", f"{who} has no extra {absent[0]!r}", package=name
            )
        return None

    def metadata(self, choice: Choice) -> Metadata:
        if choice.file is None:
            is_installed = self.prefix and choice.name in self._from_conda
            return self.prefix.metadata(choice.name) if self.prefix and is_installed else Metadata()
        if choice.url:
            return self._direct[choice.name]
        return self._shelf.metadata(choice.name, choice.version, choice.file)

    def build(self, choice: Choice) -> Build | None:
        name, file = choice.name, choice.file
        is_on_gpu = self.screen.gpu_framework(name, choice.extras) is not None
        if file and file.is_wheel and is_on_gpu and self._catalog.carries_build(name):
            return self._shelf.build(name, choice.version, file)
        return None

    def needs_of(self, choice: Choice) -> list[Need]:
        if choice not in self._needs:
            self._needs[choice] = self.demands.of(choice, self.metadata(choice), self.build(choice))
        return self._needs[choice]

    def needs(self, choice: Choice) -> Sequence[Need]:
        self._context.progress(f"{choice.name} {choice.version}")
        needs = self.needs_of(choice)
        self.warm(needs)
        return needs

    def warm(self, needs: Sequence[Need]) -> None:
        """Fetch what the solver is likely to ask for next. This changes timing only."""
        for need in needs:
            key = need.name, need.extras, need.specifier
            if key not in self._warmed and not need.url:
                self._warmed.add(key)
                self._context.repository.ahead(partial(self._warm, need))

    def _warm(self, need: Need) -> None:
        for extras in {frozenset(), need.extras} if self._is_open else ():
            if choice := next(self.choices(need.name, extras, [need]), None):
                self.warm(self.needs_of(choice))

    def _read_ahead(self, name: str, offers: Iterable[ProjectRelease]) -> None:
        for offer in offers:
            if offer.file and offer.has_wheel and offer.file not in self._warmed:
                self._warmed.add(offer.file)
                self._context.repository.ahead(
                    partial(self._shelf.metadata, name, offer.version, offer.file)
                )


def unknown_metadata(name: str, which: str) -> Finding:
    message = f"{name} {which} states its dependencies only in code that cudalock has not run"
    fix = f'Add allow-build = ["{name}"], or give `version` and `requires` under [metadata.{name}].'
    return Finding(Code.UNKNOWN_METADATA, "error", message, fix, name)
