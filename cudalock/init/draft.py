"""A draft holds a new spec's values, and its commented text."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date

from cudalock.findings import Code, Finding, Place, note

_WIDTH = 80


@dataclass
class Draft:
    python: str
    framework: list[str] = field(default_factory=list)
    cuda: str = ""
    # A guess is written as a comment, since as a limit it would rule out what the file allows.
    is_cuda_guessed: bool = False
    exclude_newer: date | None = None
    source: str = "pip"
    packages: list[str] = field(default_factory=list)
    conda_packages: list[str] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    # Only [tool.cudalock] has these.
    extras: list[str] = field(default_factory=list)
    # These are those of [project], which the table need not repeat.
    frameworks_of_project: list[str] = field(default_factory=list)
    compiler: bool = False
    platform: str = "linux-64"
    glibc: str = ""
    driver: str = ""
    gpus: list[str] = field(default_factory=list)
    index_url: str = ""
    # This holds true or a mirror's address, by the name of a variant index.
    variant_indexes: dict[str, str | bool] = field(default_factory=dict)
    package_indexes: dict[str, str | dict[str, str]] = field(default_factory=dict)
    find_links: list[str] = field(default_factory=list)
    extra_indexes: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    # What was guessed, dropped or could not be carried over.
    findings: list[Finding] = field(default_factory=list)

    def report(self, place: Place, finding: Finding) -> None:
        self.findings.append(place.mark(finding))

    def drop(self, place: Place, what: object, why: str) -> None:
        self.report(place, note(Code.DROPPED, "needless", found=what, why=why))

    def text(self) -> str:
        lines = "# What the environment needs. `cudalock resolve` locks it.", *self._keys()
        return "".join(f"{line}\n" for line in (*lines, *self._tables("")))

    def table(self) -> str:
        """Return the text of [tool.cudalock], which has the packages of [project] as well."""
        head = "# `cudalock resolve` locks this project's dependencies.\n[tool.cudalock]"
        lines = head, *self._keys(is_of_project=True), *self._tables("tool.cudalock.")
        return "".join(f"{line}\n" for line in lines)

    def _keys(self, *, is_of_project: bool = False) -> Iterator[str]:
        def example(*values: str) -> list[str]:
            return [] if is_of_project else list(values)

        yield _line("python", self.python)
        yield from _optional("extras", self.extras, None, "of [project.optional-dependencies]")
        priority = "GPU builds; first has priority"
        yield from _optional("framework", self.framework, example("torch"), priority)
        stated = "" if self.is_cuda_guessed else self.cuda
        yield from _optional(
            "cuda", stated, self.cuda or "12.8", "without this, the newest that fits"
        )
        if self.source != "pip" or not is_of_project:
            meaning = '"pip" or "conda": where frameworks and CUDA come from'
            yield _line("source", self.source, meaning)
        if self.exclude_newer:
            yield _line("exclude-newer", str(self.exclude_newer), "when the code last changed")
        yield from _optional("packages", self.packages, example("transformers"), "from PyPI")
        yield from _optional("conda-packages", self.conda_packages, example("ffmpeg"), "from conda")
        yield from _optional("channels", self.channels)
        yield from _optional("constraints", self.constraints, None, "bounds that install nothing")
        yield from _optional("overrides", self.overrides)
        yield from _optional("exclude", self.exclude, None, "never taken from an index")
        yield from _optional("compiler", self.compiler, None, "nvcc and headers")

    def _tables(self, prefix: str) -> Iterator[str]:
        yield f"\n# The machine that will run it, which need not be this one.\n[{prefix}machine]"
        yield _line("platform", self.platform)
        yield from _optional("glibc", self.glibc)
        yield from _optional("driver", self.driver, "535.161.08", "as nvidia-smi prints it")
        yield from _optional("gpus", self.gpus, ["A100"], "names or compute capabilities")
        indexes = (self.index_url, self.package_indexes, self.find_links, self.extra_indexes)
        if any((*indexes, *self.variant_indexes.values())):
            yield f"\n[{prefix}index]"
            yield from _optional("url", self.index_url)
            yield from _optional("extra", self.extra_indexes)
            yield from _optional("find-links", self.find_links)
            for name, value in self.variant_indexes.items():
                yield from _optional(name, value, None, "for builds that PyPI lacks")
            for name, url in self.package_indexes.items():
                yield _line(f"packages.{_literal(name)}", url)
        if self.variables:
            yield f"\n[{prefix}variables]"
            yield from (_line(name, value) for name, value in self.variables.items())


def _optional(key: str, value: object, example: object = None, comment: str = "") -> Iterator[str]:
    if value:
        yield _line(key, value, comment)
    elif example:
        yield f"# {_line(key, example, comment)}"


def _line(key: str, value: object, comment: str = "") -> str:
    line, remark = f"{key} = {_literal(value)}", f"  # {comment}" if comment else ""
    if len(line) > _WIDTH and isinstance(value, Sequence) and not isinstance(value, str):
        return "\n".join((f"{key} = [{remark}", *(f"  {_literal(v)}," for v in value), "]"))
    return line + remark


def _literal(value: object) -> str:
    """JSON spells strings, booleans and lists as TOML does."""
    if isinstance(value, dict):
        return "{ " + ", ".join(_line(key, item) for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
