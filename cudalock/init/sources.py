"""This module carries an environment file's indexes and channels over to a spec."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

from cudalock.classify.tags import variants_in
from cudalock.findings import Code, Place, phrase, warning
from cudalock.formats.read.listing import LOCAL, Entry
from cudalock.indexes.pypi.pages import default_index
from cudalock.indexes.redaction import without_credentials
from cudalock.init import stack
from cudalock.init.draft import Draft
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.manifests.catalog import Catalog
from cudalock.spec import values
from cudalock.spec.model import DEFAULT_CHANNELS
from cudalock.spec.table import Invalid

# `pip freeze` gives these for packages that conda installed.
_CONDA_BUILD_FOLDER = re.compile(r"_\d{13}/(work|_build_env)|/conda-bld/|/feedstock_root/|/croot/")


def address(draft: Draft, url: str, place: Place) -> str:
    if without_credentials(url) != url:
        draft.report(place, warning(Code.NOT_CARRIED, "password", found=url))
    return without_credentials(url)


def requirement(draft: Draft, entry: Entry, folder: Path) -> str:
    """Spell a wheel for a spec in the folder, or return "" if its own source cannot be kept."""
    extras = f"[{','.join(sorted(entry.extras))}]".removesuffix("[]")
    if not entry.url:
        return entry.name + extras + entry.specifier + (entry.marker and f"; {entry.marker}")
    marker = entry.marker and f" ; {entry.marker}"
    if not entry.is_local:
        url = re.sub(r"#egg=[^&]*$|&egg=[^&]*|(?<=#)egg=[^&]*&", "", entry.url)
        return f"{entry.name}{extras} @ {address(draft, url, entry.place)}{marker}"
    if entry.url == LOCAL:
        draft.report(entry.place, warning(Code.NOT_CARRIED, "unknown-path", name=entry.name))
        draft.exclude.append(entry.name)
        return ""
    path = Path(entry.url.removeprefix(LOCAL))
    if not os.path.exists(path):  # noqa: PTH110 (Path raises on long names)
        if _CONDA_BUILD_FOLDER.search(entry.url):
            draft.report(entry.place, warning(Code.NOT_CARRIED, "built-by-conda", name=entry.name))
            return ""
        about = {"name": entry.name, "found": path, "component": "path"}
        draft.report(entry.place, warning(Code.UNCHECKED, "missing-path", **about))
    relative = Path(os.path.relpath(path, folder))
    location = re.sub(r"^(?![./])", "./", quote(relative.as_posix()))
    return f"{'-e ' * entry.is_editable}{entry.name}{extras} @ {location}{marker}"


def _is_default(url: str) -> bool:
    return url.rstrip("/") == default_index().rstrip("/")


def _is_variant_index(catalog: Catalog, package: str, url: str) -> bool:
    index = catalog.variant_index_of(package)
    return bool(index and (variants_in([url]) or re.search(index.all_variants, url)))


def _index(draft: Draft, url: str, place: Place) -> str:
    try:
        return "" if _is_default(url) else values.url(address(draft, url, place))
    except Invalid:
        draft.report(place, warning(Code.NOT_CARRIED, "index", found=url))
        return ""


def carry_indexes(
    draft: Draft, builder: InventoryBuilder, frameworks: Sequence[Entry], asked: Iterable[Entry]
) -> None:
    catalog, listing = builder.catalog, builder.environment.listings[0]
    if draft.source == "pip":
        for name, url in stack.variant_indexes(builder, frameworks, draft.cuda).items():
            draft.variant_indexes[name] = _index(draft, url, Place(listing.file)) if url else True
    places = {url: listing.mentions.get(url, Place(listing.file)) for url in listing.sources.urls}
    for entry in asked if listing.is_lock else builder.environment.entries:
        # A lock's addresses say where a package was, not where it must come from.
        if entry.sources is None or entry.completeness != "open" or entry.url:
            continue
        for url in entry.sources.urls:
            if url != entry.sources.index or _is_variant_index(catalog, entry.name, url):
                places.setdefault(url, entry.place)
            elif own := _index(draft, url, entry.place):
                draft.package_indexes[entry.name] = own
    for url, place in places.items():
        is_of_frameworks = any(_is_variant_index(catalog, e.name, url) for e in frameworks)
        if url in listing.sources.links and "://" in url and not is_of_frameworks:
            draft.find_links += filter(None, [_index(draft, url, place)])
        elif is_of_frameworks:
            if not any(draft.variant_indexes.values()):
                draft.drop(place, url, phrase("no-build-needs-it"))
        elif url == listing.sources.index:
            draft.index_url = _index(draft, url, place)
        elif not _is_default(url):
            draft.report(place, warning(Code.NOT_CARRIED, "source", found=url))


def carry_channels(draft: Draft, builder: InventoryBuilder, frameworks: Sequence[Entry]) -> None:
    listing, own = (
        builder.environment.listings[0],
        {row.name for row in builder.catalog.indexes.channel},
    )
    named = [entry.channel for entry in frameworks if entry.completeness == "open"]
    # Listed after its rivals, a framework's own channel would never be used.
    names = sorted(filter(None, (*listing.channels, *named)), key=lambda name: name not in own)
    channels: list[str] = []
    stand_ins: tuple[str, ...] = ()
    for name in dict.fromkeys(names):
        place = listing.mentions.get(name, Place(listing.file))
        try:
            channels.append(values.channel(address(draft, name, place)))
        except Invalid as problem:
            stand_ins = DEFAULT_CHANNELS
            about = {"found": name, "stand_in": stand_ins[0], "why": problem}
            draft.report(place, warning(Code.NOT_CARRIED, "channel", **about))
    channels = [name for name in dict.fromkeys((*channels, *stand_ins)) if name != "nodefaults"]
    draft.channels = channels if tuple(channels) != DEFAULT_CHANNELS else []
