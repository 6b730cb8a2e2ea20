"""This module lists the spec's keys, for the reader and as a JSON Schema for editors."""

from typing import Any

from cudalock.model import PLATFORMS
from cudalock.spec.builds import BUILD_KEYS

_TEXT = {"type": "string"}
# People leave versions unquoted.
_VERSION = {"type": ["string", "number"]}


def _key(shape: dict[str, Any], description: str) -> dict[str, Any]:
    return {**shape, "description": description}


def _some(item: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [item, {"type": "array", "items": item}]}


def _table(keys: dict[str, Any], *required: str) -> dict[str, Any]:
    shape = {"type": "object", "properties": keys, "additionalProperties": False}
    return shape | ({"required": list(required)} if required else {})


def _by_name(value: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": value}


MACHINE_KEYS = {
    "platform": _key({"enum": list(PLATFORMS)}, "Default: linux-64."),
    "glibc": _key(_VERSION, "Absent: 2.28 is assumed, and may rise."),
    "driver": _key(_VERSION, "As nvidia-smi prints it. Absent: no limit."),
    "gpus": _key(_some(_VERSION), "Names as nvidia-smi prints them, or capabilities."),
}
INDEX_KEYS = {
    "url": _key(_TEXT, "Default: your pip or uv setting, else PyPI."),
    "pytorch": _key({"type": ["boolean", "string"]}, "Use PyTorch's index, or a mirror's URL."),
    "find-links": _key(_some(_TEXT), "Pages or folders that list wheels."),
    "extra": _key(_some(_TEXT), "More indexes. Where two have a name, `packages` must choose."),
    "packages": _key(
        _by_name({"anyOf": [_TEXT, _table({"find-links": _TEXT}, "find-links")]}),
        'The index of each package that has its own, or "main".',
    ),
}
METADATA_KEYS = {"version": _VERSION, "requires": _some(_TEXT)}
TEST_KEYS = {
    "imports": _key(_some(_TEXT), "Modules that must import."),
    "commands": _key(_some(_TEXT), "Lines for the shell, run in a copy of the project."),
}
_ACCEPTED = _table({"code": _TEXT, "reason": _TEXT, "package": _TEXT}, "code", "reason")
KEYS = {
    "python": _key(_VERSION, 'The Python version, such as "3.12", or "3.13t" without the GIL.'),
    "framework": _key(_some(_TEXT), "Frameworks, as GPU builds. Earlier entries get priority."),
    "cuda": _key(_VERSION, '"12", "12.4", "12.4.1" or "cpu". Absent: the newest that fits.'),
    "source": _key({"enum": ["pip", "conda"]}, "Where frameworks and CUDA libraries come from."),
    "packages": _key(_some(_TEXT), 'PyPI requirements, "name @ ./path" or "-e ./path".'),
    "extras": _key(_some(_TEXT), "In pyproject.toml: the project's extras to lock."),
    "groups": _key(_some(_TEXT), "In pyproject.toml: the dependency groups to lock. Default: all."),
    "add-packages": _key(_some(_TEXT), "In an environment: more `packages`."),
    "add-conda-packages": _key(_some(_TEXT), "In an environment: more `conda-packages`."),
    "add-framework": _key(_some(_TEXT), "In an environment: more entries of `framework`."),
    "constraints": _key(_some(_TEXT), "Bounds on packages, which install nothing themselves."),
    "conda-packages": _key(_some(_TEXT), "conda match specs, with either source."),
    "channels": _key(_some(_TEXT), "conda channels, by name or URL. Default: conda-forge."),
    "compiler": _key({"type": "boolean"}, "Add nvcc and headers of the same release."),
    "same-framework": _key({"type": "boolean"}, "Give environments one version of each framework."),
    "exclude-newer": _key(_TEXT, 'Ignore files newer than a date, a time or "4 weeks".'),
    "overrides": _key(_some(_TEXT), "Requirements that replace what packages declare."),
    "exclude": _key(_some(_TEXT), "Dependencies to leave out."),
    "allow-build": _key(_some(_TEXT), "Packages whose code may run to give their metadata."),
    "base-image": _key(_TEXT, "The Dockerfile's base."),
    "variables": _key(_by_name(_VERSION), "Set in the environment; {prefix} is its folder."),
    "machine": _key(_table(MACHINE_KEYS), "The machine that the lock is for."),
    "index": _key(_table(INDEX_KEYS), "Python indexes."),
    "metadata": _key(_by_name(_table(METADATA_KEYS, "requires")), "Stated for a package."),
    "build": _key(_by_name(_table(BUILD_KEYS)), "How to build a package from source."),
    "test": _key(_table(TEST_KEYS), "What `cudalock prove` runs beside its own trials."),
    "accept": _key(_some(_ACCEPTED), "Findings to accept, each with a reason."),
}


def json_schema() -> dict[str, Any]:
    environments = _key(_by_name(_table(KEYS)), "Each overrides the keys above.")
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "cudalock spec",
        **_table(KEYS | {"environments": environments}),
    }
