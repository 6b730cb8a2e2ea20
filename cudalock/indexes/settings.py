"""The index, channel and CA settings that the user already gave pip, uv and conda."""

import configparser
import os
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from cudalock.errors import BadInput

SYSTEM_FOLDER = Path("/etc")


def index_url(project: Path) -> str | None:
    """Variables outrank files, as they do in both tools."""
    for variable in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        if value := os.environ.get(variable):
            # uv allows `name=URL`.
            name, equals, rest = value.partition("=")
            return rest if equals and "://" not in name else value
    return _pip_option("index-url") or next(_uv_indexes(project), None)


def ca_bundles() -> list[str]:
    """One tool's bundle may hold only the authority of its own mirror, so all are trusted."""
    variables = ("REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
    named = (*map(os.environ.get, variables), _pip_option("cert"), conda_ca_bundle())
    return list(dict.fromkeys(os.path.expanduser(path) for path in named if path))  # noqa: PTH111


def conda_ca_bundle() -> str | None:
    setting = os.environ.get("CONDA_SSL_VERIFY") or conda_settings().get("ssl_verify")
    if isinstance(setting, str) and (path := Path(setting).expanduser()).is_file():
        return str(path)
    return os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")


def conda_settings() -> dict[str, Any]:
    """The merged .condarc files, later ones winning."""
    home = Path.home()
    paths = [SYSTEM_FOLDER / "conda/.condarc", SYSTEM_FOLDER / "conda/condarc"]
    paths += [home / ".config/conda/.condarc", home / ".conda/.condarc"]
    paths += [home / ".condarc", home / ".mambarc"]
    paths += [Path(os.environ[name]) for name in ("CONDARC", "MAMBARC") if os.environ.get(name)]
    merged: dict[str, Any] = {}
    for path in filter(Path.is_file, paths):
        import yaml

        try:
            merged |= yaml.safe_load(path.read_bytes()) or {}
        except (yaml.YAMLError, TypeError, ValueError):
            raise _unreadable(path) from None
    if alias := os.environ.get("CONDA_CHANNEL_ALIAS"):
        merged["channel_alias"] = alias
    return merged


def _pip_option(name: str) -> str | None:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return None
    file_name = "pip.ini" if os.name == "nt" else "pip.conf"
    folders = [platformdirs.site_config_path("pip", False), SYSTEM_FOLDER, Path.home() / ".pip"]
    folders += [platformdirs.user_config_path("pip", False, roaming=True)]
    folders += [Path(os.environ.get("VIRTUAL_ENV", sys.prefix))]
    value = None
    for path in [folder / file_name for folder in folders] + ([Path(chosen)] if chosen else []):
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):
            raise _unreadable(path) from None
        for section in ("global", "install"):
            for spelling in (name, name.replace("-", "_")):
                value = parser.get(section, spelling, fallback=value)
    return value


def _uv_indexes(project: Path) -> Iterator[str]:
    user = Path(os.environ.get("XDG_CONFIG_HOME", Path.home() / ".config"))
    paths = [Path(chosen)] if (chosen := os.environ.get("UV_CONFIG_FILE")) else []
    for folder in (project, *project.parents):
        paths += [folder / "uv.toml", folder / "pyproject.toml"]
    for path in filter(Path.is_file, [*paths, user / "uv/uv.toml", SYSTEM_FOLDER / "uv/uv.toml"]):
        try:
            table = tomllib.loads(path.read_text("utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError):
            raise _unreadable(path) from None
        if path.name == "pyproject.toml":
            table = table.get("tool", {}).get("uv", {})
        yield from (index["url"] for index in table.get("index", []) if index.get("default"))
        yield from (t["index-url"] for t in (table, table.get("pip", {})) if "index-url" in t)


def _unreadable(path: Path) -> BadInput:
    # A parser's message would quote the line, which may hold a password.
    return BadInput(f"{path}: this settings file has a syntax error", "Correct or remove it.")
