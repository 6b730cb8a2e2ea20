"""The filter decides which conda builds of a framework may join one toolkit release."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from cudalock.classify.conda import conda_build
from cudalock.classify.tags import is_cuda_variant
from cudalock.classify.wheels import Arches
from cudalock.findings import Code, Finding, error
from cudalock.indexes.conda.match_specs import parse_match_spec
from cudalock.indexes.conda.records import Record
from cudalock.manifests.catalog import CONDA_MONOLITH
from cudalock.manifests.schema import Build, Framework, ToolkitRelease
from cudalock.model import CPU, numbers, series_of
from cudalock.resolve.conda.release_pins import Pins
from cudalock.resolve.context import Context
from cudalock.rules import hardware
from cudalock.spec import Listed

_VERSIONS_SHOWN = 7


def gpu_frameworks(context: Context) -> dict[str, Framework]:
    """Return the frameworks that may only be CUDA builds, by the package that holds their code."""
    return {
        framework.conda_binary_name: framework
        for framework in context.catalog.frameworks.values()
        if _is_for_the_gpu(context, framework)
    }


def _is_for_the_gpu(context: Context, framework: Framework) -> bool:
    if context.listed(framework.name) or not framework.is_often_for_the_cpu:
        return True
    if context.spec.cuda == CPU or not framework.one_conda_build:
        return False
    # It has no CPU build beside its CUDA builds, so whatever brings it in brings one of those.
    records = context.channels.records(framework.conda_binary_name)
    return any(is_cuda_variant(each.build, each.depends) for each in records)


def record_build(
    context: Context,
    record: Record,
    release: ToolkitRelease | None,
    paths: Sequence[str] = (),
    arches: Arches = ((), ()),
) -> Build:
    """Classify the package that holds a framework's code."""
    major, platform = release.major if release else None, context.spec.target.platform
    facts = record.name, record.version, record.build, record.depends, tuple(paths), major, arches
    build = context.repository.once(facts, lambda: conda_build(context.catalog, platform, *facts))
    assert build is not None
    return build


def unwanted_cpu_builds(
    context: Context, release: ToolkitRelease | None, records: list[Record]
) -> Iterator[tuple[Record, list[Record]]]:
    """Yield each listed package that is a CPU build in a spec for a GPU, with its CUDA builds."""
    spec = context.spec
    if not (release and (spec.framework or context.wants_gpu)):
        return
    # An entry that names a build has made its choice.
    names = {each.name for each in map(parse_match_spec, spec.conda_packages) if not each.build}
    for record in (
        r for r in records if r.name in names and not is_cuda_variant(r.build, r.depends)
    ):
        if context.catalog.framework_by_any_name("conda", record.name) is None:
            others = context.channels.records(record.name)
            builds = [other for other in others if is_cuda_variant(other.build, other.depends)]
            if any(other.version == record.version for other in builds):
                yield record, builds


class RecordFilter:
    def __init__(self, context: Context, release: ToolkitRelease | None) -> None:
        self._context, self._release = context, release
        self._spec, self._catalog, self._channels = context.spec, context.catalog, context.channels
        self.pins = Pins(context.catalog, release, context.spec.target) if release else None

    def excluding_entries(self) -> list[str]:
        """Return the entries of conda-packages that rule the release out."""
        pins = self.pins
        return [
            t for t in self._spec.conda_packages if pins and not pins.admit(parse_match_spec(t))
        ]

    def is_carried(self) -> bool:
        """Tell whether the channels have the release at all."""
        release = self._release
        return release is None or any(
            record.version == version
            for name, version in (
                (CONDA_MONOLITH, release.version),
                (self._catalog.components["cudart"].conda[0], release.components.get("cudart")),
            )
            for record in self._channels.records(name)
        )

    def candidates(self, name: str) -> list[Record]:
        """Return the package's builds for the target's Python."""
        python = self._spec.target.python.removesuffix("t")
        spellings = (python, f"{series_of(python)}.0", f"{series_of(python)}.99")

        def suits(record: Record) -> bool:
            ranges = [d for d in record.dependencies if d.name == "python"]
            return all(any(map(dependency.admits, spellings)) for dependency in ranges)

        channels = self._channels
        return self._context.repository.once(
            (channels, name), lambda: list(filter(suits, channels.records(name)))
        )

    def rejections(self, framework: Framework, record: Record) -> Iterator[Finding]:
        context, release = self._context, self._release
        build = record_build(context, record, release)
        about = {"package": build.package, "record": record}
        if release is None or self.pins is None:
            builds = self.candidates(record.name)
            has_cpu_build = any(record_build(context, r, None).cuda == CPU for r in builds)
            if build.cuda != CPU and (has_cpu_build or not framework.cpu):
                yield error(Code.CUDA_BUILD, "conda-record", **about)
        elif build.cuda == CPU and not framework.any_cuda:
            yield error(Code.CPU_BUILD, "conda-record", **about)
        elif misfits := [
            text for text in record.depends if not self.pins.admit(parse_match_spec(text))
        ]:
            yield error(Code.RELEASE_SKEW, "conda-record", required=misfits[0], **about)
        else:
            listed = context.asks_for(framework)
            yield from hardware.fit(self._catalog, release, self._spec.target, build, listed)

    def fitting(self, framework: Framework) -> list[Record]:
        records = self.candidates(framework.conda_binary_name)
        return [
            r for r in records if not self._context.policy.errors(self.rejections(framework, r))
        ]

    def versions(self, entry: Listed) -> list[tuple[Version, str]]:
        """Return the versions of a listed framework that may fit, newest first."""
        framework, release = self._catalog.frameworks[entry.name], self._release
        if release and entry.major not in (None, release.major):
            return []
        fitting = self.fitting(framework) if release or not framework.any_cuda else None
        binary = framework.conda_binary_name
        records = fitting if binary == framework.conda else self.candidates(framework.conda)
        found = {}
        for record in records or ():
            ranges = [d for d in record.dependencies if d.name == binary]
            if fitting is None or any(all(d.admits(r.version) for d in ranges) for r in fitting):
                with suppress(InvalidVersion):
                    found[Version(record.version)] = record.version
        matching = list(SpecifierSet(entry.specifier).filter(found))
        recent = [version for version in matching if version >= Version(framework.since)]
        if not recent and not entry.specifier:
            return []
        return [(version, found[version]) for version in sorted(recent or matching, reverse=True)]

    def rejections_of(self, entry: Listed) -> Iterator[tuple[Version, Finding]]:
        """Say what is wrong with each build of a listed framework."""
        framework, specifier = self._catalog.frameworks[entry.name], SpecifierSet(entry.specifier)
        for record in self.candidates(framework.conda_binary_name):
            with suppress(InvalidVersion):
                version = Version(record.version)
                if version in specifier and (
                    entry.specifier or version >= Version(framework.since)
                ):
                    for finding in self._context.policy.errors(self.rejections(framework, record)):
                        yield version, finding

    def absence(self, entry: Listed) -> Finding:
        name, target = self._catalog.frameworks[entry.name].conda, self._spec.target
        versions = sorted({record.version for record in self.candidates(name)}, key=numbers)
        values = {"name": name, "required": entry.specifier, "found": versions[-_VERSIONS_SHOWN:]}
        return error(Code.NO_BUILD, "on-channels", package=entry.name, target=target, **values)
