"""Dockerfiles: the last stage's base image, and its plain pip and conda install lines."""

import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.readers import docker_syntax, entries
from cudalock.readers.docker_syntax import Instruction, expand
from cudalock.readers.documents import Document, bad_file, load
from cudalock.readers.listing import Entry, Image, Listing, Place
from cudalock.readers.requirements import PipInstall

_PIP = re.compile(r"(.*/)?pip[\d.]*|\$\{?PIP\w*\}?")
_CONDA = re.compile(r"(.*/)?(conda|mamba|micromamba)")
_CONDA_VALUES = ("-n", "--name", "-p", "--prefix", "-r", "--root-prefix", "--solver", "--clone")
_SETTINGS = {
    **dict.fromkeys(("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"), "--index-url"),
    **dict.fromkeys(("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX"), "--extra-index-url"),
    **dict.fromkeys(("PIP_FIND_LINKS", "UV_FIND_LINKS"), "--find-links"),
    "UV_TORCH_BACKEND": "--torch-backend",
}
_OTHER_INSTALLS = re.compile(r"\b(uv sync|uv add|(poetry|pdm|pipenv|pixi) (install|sync|add))\b")
_SYSTEM_CUDA = re.compile(
    r"(?i)\b(apt|apt-get|yum|dnf|dpkg|wget|curl|tar)\b.*(cuda|cudnn|libcu[bfrs])"
)
_HOLDS_PACKAGES = re.compile(r"env|conda|mamba|-packages|\.local|^/usr(/local)?/?$|^/install")


@dataclass
class _Stage:
    listing: Listing
    variables: dict[str, str] = field(default_factory=dict)
    # The name of a file in the image -> its path in the build context.
    copied: dict[str, str] = field(default_factory=dict)


def is_dockerfile(document: Document) -> bool:
    first = next(docker_syntax.instructions(document.lines), None)
    is_named = re.search(r"(?i)(docker|container)file", document.path.name)
    is_other = document.path.suffix in (".txt", ".yml", ".yaml", ".toml", ".lock")
    return bool(is_named and not is_other) or bool(
        first and first.word in ("FROM", "ARG") and first.text and document.path.suffix != ".py"
    )


def read(document: Document, read_conda_file: Callable[[Document], list[Listing]]) -> list[Listing]:
    return [_Reader(document, read_conda_file).last_stage()]


