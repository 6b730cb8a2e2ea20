"""This module reads the index, TLS and keyring settings that the user gave pip, uv and conda."""

import configparser
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import platformdirs
from msgspec import Struct

from cudalock.errors import BadInput
from cudalock.indexes import condarc

SYSTEM_FOLDER = Path(os.environ.get("PROGRAMDATA", "") if os.name == "nt" else "/etc")
# This stands for the index where the user's settings forbid one.
NO_INDEX = "no-index:"


class _UvIndex(Struct):
    url: str
    name: str = ""
    default: bool = False


class _UvOptions(Struct, rename="kebab"):
    index: list[_UvIndex] = []
    index_url: str = ""
    no_index: bool = False
    keyring_provider: str = ""
    pip: "_UvOptions | None" = None


def index_url(project: Path) -> str | None:
    """Return the user's main index. Variables outrank files, as they do in both tools."""
    if _is_on(_pip_option("no-index")):
        return NO_INDEX
    for variable in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        if value := os.environ.get(variable, "").strip():
            # uv allows `name=URL`.
            named = re.fullmatch(r"([\w.-]+)=(.+)", value)
            return _uv_address(named[2], named[1], Path()) if named else _address(value, Path())
    if configured := _pip_option("index-url"):
        return _address(configured, Path())
    return next(_uv_indexes(project), None)


def ca_bundles() -> list[str]:
    """List every tool's bundle, since each may hold only the authority of its own mirror."""
    variables = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
    named = (*map(os.environ.get, variables), _pip_option("cert"), conda_ca_bundle())
    return list(dict.fromkeys(_expanded(path) for path in named if path))


def conda_ca_bundle() -> str | None:
    setting = os.environ.get("CONDA_SSL_VERIFY") or conda_settings().get("ssl_verify")
    if isinstance(setting, str) and Path(_expanded(setting)).is_file():
        return _expanded(setting)
    return os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")


def client_certificate() -> tuple[str, str | None] | None:
    """Return the certificate's file, and that of its key if the key is kept apart."""
    if path := _pip_option("client-cert") or os.environ.get("SSL_CLIENT_CERT"):
        return _expanded(path), None
    config = conda_settings()
    path, key = config.get("client_ssl_cert"), config.get("client_ssl_cert_key")
    return (_expanded(path), key and _expanded(key)) if path else None


def keyring_command() -> list[str]:
    """Return the command that runs keyring, or nothing where pip and uv would not ask it."""
    provider = _pip_option("keyring-provider") or "auto"
    by_uv = (options.keyring_provider for _, options in _uv_options(Path.cwd()))
    chosen = os.environ.get("UV_KEYRING_PROVIDER") or next(filter(None, by_uv), "")
    if provider == "auto" and (chosen or _is_on(_pip_option("no-input"))):
        provider = chosen or "disabled"
    if provider in ("auto", "import") and find_spec("keyring"):
        return [sys.executable, "-P", "-m", "keyring"]
    program = shutil.which("keyring") if provider != "disabled" else None
    return [program] if program else []


def conda_settings() -> dict[str, Any]:
    """Return the settings of all .condarc files, with conda's variables on top."""
    return condarc.read(SYSTEM_FOLDER)


def _expanded(path: str) -> str:
    # Path.expanduser raises for a user that does not exist.
    return os.path.expanduser(os.path.expandvars(path))  # noqa: PTH111


def _is_on(value: str | None) -> bool:
    return (value or "").lower() in ("1", "y", "yes", "t", "true", "on")


def _address(value: str, folder: Path) -> str:
    """Turn the path of a folder into a URL, as pip and uv do."""
    if "://" not in value and os.path.isdir(path := folder / _expanded(value)):  # noqa: PTH112
        return path.resolve().as_uri()
    return value


def _pip_files() -> Iterator[Path]:
    """Yield pip's settings files, of which later ones win."""
    chosen, home = os.environ.get("PIP_CONFIG_FILE"), Path.home()
    if chosen == os.devnull:
        return
    folders = [*map(Path, platformdirs.site_config_dir("pip", False, None, True).split(os.pathsep))]
    folders += [SYSTEM_FOLDER] if sys.platform == "linux" else []
    if not (chosen and Path(chosen).exists()):
        user = platformdirs.user_config_path("pip", False, roaming=True)
        is_absent_on_mac = sys.platform == "darwin" and not user.is_dir()
        folders += [home / ("pip" if os.name == "nt" else ".pip")]
        folders += [home / ".config/pip" if is_absent_on_mac else user]
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    folders += [Path(active or sys.prefix)]
    yield from (folder / ("pip.ini" if os.name == "nt" else "pip.conf") for folder in folders)
    yield from [Path(chosen)] if chosen else []


def _pip_option(name: str) -> str | None:
    if value := os.environ.get(f"PIP_{name.upper().replace('-', '_')}"):
        return value
    found = {}
    for path in _pip_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):
            raise condarc.unreadable(path, "has a syntax error") from None
        for section in filter(parser.has_section, ("global", "install")):
            for key, text in parser.items(section):
                if key.removeprefix("--").replace("_", "-") == name:
                    found[section] = text.strip()
    # A command's own section outranks [global], whichever file it is in.
    return found.get("install") or found.get("global")


def _uv_files(project: Path) -> Iterator[Path]:
    """Yield uv's settings files, of which earlier ones win."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        yield Path(chosen)
    elif not _is_on(os.environ.get("UV_NO_CONFIG")):
        for folder in (project, *project.parents):
            yield from (folder / "uv.toml", folder / "pyproject.toml")
        user = os.environ.get("APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME")
        shared = (os.environ.get("XDG_CONFIG_DIRS") or str(SYSTEM_FOLDER / "xdg")).split(os.pathsep)
        for root in (user or Path.home() / ".config", *shared, SYSTEM_FOLDER):
            yield Path(root, "uv/uv.toml")


def _uv_options(project: Path) -> Iterator[tuple[Path, _UvOptions]]:
    for path in filter(os.path.isfile, _uv_files(project)):
        try:
            table: Any = tomllib.loads(path.read_text("utf-8-sig"))
            for key in ("tool", "uv") if path.name == "pyproject.toml" else ():
                table = msgspec.convert(table, dict).get(key, {})
            options = msgspec.convert(table, _UvOptions)
        except msgspec.ValidationError as error:
            raise condarc.unreadable(path, f"has a wrong value: {error}") from None
        except (ValueError, RecursionError):
            raise condarc.unreadable(path, "has a syntax error") from None
        yield from ((path.parent, each) for each in (options, options.pip) if each)


def _uv_indexes(project: Path) -> Iterator[str]:
    for folder, options in _uv_options(project):
        yield from [NO_INDEX] if options.no_index else []
        yield from (_uv_address(i.url, i.name, folder) for i in options.index if i.default)
        yield from [_address(options.index_url, folder)] if options.index_url else []


def _uv_address(url: str, name: str, folder: Path) -> str:
    """Add the login that uv's variables give for an index of that name."""
    stem = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
    login = [quote(os.environ.get(f"{stem}_{part}", ""), "") for part in ("USERNAME", "PASSWORD")]
    if name and any(login) and "@" not in url:
        return url.replace("://", f"://{':'.join(login)}@", 1)
    return _address(url, folder)


def no_index_error(project: str) -> BadInput:
    message = f"{project} needs an index, and no-index is set for pip or uv"
    return BadInput(message, "Name one with index.url in the spec, or unset PIP_NO_INDEX.")
