"""This module reads a Dockerfile's last stage: its base image and its plain install lines."""

import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from cudalock.findings import Code, Finding, Place, note, warning
from cudalock.formats.read import docker_syntax
from cudalock.formats.read.docker_stage import Stage, names_an_installer
from cudalock.formats.read.docker_syntax import Instruction, expand
from cudalock.formats.read.documents import Document, bad_file
from cudalock.formats.read.listing import Image, Listing
from cudalock.manifests.base_images import base_images, glibc_of, python_of

_OTHER_INSTALLS = re.compile(r"\b(uv sync|uv add|(poetry|pdm|pipenv|pixi) (install|sync|add))\b")
_SYSTEM_CUDA = re.compile(
    r"(?i)\b(apt|apt-get|yum|dnf|dpkg|wget|curl|tar)\b.*(cuda|cudnn|libcu[bfrs])"
)
_APT = re.compile(r"\b(apt|apt-get|aptitude|apt-fast) (\S+ )*?install\b")
_MAY_INSTALL_ANYTHING = re.compile(
    r"\.sh\b|^(ba)?sh\b|\b(dpkg -i|make install|xargs|build-dep|conda|mamba|micromamba)\b"
)
_OTHER_PYTHON = re.compile(r"(?i)python-?(3\.\d|\$)|\b(uv|pyenv|pixi)\b|conda|mamba|--from=")
_CONTROL_WORDS = ("if", "then", "else", "elif", "case", "for", "do")
_HOLDS_PACKAGES = re.compile(r"env|conda|mamba|-packages|\.local|^/usr(/local)?/?$|^/install")


def is_dockerfile(document: Document) -> bool:
    first = next(docker_syntax.instructions(document.lines), None)
    if first and first.word in ("FROM", "ARG") and first.text and " import " not in first.text:
        return True
    is_named = re.search(r"(?i)(docker|container)file", document.path.name)
    return bool(is_named) and document.path.suffix not in (".txt", ".yml", ".yaml")


def read(document: Document, read_conda_file: Callable[[Document], list[Listing]]) -> list[Listing]:
    return [_Reader(document, read_conda_file).last_stage()]


class _Reader:
    def __init__(self, document: Document, read_file: Callable[[Document], list[Listing]]) -> None:
        self._document = document
        self._stages: dict[str, Stage] = {}
        # Each is a COPY that takes no packages, the stage that it is in, and the one that it names.
        self._copies: list[tuple[Instruction, Stage, str]] = []
        self._stage = self._globals = Stage(Listing(document.name), document.path.parent, read_file)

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
                    self._skip(
                        step, warning(Code.UNCHECKED, "unread-step", word=step.word, why=error)
                    )
        if self._stage is self._globals:
            raise bad_file(self._document.at(), "a Dockerfile needs a FROM line", "Add one.")
        counted = {entry.name for entry in self._stage.listing.entries}
        for step, stage, origin in self._copies:
            names = {entry.name for entry in self._stages[origin.lower()].listing.entries}
            if stage is self._stage and not names <= counted:
                self._skip(step, note(Code.UNCHECKED, "other-stage", name=origin))
        self._stage.listing.python = self._stage.listing.python or self._python_from_apt()
        return self._stage.listing

    def _python_from_apt(self) -> str:
        """Return the distribution's Python, if pip is installed for it and no other is named."""
        image = self._stage.listing.image
        if image is None or "python3-pip" not in image.system_packages:
            return ""
        return "" if _OTHER_PYTHON.search(self._document.text) else python_of(image.name)

    def _skip(self, step: Instruction, finding: Finding) -> None:
        self._stage.listing.skip(self._document.at(step.line), finding)

    def _from(self, step: Instruction) -> None:
        name, *rest = [w for w in docker_syntax.words(step.text) if not w.startswith("--")]
        if parent := self._stages.get(name.lower()):
            self._stage = parent.child()
        else:
            python = re.search(r"(?:^|/)python:(3\.\d+)", name)
            image = Image(name, self._document.at(step.line))
            listing = Listing(self._document.name, image=image, python=python[1] if python else "")
            listing.glibc = glibc_of(name)
            # NVIDIA's images set this themselves.
            cuda = re.search(r"nvidia/cuda:(\d+\.\d+\.\d+)", name)
            variables = {"CUDA_VERSION": cuda[1]} if cuda else {}
            self._stage = replace(self._globals, listing=listing, variables=variables, copied={})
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
            self._note_of_image(is_altered=True)
        elif (stage := self._stages.get(origin[1].lower())) and stage is not self._stage:
            if any(map(_HOLDS_PACKAGES.search, paths)):
                self._stage.install(stage.listing.entries, upgrades=True)
                self._note_of_image(has_copied_packages=True)
                self._stage.listing.unread += stage.listing.unread
                self._stage.listing.channels = stage.listing.channels
            elif stage.listing.entries:
                self._copies.append((step, self._stage, origin[1]))

    def _note_of_image(self, **facts: Any) -> None:
        listing = self._stage.listing
        if listing.image:
            listing.image = replace(listing.image, **facts)

    def _note_system_packages(self, words: list[str]) -> None:
        text, image = " ".join(words), self._stage.listing.image
        is_apt = "install" in words and _APT.search(text) is not None
        if _MAY_INSTALL_ANYTHING.search(text) or (is_apt and re.search(r"[$`]", text)):
            self._note_of_image(has_unread_steps=True)
        elif is_apt and image:
            names = {word.partition("=")[0] for word in words[words.index("install") + 1 :]}
            if "--no-install-recommends" not in words:
                for name in names & base_images().recommends.keys():
                    names.update(base_images().recommends[name])
            self._note_of_image(system_packages=image.system_packages | names)

    def _run(self, step: Instruction) -> None:
        for words in docker_syntax.commands(step.text):
            text = " ".join(words)
            if _SYSTEM_CUDA.search(text):
                self._note_of_image(is_altered=True)
            self._note_system_packages(words)
            if setting := re.search(r"pip3? config set \w+\.([\w-]+) (.*)", text):
                self._stage.variables[f"PIP_{setting[1].upper().replace('-', '_')}"] = setting[2]
            elif words[0] == "export":
                self._set(replace(step, text=shlex.join(words[1:])))
            elif other := _OTHER_INSTALLS.search(text):
                self._skip(step, note(Code.UNCHECKED, "other-installer", found=other[0]))
            elif words[0] in _CONTROL_WORDS and names_an_installer(words):
                self._skip(step, note(Code.UNCHECKED, "conditional-install"))
            else:
                self._stage.run(words, partial(self._place, step))

    def _place(self, step: Instruction, word: str) -> Place:
        name = re.escape(re.split(r"[<>=!~\[ ]", word)[0])
        return self._document.find(rf"""(^|[\s"']){name}($|[\s<>=!~\["'])""", step.line)