class _Reader:
    def __init__(self, document: Document, read_file: Callable[[Document], list[Listing]]) -> None:
        self._document, self._read_file = document, read_file
        self._stages: dict[str, _Stage] = {}
        self._stage = self._globals = _Stage(Listing(document.name))

    def last_stage(self) -> Listing:
        steps = {"FROM": self._from, "ARG": self._set, "ENV": self._set}
        steps |= {"COPY": self._copy, "ADD": self._copy, "RUN": self._run}
        for step in docker_syntax.instructions(self._document.lines):
            scope = self._globals if step.word == "FROM" else self._stage
            try:
                if step.word in steps:
                    steps[step.word](replace(step, text=expand(step.text, scope.variables)))
            except (ValueError, RecursionError) as error:
                if "install" in step.text or step.word == "FROM":
                    self._skip(step, f"this {step.word} cannot be read: {error}", "Simplify it.")
        if self._stage is self._globals:
            raise bad_file(self._document.at(), "a Dockerfile needs a FROM line", "Add one.")
        return self._stage.listing

    def _skip(self, step: Instruction, message: str, fix: str) -> None:
        self._stage.listing.skip(self._document.at(step.line), message, fix)

    def _from(self, step: Instruction) -> None:
        name, *rest = [w for w in docker_syntax.words(step.text) if not w.startswith("--")]
        if parent := self._stages.get(name.lower()):
            old = parent.listing
            listing = replace(old, entries=[*old.entries], unread=[*old.unread])
            self._stage = _Stage(listing, dict(parent.variables), dict(parent.copied))
        else:
            python = re.search(r"(?:^|/)python:(3\.\d+)", name)
            image = Image(name, self._document.at(step.line))
            self._stage = _Stage(Listing(self._document.name, image=image))
            self._stage.listing.python = python[1] if python else ""
        if "--platform=linux/arm64" in step.text:
            self._stage.listing.platform = "linux-aarch64"
        self._stages[rest[-1].lower() if rest else str(len(self._stages))] = self._stage

    def _set(self, step: Instruction) -> None:
        words = docker_syntax.words(step.text)
        if step.word == "ENV" and words and "=" not in words[0]:
            words = [f"{words[0]}={' '.join(words[1:])}"]
        for name, equals, value in (word.partition("=") for word in words):
            if equals or name in self._globals.variables:
                self._stage.variables[name] = value if equals else self._globals.variables[name]

    def _copy(self, step: Instruction) -> None:
        *paths, target = docker_syntax.words(re.sub(r"^(--\S+\s+)+", "", step.text))
        origin = re.search(r"--from=(\S+)", step.text)
        if origin is None:
            self._stage.copied |= {PurePosixPath(path).name: path for path in paths}
            self._stage.copied |= {PurePosixPath(target).name: path for path in paths[:1]}
        elif any("cuda" in path for path in paths):
            self._alter_image()
        elif (stage := self._stages.get(origin[1].lower())) and stage is not self._stage:
            if any(map(_HOLDS_PACKAGES.search, paths)):
                self._install(stage.listing.entries, upgrades=True)
                self._stage.listing.unread += stage.listing.unread
                self._stage.listing.channels = stage.listing.channels
            elif stage.listing.entries:
                message = f"what stage {origin[1]} installs is not counted, as this may not copy it"
                self._skip(step, message, "Check that stage's requirements by themselves.")

    def _alter_image(self) -> None:
        listing = self._stage.listing
        listing.image = listing.image and replace(listing.image, is_altered=True)

    def _run(self, step: Instruction) -> None:
        for words in docker_syntax.commands(step.text):
            text = " ".join(words)
            if _SYSTEM_CUDA.search(text):
                self._alter_image()
            if setting := re.search(r"pip3? config set \w+\.([\w-]+) (.*)", text):
                self._stage.variables[f"PIP_{setting[1].upper().replace('-', '_')}"] = setting[2]
            elif words[0] == "export":
                self._set(replace(step, text=shlex.join(words[1:])))
            elif other := _OTHER_INSTALLS.search(text):
                self._skip(step, f"`{other[0]}` is not followed", "Give its lock to `check` too.")
            elif re.search(r"\b(if|then|else|elif|case|for|do)\b", words[0]) and any(
                _PIP.fullmatch(word) or _CONDA.fullmatch(word) for word in words
            ):
                message = "an install inside a condition or loop is not followed"
                self._skip(step, message, "Check a requirements file with the same packages.")
            else:
                self._command(words, partial(self._place, step))

    def _command(self, words: list[str], place_of: Callable[[str], Place]) -> None:
        verbs = ("install", "create", "update", "sync", "uninstall", "remove")
        position = next((i for i, word in enumerate(words) if word in verbs), 0)
        before, arguments = words[:position], words[position + 1 :]
        is_pip = any(map(_PIP.fullmatch, before))
        if not (is_pip or any(map(_CONDA.fullmatch, before))):
            return
        if words[position] in ("uninstall", "remove"):
            gone = {("pypi" if is_pip else "conda", canonicalize_name(word)) for word in arguments}
            listing = self._stage.listing
            listing.entries = [e for e in listing.entries if (e.ecosystem, e.name) not in gone]
        elif is_pip:
            settings = self._stage.variables | dict(w.split("=", 1) for w in before if "=" in w)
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
        install = PipInstall(self._stage.listing, self._locate)
        install.read_arguments([*options, *arguments], place_of)
        found = [replace(entry, sources=install.sources) for entry in install.entries]
        self._install(found, upgrades=install.upgrades)

    def _conda(self, arguments: list[str], place_of: Callable[[str], Place]) -> None:
        listing, channels, found = self._stage.listing, [], []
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
                    fix = "Give a copy of it to `check` as well."
                    listing.skip(place_of(name), f"{name} was not found", fix)
                    continue
                for file in self._read_file(load(path))[:1]:
                    found += [replace(e, sources=e.sources or file.sources) for e in file.entries]
                    channels += file.channels
                    listing.unread += file.unread
                    listing.platform = listing.platform or file.platform
            elif not word.startswith("-"):
                try:
                    found.append(entries.conda_spec(word, place_of(word)))
                except ValueError:
                    fix = "Give its variables defaults with ARG."
                    listing.skip(place_of(word), f"{word!r} is not a conda package", fix)
        first = channels[0] if len(channels) == 1 else ""
        # Channels belong to their own command, so the ones of the last large install count.
        if len(channels) > len(listing.channels):
            listing.channels = channels
        self._install([replace(e, channel=e.channel or first) for e in found], upgrades=False)

    def _install(self, new: Iterable[Entry], *, upgrades: bool) -> None:
        """A later install replaces an earlier one, unless that already satisfies it."""
        listing = self._stage.listing
        earlier = {(e.ecosystem, e.name): e for e in listing.entries if not e.is_constraint}
        added = []
        for entry in new:
            old = None if entry.is_constraint else earlier.get((entry.ecosystem, entry.name))
            if old is None or upgrades or not _satisfies(old, entry):
                added.append(entry)
        replaced = {(e.ecosystem, e.name) for e in added if not e.is_constraint}
        kept = [e for e in listing.entries if (e.ecosystem, e.name) not in replaced]
        listing.entries = [*kept, *added]

    def _place(self, step: Instruction, word: str) -> Place:
        name = re.escape(re.split(r"[<>=!~\[ ]", word)[0])
        return self._document.find(rf"""(^|[\s"']){name}($|[\s<>=!~\["'])""", step.line)

    def _locate(self, name: str) -> Path:
        """The build context is taken to be the Dockerfile's folder, or the one above."""
        parts = PurePosixPath(name.lstrip("/")).parts
        copied = self._stage.copied.get(parts[-1], "") if parts else ""
        tails = [copied.lstrip("/"), *("/".join(parts[i:]) for i in range(len(parts)))]
        folder = self._document.path.parent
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
