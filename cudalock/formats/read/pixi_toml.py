"""This module reads pixi.toml and pyproject.toml's [tool.pixi], one environment at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from cudalock.findings import Code, Place, warning
from cudalock.formats.read import entries, origins
from cudalock.formats.read.documents import Document
from cudalock.formats.read.listing import Entry, Listing, Sources
from cudalock.model import numbers
from cudalock.spec.pyproject_tables import PypiOptions, Source

# This stands for what an environment holds itself. No feature can have such a name.
_INLINE = "(inline)"


class _Table(Struct, frozen=True, rename="kebab"):
    pass


class _MatchSpec(_Table, frozen=True):
    version: str = "*"
    build: str = ""
    channel: str = ""
    workspace: bool = False
    # A package that pixi builds, or takes from an address, has one of these.
    path: str = ""
    git: str = ""
    url: str = ""


class _Channel(_Table, frozen=True):
    channel: str
    priority: int = 0


class _Activation(_Table, frozen=True):
    env: dict[str, str] = {}
    scripts: tuple[str, ...] = ()


class _Target(_Table, frozen=True):
    dependencies: dict[str, str | _MatchSpec] = {}
    constraints: dict[str, str | _MatchSpec] = {}
    pypi_dependencies: dict[str, str | Source] = {}
    activation: _Activation = _Activation()


class _Feature(_Target, frozen=True):
    channels: list[str | _Channel] = []
    platforms: list[str | dict[str, Any]] = []
    target: dict[str, _Target] = {}
    system_requirements: dict[str, Any] = {}
    pypi_options: PypiOptions = PypiOptions()


class _Environment(_Feature, frozen=True):
    """Beside naming features, an environment can hold whatever a feature can."""

    features: list[str] = []
    no_default_feature: bool = False


class _Manifest(_Feature, frozen=True):
    # `project` is the older name of `workspace`.
    workspace: _Feature | None = None
    project: _Feature = _Feature()
    feature: dict[str, _Feature] = {}
    environments: dict[str, list[str] | _Environment] = {}


class _Platform(NamedTuple):
    """One conda platform can stand under several names, each for another kind of machine."""

    name: str
    subdir: str
    requirements: dict[str, Any]


def is_manifest(table: dict[str, Any]) -> bool:
    heads = (table.get("workspace"), table.get("project"))
    return any(isinstance(head, dict) and head.keys() & {"channels", "platforms"} for head in heads)


def read(
    document: Document, table: dict[str, Any], variants: Sequence[Listing] = ()
) -> list[Listing]:
    """`variants` are those of a pyproject.toml, whose extras and groups pixi takes for features."""
    manifest = document.shaped(table, _Manifest, "pixi manifest")
    workspace, listings = manifest.workspace or manifest.project, []
    by_name = {variant.variant.partition(" ")[2]: variant for variant in variants}
    environments = {"default": _Environment(), **manifest.environments}
    for name, value in environments.items():
        chosen = _Environment(features=value) if isinstance(value, list) else value
        features: dict[str, _Feature] = {_INLINE: chosen}
        features |= {key: manifest.feature.get(key, _Feature()) for key in chosen.features}
        if not chosen.no_default_feature:
            features[""] = manifest
        base = by_name.get("") or Listing(document.name)
        inherited = [e for key in features if key in by_name for e in by_name[key].entries]
        platforms = _platforms(workspace, features.values())
        for platform in platforms:
            listing = replace(base, platform=platform.subdir, entries=[*dict.fromkeys(inherited)])
            labels = [f"environment {name}"] if len(environments) > 1 else []
            if sum(other.subdir == platform.subdir for other in platforms) > 1:
                labels.append(f"platform {platform.name}")
            listing.variant = ", ".join(labels)
            _add_settings(document, listing, [*features.values(), workspace], platform)
            for key, feature in features.items():
                listing.entries += _entries(document, listing, key, feature, platform, workspace)
            listings.append(listing)
    return listings


def _platforms(workspace: _Feature, features: Iterable[_Feature]) -> list[_Platform]:
    """A feature that names platforms narrows the workspace's."""
    declared = list(map(_platform, workspace.platforms))
    limits = [list(map(_platform, each.platforms)) for each in features if each.platforms]
    known = {text for each in declared for text in (each.name, each.subdir)}
    found = declared + [each for each in next(iter(limits), ()) if each.name not in known]
    for limit in limits:
        names = {each.name for each in limit}
        found = [each for each in found if names & {each.name, each.subdir}]
    if not (declared or limits):
        return [_Platform("", "", {})]
    return found


def _platform(row: str | dict[str, Any]) -> _Platform:
    if isinstance(row, str):
        return _Platform(row, row, {})
    subdir = str(row.get("platform") or row.get("name"))
    requirements = {key.removeprefix("__"): row[key] for key in row.keys() - {"name", "platform"}}
    # pixi makes a name of the platform and its requirements.
    words = [f"{key}-{requirements[key]}".replace(".", "-") for key in sorted(requirements)]
    return _Platform(str(row.get("name") or "-".join((subdir, *words))), subdir, requirements)


