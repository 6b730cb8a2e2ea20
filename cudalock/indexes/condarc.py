"""This module finds and merges the settings files of conda and mamba."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from cudalock.errors import BadInput

# The limit is on YAML nodes, with each alias counted as all that it stands for.
_NODE_LIMIT = 100_000
_VARIABLES = ("channel_alias", "client_ssl_cert", "client_ssl_cert_key")


class _Known(TypedDict, total=False):
    channel_alias: str
    custom_channels: dict[str, str]
    mirrored_channels: dict[str, list[str]]
    ssl_verify: bool | str
    client_ssl_cert: str
    client_ssl_cert_key: str


def unreadable(path: Path, problem: str) -> BadInput:
    # A parser's own message would quote the line, which may hold a password.
    return BadInput(f"{path}: this settings file {problem}", "Correct or remove it.")


def read(system: Path) -> dict[str, Any]:
    """Merge the files, of which later ones win. `system` is /etc or its like."""
    merged: dict[str, Any] = {}
    for path in _files(system):
        for key, value in _load(path).items():
            merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
    variables = {key: os.environ.get(f"CONDA_{key.upper()}") for key in _VARIABLES}
    return merged | {key: value for key, value in variables.items() if value}


def _files(system: Path) -> Iterator[Path]:
    def named(*variables: str) -> list[Path]:
        return [Path(os.environ[name]) for name in variables if os.environ.get(name)]

    def within(folders: list[Path]) -> list[Path]:
        names = (".condarc", "condarc", "condarc.d", ".mambarc")
        return [folder / name for folder in folders for name in names]

    home = Path.home()
    # conda sets CONDA_ROOT only for itself; a shell has the path of its program.
    roots = named("CONDA_ROOT") or [program.parent.parent for program in named("CONDA_EXE")]
    folders = [system / "conda", system.parent / "var/lib/conda", *roots]
    folders += [*named("MAMBA_ROOT_PREFIX"), *(f / "conda" for f in named("XDG_CONFIG_HOME"))]
    folders += [home / ".config/conda", home / ".conda"]
    folders += [f / "mamba" for f in (*named("XDG_CONFIG_HOME"), home / ".config")]
    paths = [*within(folders), home / ".condarc", home / ".mambarc"]
    for path in (*paths, *within(named("CONDA_PREFIX")), *named("CONDARC", "MAMBARC")):
        # Unlike Path's methods, these take a folder that may not be entered for an absent one.
        parts = sorted(path.glob("*.y*ml")) if os.path.isdir(path) else [path]  # noqa: PTH112
        yield from filter(os.path.isfile, parts)


def _load(path: Path) -> dict[str, Any]:
    import yaml

    sizes: dict[int, int] = {}

    def size(node: yaml.Node) -> int:
        if id(node) not in sizes:
            items = node.value if isinstance(node.value, list) else []
            inner = (n for item in items for n in (item if isinstance(item, tuple) else [item]))
            sizes[id(node)] = 1 + sum(map(size, inner))
        return sizes[id(node)]

    try:
        text = path.read_bytes()
        if (root := yaml.compose(text, yaml.SafeLoader)) and size(root) > _NODE_LIMIT:
            raise unreadable(path, "has aliases that expand past the size limit")
        table = msgspec.convert(yaml.safe_load(text) or {}, dict)
        given = {str(key): value for key, value in table.items() if value is not None}
        return dict(msgspec.convert(given, _Known))
    except msgspec.ValidationError as error:
        raise unreadable(path, f"has a wrong value: {error}") from None
    except (yaml.YAMLError, TypeError, ValueError, RecursionError):
        raise unreadable(path, "has a syntax error") from None
