"""This module reads pixi.toml and pyproject.toml's [tool.pixi], one environment at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from msgspec import Struct

from cudalock.findings import Code, Place, warning
from cudalock.formats.read import entries, origins
from cudalock.formats.read.documents import Document
from cudalock.formats.read.listing import Entry, Listing, Sources
from cudalock.spec.pyproject_tables import Source


class _Table(Struct, frozen=True, rename="kebab"):
    pass


class _MatchSpec(_Table, frozen=True):
    version: str = "*"
    build: str = ""
    channel: str = ""
    # A package that pixi builds, or takes from an address, has one of these.
    path: str = ""
    git: str = ""
    url: str = ""


class _Channel(_Table, frozen=True):
    channel: str
    priority: int = 0


class _Links(_Table, frozen=True):
    url: str = ""
    path: str = ""


class _PypiOptions(_Table, frozen=True):
    index_url: str = ""
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[_Links, ...] = ()
    dependency_overrides: dict[str, str | Source] = {}


class _Target(_Table, frozen=True):
    dependencies: dict[str, str | _MatchSpec] = {}
    pypi_dependencies: dict[str, str | Source] = {}


class _Feature(_Target, frozen=True):
    channels: list[str | _Channel] = []
    platforms: list[str | dict[str, Any]] = []
    target: dict[str, _Target] = {}
    system_requirements: dict[str, Any] = {}
    pypi_options: _PypiOptions = _PypiOptions()


class _Environment(_Table, frozen=True):
    features: list[str] = []
    no_default_feature: bool = False


class _Manifest(_Feature, frozen=True):
    # `project` is the older name of `workspace`.
    workspace: _Feature | None = None
    project: _Feature = _Feature()
    feature: dict[str, _Feature] = {}
    environments: dict[str, list[str] | _Environment] = {}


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
        chosen = _Environment(value) if isinstance(value, list) else value
        features = {key: manifest.feature.get(key, _Feature()) for key in chosen.features}
        features |= {} if chosen.no_default_feature else {"": manifest}
        base = _settings(by_name.get("") or Listing(document.name), [*features.values(), workspace])
        base.variant = f"environment {name}" if len(environments) > 1 else ""
        inherited = (e for key in features if key in by_name for e in by_name[key].entries)
        base.entries = list(dict.fromkeys(inherited))
        # A feature that names platforms narrows the workspace's.
        limits = [_platforms(feature) for feature in features.values() if feature.platforms]
        platforms = (limits or [_platforms(workspace) or [""]])[0]
        for platform in (p for p in platforms if all(p in limit for limit in limits)):
            listing = replace(base, platform=platform, entries=[*base.entries])
            for key, feature in features.items():
                listing.entries += _entries(document, listing, key, feature)
            listings.append(listing)
    return listings


def _platforms(feature: _Feature) -> list[str]:
    rows = ({"platform": row} if isinstance(row, str) else row for row in feature.platforms)
    return list(dict.fromkeys(str(row.get("platform") or row.get("name")) for row in rows))


def _settings(base: Listing, features: list[_Feature]) -> Listing:
    """Return a listing with the features' channels, indexes and system requirements."""
    named = (channel for feature in features for channel in feature.channels)
    channels = [_Channel(channel) if isinstance(channel, str) else channel for channel in named]
    channels.sort(key=lambda channel: -channel.priority)
    listing = replace(base, channels=list(dict.fromkeys(row.channel for row in channels)))
    for feature in features:
        options, libc = feature.pypi_options, feature.system_requirements.get("libc", "")
        links = tuple(link.url or link.path for link in options.find_links)
        listing.sources |= Sources(options.index_url, options.extra_index_urls, links)
        listing.glibc = listing.glibc or "".join(re.findall(r"2\.\d\d", str(libc))[:1])
    return listing


def _entries(document: Document, listing: Listing, key: str, feature: _Feature) -> Iterator[Entry]:
    """A target's entry replaces the feature's own, and the most exact target comes last."""
    system = "".join(takewhile(str.isalpha, listing.platform))
    selectors = ("unix" * (system != "win"), system, listing.platform)
    targets = [feature, *(feature.target[name] for name in selectors if name in feature.target)]
    start = document.find(rf"feature\.{re.escape(key)}\b").line if key else 1

    def place_of(name: str) -> Place:
        return document.find(rf"""^\s*["']?{re.escape(name)}["']?\s*=""", start)

    for name, spec in {n: v for t in targets for n, v in t.dependencies.items()}.items():
        try:
            yield _conda(name, spec, place_of(name))
        except ValueError as error:
            unread = warning(Code.UNCHECKED, "not-a-pixi-package", found=name, why=error)
            listing.skip(place_of(name), unread)
    for name, value in {n: v for t in targets for n, v in t.pypi_dependencies.items()}.items():
        yield _wheel(document, name, value, place_of(name))
    overrides = feature.pypi_options.dependency_overrides.items()
    listing.overrides += tuple(_wheel(document, n, value, place_of(n)) for n, value in overrides)


def _conda(name: str, value: str | _MatchSpec, place: Place) -> Entry:
    spec = _MatchSpec(value) if isinstance(value, str) else value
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