def _targets(feature: _Feature, platform: _Platform) -> list[_Target]:
    """A target's entry replaces the feature's own, and the most exact target comes last."""
    system = "".join(takewhile(str.isalpha, platform.subdir))
    selectors = [system] if system == "win" else ["unix", system]
    selectors += [key for key in feature.target if "*" in key and fnmatchcase(platform.name, key)]
    selectors += [platform.subdir, platform.name]
    return [feature, *(feature.target[key] for key in selectors if key in feature.target)]


def _add_settings(
    document: Document, listing: Listing, features: list[_Feature], platform: _Platform
) -> None:
    """Give the listing the features' channels, indexes, system requirements and variables."""
    named = (channel for feature in features for channel in feature.channels)
    channels = [_Channel(channel) if isinstance(channel, str) else channel for channel in named]
    channels.sort(key=lambda channel: -channel.priority)
    listing.channels = list(dict.fromkeys(row.channel for row in channels))
    # Earlier features outrank later ones.
    for feature in reversed(features):
        options, folder = feature.pypi_options, document.path.parent
        links = (
            origins.index_address(each.url or each.path, folder) for each in options.find_links
        )
        listing.sources |= Sources(options.index_url, options.extra_index_urls, tuple(links))
        for target in _targets(feature, platform):
            listing.variables = listing.variables | target.activation.env
            listing.scripts = tuple(dict.fromkeys((*listing.scripts, *target.activation.scripts)))
    tables = [platform.requirements, *(feature.system_requirements for feature in features)]
    listing.glibc = _highest(r"2\.\d\d", (t.get("glibc") or t.get("libc") for t in tables))
    listing.cuda = _highest(r"\d+(?:\.\d+)?", (_driver_of(t.get("cuda")) for t in tables))


def _driver_of(cuda: Any) -> Any:
    return cuda.get("driver") if isinstance(cuda, dict) else cuda


def _highest(pattern: str, values: Iterable[Any]) -> str:
    versions = [found[0] for value in values if (found := re.search(pattern, str(value or "")))]
    return max(versions, key=numbers, default="")


def _entries(
    document: Document,
    listing: Listing,
    key: str,
    feature: _Feature,
    platform: _Platform,
    workspace: _Feature,
) -> Iterator[Entry]:
    targets = _targets(feature, platform)
    heading = rf"feature\.{re.escape(key)}\b"
    start = document.find("environments" if key == _INLINE else heading).line if key else 1

    def place_of(name: str) -> Place:
        return document.find(rf"""^\s*["']?{re.escape(name)}["']?\s*[=.]""", start)

    needed = {name: spec for each in targets for name, spec in each.dependencies.items()}
    limits = {name: spec for each in targets for name, spec in each.constraints.items()}
    for specs in (needed, limits):
        for name, spec in specs.items():
            try:
                entry = _conda(name, _inherited(name, spec, workspace), place_of(name))
                yield replace(entry, is_constraint=specs is limits)
            except ValueError as error:
                unread = warning(Code.UNCHECKED, "not-a-pixi-package", found=name, why=error)
                listing.skip(place_of(name), unread)
    for name, value in {n: v for t in targets for n, v in t.pypi_dependencies.items()}.items():
        yield _wheel(document, name, value, place_of(name))
    overrides = feature.pypi_options.dependency_overrides.items()
    listing.overrides += tuple(_wheel(document, n, value, place_of(n)) for n, value in overrides)


def _inherited(name: str, value: str | _MatchSpec, workspace: _Feature) -> _MatchSpec:
    """With `workspace = true`, an entry is that of [workspace.dependencies], and may add to it."""
    if isinstance(value, str):
        return _MatchSpec(value)
    if not value.workspace:
        return value
    if name not in workspace.dependencies:
        raise ValueError("[workspace.dependencies] does not have it")
    shared = _inherited(name, workspace.dependencies[name], _Feature())
    build, channel = value.build or shared.build, value.channel or shared.channel
    return msgspec.structs.replace(shared, build=build, channel=channel)


def _conda(name: str, spec: _MatchSpec, place: Place) -> Entry:
    if spec.path or spec.git or spec.url:
        raise ValueError("it comes from no channel")
    entry = entries.conda_spec(f"{name} {spec.version}", place)
    return replace(entry, build=spec.build or entry.build, channel=spec.channel)


def _wheel(document: Document, name: str, value: str | Source, place: Place) -> Entry:
    origin = Source(version=value) if isinstance(value, str) else value
    version = "" if origin.version.strip() == "*" else origin.version
    entry = entries.requirement(f"{name}[{','.join(origin.extras)}]{version}", place)
    sources = Sources(index=origin.index) if origin.index else None
    return replace(origins.with_source(entry, origin, document.path.parent), sources=sources)
