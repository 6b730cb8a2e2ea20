"""This module carries an environment file's indexes and channels over to a spec."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

from cudalock.classify.tags import variants_in
from cudalock.findings import Code, Place, phrase, warning
from cudalock.formats.read.documents import bad_file
from cudalock.formats.read.listing import LOCAL, Entry, Sources
from cudalock.indexes.pypi.pages import default_index
from cudalock.indexes.pypi.repository import user_index
from cudalock.indexes.redaction import is_file_address, without_credentials
from cudalock.init import stack
from cudalock.init.draft import Draft
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.manifests.catalog import Catalog
from cudalock.spec import values
from cudalock.spec.model import DEFAULT_CHANNELS, MAIN_INDEX, path_url
from cudalock.spec.project_indexes import is_copy_of
from cudalock.spec.table import Invalid

# `pip freeze` gives these for packages that conda installed.
_CONDA_BUILD_FOLDER = re.compile(r"_\d{13}/(work|_build_env)|/conda-bld/|/feedstock_root/|/croot/")
# The values of uv's --torch-backend are listed among the links.
_TORCH_BACKEND = re.compile(r"auto|cpu|cu\d+|rocm[\d.]+|xpu")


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


class IndexCarrier:
    """It gives a draft every source of the file, since a name on one must not fall through."""

    def __init__(self, draft: Draft, builder: InventoryBuilder, folder: Path) -> None:
        self._draft, self._builder, self._folder = draft, builder, folder
        self._listing, self._catalog = builder.environment.listings[0], builder.catalog

    def carry(self, frameworks: Sequence[Entry], asked: Iterable[Entry]) -> None:
        draft, listing = self._draft, self._listing
        if draft.source == "pip":
            for name, url in stack.variant_indexes(self._builder, frameworks, draft.cuda).items():
                draft.variant_indexes[name] = self._spelled(url) if url else True
        for entry in asked if listing.is_lock else self._builder.environment.entries:
            if entry.sources is not None and entry.completeness == "open" and not entry.url:
                self._bind(entry, entry.sources)
        for url in listing.sources.urls:
            self._share(url, frameworks)
        self._bind_as_locked()

    def _bind_as_locked(self) -> None:
        """Keep each package of a lock on its index. That of most of them is the main one."""
        homes = {}
        for entry in self._builder.environment.entries:
            if entry.completeness == "complete" and entry.sources and not entry.url:
                url = entry.sources.index
                if not (is_file_address(url) or _is_variant_index(self._catalog, entry.name, url)):
                    homes[entry.name] = url
        if not homes or self._listing.lock:
            return
        counts = Counter(homes.values())
        main = max(counts, key=lambda url: (not url or _is_default(url), counts[url]))
        own = without_credentials(user_index(self._folder.absolute()))
        if main and main.rstrip("/") != own.rstrip("/"):
            self._draft.index_url = self._draft.index_url or self._spelled(main)
        for name, url in homes.items():
            if url and url != main:
                self._draft.package_indexes.setdefault(name, self._spelled(url) or MAIN_INDEX)

    def _bind(self, entry: Entry, sources: Sources) -> None:
        draft = self._draft
        for url in sources.urls:
            if _is_variant_index(self._catalog, entry.name, url):
                self._note_if_needless(url)
            elif url == sources.index:
                draft.package_indexes[entry.name] = self._spelled(url) or MAIN_INDEX
            elif url in sources.links and len(sources.urls) == 1:
                draft.package_indexes[entry.name] = {"find-links": self._spelled(url)}
            else:
                self._add(url, is_flat=url in sources.links)

    def _share(self, url: str, frameworks: Sequence[Entry]) -> None:
        draft, sources = self._draft, self._listing.sources
        rows = [
            self._catalog.variant_index_of(entry.name)
            for entry in frameworks
            if _is_variant_index(self._catalog, entry.name, url)
        ]
        row = next(iter(rows), None)
        if row and url in sources.extra_indexes and not url.startswith(row.url):
            # Whether it is a mirror or another vendor's, it may have packages of its own.
            self._add(url, is_flat=False)
            if is_copy_of(row, url) and draft.source == "pip":
                draft.variant_indexes.setdefault(row.name, self._spelled(url))
        elif row:
            self._note_if_needless(url)
        elif url == sources.index:
            draft.index_url = self._spelled(url)
        elif not _TORCH_BACKEND.fullmatch(url):
            self._add(url, is_flat=url in sources.links)

    def _add(self, url: str, *, is_flat: bool) -> None:
        into = self._draft.find_links if is_flat else self._draft.extra_indexes
        if _is_default(url):
            # Beside another main index, it is one source among several.
            is_main = _is_default(self._listing.sources.index or url)
            into += [] if is_main else [url.rstrip("/")]
        elif (spelled := self._spelled(url)) not in into:
            into.append(spelled)

    def _note_if_needless(self, url: str) -> None:
        if not any(self._draft.variant_indexes.values()):
            self._draft.drop(self._place(url), url, phrase("no-build-needs-it"))

    def _place(self, url: str) -> Place:
        return self._listing.mentions.get(url, Place(self._listing.file))

    def _spelled(self, url: str) -> str:
        """Spell an index for the spec. The default one is empty."""
        if _is_default(url):
            return ""
        if "://" not in url and not url.startswith("$"):
            if os.path.isabs(url):  # noqa: PTH117
                return Path(url).as_uri()
            return path_url(Path(os.path.relpath(url, self._folder)).as_posix())
        try:
            return values.url(address(self._draft, url, self._place(url)))
        except Invalid as problem:
            message = without_credentials(f"the index {url} {problem}")
            raise bad_file(self._place(url), message, problem.fix) from None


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
