"""This module reads the index, TLS and keyring settings that the user gave pip, uv and conda."""

import configparser
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
import platformdirs
import tomli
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
    explicit: bool = False
    format: str = "simple"


class _UvOptions(Struct, rename="kebab"):
    index: list[_UvIndex] = []
    index_url: str = ""
    extra_index_url: list[str] = []
    find_links: list[str] = []
    no_index: bool = False
    keyring_provider: str = ""
    pip: "_UvOptions | None" = None


class ExtraSource(NamedTuple):
    address: str
    is_flat: bool
    # This is the variable or the file that gives it.
    setting: str
    comes_first: bool = False


def index_url(project: Path) -> str | None:
    """Return the user's main index. Variables outrank files, as they do in both tools."""
    if _is_on(_pip_option("no-index")):
        return NO_INDEX
    for variable in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        if value := os.environ.get(variable, "").strip():
            return _variable_address(value)
    if configured := _pip_option("index-url"):
        return _address(configured, Path())
    return next(_uv_indexes(project), None)


def extra_sources(project: Path) -> Iterator[ExtraSource]:
    """Yield what pip and uv would search beside the main index."""
    has_indexes = index_url(project) != NO_INDEX
    for each in (*_pip_extra_sources(), *_uv_extra_sources(project)):
        if each.is_flat or has_indexes:
            yield each


def _pip_extra_sources() -> Iterator[ExtraSource]:
    for option, is_flat in (("extra-index-url", False), ("find-links", True)):
        setting = f"pip's {option}"
        if os.environ.get(_pip_variable(option)):
            setting = _pip_variable(option)
        for value in (_pip_option(option) or "").split():
            yield ExtraSource(_location(value, Path()), is_flat, setting)


def _uv_extra_sources(project: Path) -> Iterator[ExtraSource]:
    for variable in ("UV_INDEX", "UV_EXTRA_INDEX_URL"):
        for value in os.environ.get(variable, "").split():
            yield ExtraSource(_variable_address(value), False, variable, comes_first=True)
    for value in os.environ.get("UV_FIND_LINKS", "").split(","):
        if value.strip():
            yield ExtraSource(_location(value.strip(), Path()), True, "UV_FIND_LINKS")
    for path, options in _uv_options(project):
        for index in options.index:
            if not (index.default or index.explicit):
                address = _uv_address(index.url, index.name, path.parent)
                yield ExtraSource(address, index.format == "flat", path.name, comes_first=True)
        for value in options.extra_index_url:
            yield ExtraSource(_location(value, path.parent), False, path.name, comes_first=True)
        for value in options.find_links:
            yield ExtraSource(_location(value, path.parent), True, path.name)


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


def configured_channel(name: str, config: Mapping[str, Any]) -> str | None:
    """Return the address that conda's settings give a channel's name, if they give it one."""
    if mirrors := (config.get("mirrored_channels") or {}).get(name):
        return str(mirrors[0]).rstrip("/")
    custom = config.get("custom_channels") or {}
    base = custom.get(name) or custom.get(name.partition("/")[0]) or config.get("channel_alias")
    return f"{base.rstrip('/')}/{name}" if base else None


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


def _location(value: str, folder: Path) -> str:
    """Do the same for any path, so that a folder that is not there is named as such."""
    if "://" in value or value.startswith("$"):
        return value
    return (folder / _expanded(value.removeprefix("file:"))).resolve().as_uri()


def _variable_address(value: str) -> str:
    # uv allows `name=URL`.
    if named := re.fullmatch(r"([\w.-]+)=(.+)", value):
        return _uv_address(named[2], named[1], Path())
    return _address(value, Path())


def _pip_variable(option: str) -> str:
    return f"PIP_{option.upper().replace('-', '_')}"


def _pip_files() -> Iterator[Path]:
    """Yield pip's settings files, of which later ones win."""
    chosen, home = os.environ.get("PIP_CONFIG_FILE"), Path.home()
    if chosen == os.devnull:
        return
    folders = [*map(Path, platformdirs.site_config_dir("pip", False, None, True).split(os.pathsep))]
    if sys.platform == "linux":
        folders.append(SYSTEM_FOLDER)
    if not (chosen and Path(chosen).exists()):
        user = platformdirs.user_config_path("pip", False, roaming=True)
        is_absent_on_mac = sys.platform == "darwin" and not user.is_dir()
        folders += [home / ("pip" if os.name == "nt" else ".pip")]
        folders += [home / ".config/pip" if is_absent_on_mac else user]
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    folders += [Path(active or sys.prefix)]
    yield from (folder / ("pip.ini" if os.name == "nt" else "pip.conf") for folder in folders)
    if chosen:
        yield Path(chosen)


def _pip_option(name: str) -> str | None:
    if value := os.environ.get(_pip_variable(name)):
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


def _uv_options(project: Path) -> Iterator[tuple[Path, _UvOptions]]:
    """Yield uv's settings with their files, of which earlier ones win."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        paths = [Path(chosen)]
    elif _is_on(os.environ.get("UV_NO_CONFIG")):
        return
    else:
        yield from _uv_options_of_project(project)
        user = os.environ.get("APPDATA" if os.name == "nt" else "XDG_CONFIG_HOME")
        shared = (os.environ.get("XDG_CONFIG_DIRS") or str(SYSTEM_FOLDER / "xdg")).split(os.pathsep)
        roots = (user or Path.home() / ".config", *shared, SYSTEM_FOLDER)
        paths = [Path(root, "uv/uv.toml") for root in roots]
    for path in filter(os.path.isfile, paths):
        yield from _with_pip_table(path, _toml(path))


def _uv_options_of_project(project: Path) -> Iterator[tuple[Path, _UvOptions]]:
    is_spec = False
    for folder in (project, *project.parents):
        tools: Any = {}
        if os.path.isfile(folder / "pyproject.toml"):  # noqa: PTH113
            # As uv does, pass over the broken file of an unrelated project.
            with suppress(BadInput):
                tools = _toml(folder / "pyproject.toml").get("tool")
        if not isinstance(tools, dict):
            tools = {}
        is_spec |= folder == project and "cudalock" in tools
        if os.path.isfile(folder / "uv.toml"):  # noqa: PTH113
            path, table = folder / "uv.toml", _toml(folder / "uv.toml")
        elif "uv" in tools:
            path, table = folder / "pyproject.toml", tools["uv"]
        else:
            continue
        # The `pip` table is for `uv pip` alone, and has no part in a project's lock.
        if is_spec:
            yield path, _converted(path, table)
        else:
            yield from _with_pip_table(path, table)


def _with_pip_table(path: Path, table: Any) -> Iterator[tuple[Path, _UvOptions]]:
    options = _converted(path, table)
    yield path, options
    if options.pip:
        yield path, options.pip


def _converted(path: Path, table: Any) -> _UvOptions:
    try:
        return msgspec.convert(table, _UvOptions)
    except msgspec.ValidationError as error:
        raise condarc.unreadable(path, f"has a wrong value: {error}") from None


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomli.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError):
        raise condarc.unreadable(path, "has a syntax error") from None


def _uv_indexes(project: Path) -> Iterator[str]:
    for path, options in _uv_options(project):
        folder = path.parent
        if options.no_index:
            yield NO_INDEX
        yield from (_uv_address(i.url, i.name, folder) for i in options.index if i.default)
        if options.index_url:
            yield _address(options.index_url, folder)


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
