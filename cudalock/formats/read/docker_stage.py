"""This module follows one stage of a Dockerfile, and what its pip and conda commands install."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.findings import Code, Place, warning
from cudalock.formats.read import entries
from cudalock.formats.read.documents import Document, load
from cudalock.formats.read.listing import Entry, Listing
from cudalock.formats.read.requirements import PipInstall

_PIP = re.compile(r"(.*/)?pip[\d.]*|\$\{?PIP\w*\}?")
_CONDA = re.compile(r"(.*/)?(conda|mamba|micromamba)")
_CONDA_VALUES = ("-n", "--name", "-p", "--prefix", "-r", "--root-prefix", "--solver", "--clone")
_SETTINGS = {
    **dict.fromkeys(("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"), "--index-url"),
    **dict.fromkeys(("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX"), "--extra-index-url"),
    **dict.fromkeys(("PIP_FIND_LINKS", "UV_FIND_LINKS"), "--find-links"),
    "UV_TORCH_BACKEND": "--torch-backend",
}


def names_an_installer(words: Iterable[str]) -> bool:
    return any(_PIP.fullmatch(word) or _CONDA.fullmatch(word) for word in words)


@dataclass
class Stage:
    listing: Listing
    # The Dockerfile's.
    folder: Path
    # Reads what conda's --file names.
    read_file: Callable[[Document], list[Listing]]
    variables: dict[str, str] = field(default_factory=dict)
    # The name of a file in the image -> its path in the build context.
    copied: dict[str, str] = field(default_factory=dict)

    def child(self) -> "Stage":
        listing = replace(
            self.listing, entries=[*self.listing.entries], unread=[*self.listing.unread]
        )
        return replace(self, listing=listing, variables={**self.variables}, copied={**self.copied})

    def run(self, words: list[str], place_of: Callable[[str], Place]) -> None:
        verbs = ("install", "create", "update", "sync", "uninstall", "remove")
        position = next((i for i, word in enumerate(words) if word in verbs), 0)
        before, arguments = words[:position], words[position + 1 :]
        is_pip = any(map(_PIP.fullmatch, before))
        if not (is_pip or any(map(_CONDA.fullmatch, before))):
            return
        if words[position] in ("uninstall", "remove"):
            gone = {("pypi" if is_pip else "conda", canonicalize_name(word)) for word in arguments}
            listing = self.listing
            listing.entries = [e for e in listing.entries if (e.ecosystem, e.name) not in gone]
        elif is_pip:
            settings = self.variables | dict(w.split("=", 1) for w in before if "=" in w)
            arguments = ["-r", *arguments] if words[position] == "sync" else arguments
            self._pip(arguments, settings, place_of)
        else:
            self._conda(arguments, place_of)

    def _pip(
        self, arguments: list[str], settings: dict[str, str], place_of: Callable[[str], Place]
    ) -> None:
        options = [
            f"{option}={value}"
            for name, option in _SETTINGS.items()
            for value in settings.get(name, "").split()
        ]
        install = PipInstall(self.listing, self._locate)
        install.read_arguments([*options, *arguments], place_of)
        found = [replace(entry, sources=install.sources) for entry in install.entries]
        self.install(found, upgrades=install.upgrades)

    def _conda(self, arguments: list[str], place_of: Callable[[str], Place]) -> None:
        listing, channels, found = self.listing, [], []
        words = iter(
            w for word in arguments for w in (word.split("=", 1) if word[:2] == "--" else [word])
        )
        for word in words:
            if word in ("-c", "--channel"):
                channels.append(next(words, ""))
            elif word in _CONDA_VALUES:
                next(words, "")
            elif word in ("-f", "--file"):
                name = next(words, "")
                if not (path := self._locate(name)).is_file():
                    listing.skip(
                        place_of(name), warning(Code.UNCHECKED, "not-found", required=name)
                    )
                    continue
                for file in self.read_file(load(path))[:1]:
                    found += [replace(e, sources=e.sources or file.sources) for e in file.entries]
                    channels += file.channels
                    listing.unread += file.unread
                    listing.platform = listing.platform or file.platform
            elif not word.startswith("-"):
                try:
                    found.append(entries.conda_spec(word, place_of(word)))
                except ValueError:
                    listing.skip(
                        place_of(word), warning(Code.UNCHECKED, "not-a-conda-argument", found=word)
                    )
        first = channels[0] if len(channels) == 1 else ""
        # Channels belong to their own command, so the ones of the last large install count.
        if len(channels) > len(listing.channels):
            listing.channels = channels
        self.install([replace(e, channel=e.channel or first) for e in found], upgrades=False)

    def install(self, new: Iterable[Entry], *, upgrades: bool) -> None:
        """A later install replaces an earlier one, unless that already satisfies it."""
        listing = self.listing
        earlier = {(e.ecosystem, e.name): e for e in listing.entries if not e.is_constraint}
        added = []
        for entry in new:
            old = None if entry.is_constraint else earlier.get((entry.ecosystem, entry.name))
            if old is None or upgrades or not _satisfies(old, entry):
                added.append(entry)
        replaced = {(e.ecosystem, e.name) for e in added if not e.is_constraint}
        kept = [e for e in listing.entries if (e.ecosystem, e.name) not in replaced]
        listing.entries = [*kept, *added]

    def _locate(self, name: str) -> Path:
        """The build context is taken to be the Dockerfile's folder, or the one above."""
        parts = PurePosixPath(name.lstrip("/")).parts
        copied = self.copied.get(parts[-1], "") if parts else ""
        tails = [copied.lstrip("/"), *("/".join(parts[i:]) for i in range(len(parts)))]
        folder = self.folder
        paths = (base / tail for base in (folder, folder / "..") for tail in tails)
        return next(filter(Path.is_file, paths), folder / name.lstrip("/"))


def _satisfies(old: Entry, new: Entry) -> bool:
    if new.url or new.extras - old.extras:
        return False
    if new.ecosystem == "conda":
        return not new.specifier
    if not old.version:
        # The earlier install took the newest release, which meets any lower bound.
        return all(clause.operator in (">", ">=") for clause in SpecifierSet(new.specifier))
    return SpecifierSet(new.specifier).contains(old.version, prereleases=True)
