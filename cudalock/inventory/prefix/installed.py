"""This module reads a venv or conda prefix from its installers' records. Nothing in it is run."""

import csv
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO

import msgspec
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.findings import Code, Finding, warning
from cudalock.host import Host
from cudalock.inventory.records import RecordEntry
from cudalock.linking.elf import LIBRARY_FILE
from cudalock.model import Ecosystem, numbers
from cudalock.prefixes.location import prefix_of

_SITES = ("lib*/python3*/site-packages", "lib/python3*/dist-packages", "local/lib/*/dist-packages")


@dataclass(eq=False)
class Installed:
    ecosystem: Ecosystem
    name: str
    version: str
    # By absolute path.
    files: dict[str, RecordEntry]
    # The folder that its own list of files starts from.
    root: Path
    # The file that lists the others: a wheel's RECORD, or conda's JSON.
    record: Path
    # A wheel's .dist-info.
    info: Path | None = None
    build: str = ""
    depends: tuple[str, ...] = ()
    # conda records the hash of the file that a package came from.
    sha256: str = ""

    @cached_property
    def metadata_file(self) -> bytes | None:
        path = self.info / "METADATA" if self.info else None
        return path.read_bytes() if path and path.is_file() else None

    @cached_property
    def requires(self) -> set[str]:
        """These are the names of the packages that it depends on, extras aside."""
        # Every package is asked, and parsing all their metadata would take too long.
        header = (self.metadata_file or b"").partition(b"\n\n")[0].decode(errors="replace")
        texts = (*self.depends, *re.findall(r"(?mi)^Requires-Dist: *(.*)", header))
        return {canonicalize_name(re.split(r"[^\w.-]", t)[0]) for t in texts if "extra" not in t}

    def namelist(self) -> list[str]:
        return [
            path.removeprefix(f"{self.root}{os.sep}").replace(os.sep, "/") for path in self.files
        ]

    def open(self, name: str) -> IO[bytes]:
        return (self.root / name).open("rb")

    @cached_property
    def libraries(self) -> list[str]:
        return [path for path in self.files if ".so" in path and LIBRARY_FILE.search(path)]


@dataclass
class Installation:
    prefix: Path
    # Such as "3.11"; empty for a conda prefix with no Python.
    python: str
    packages: list[Installed] = field(default_factory=list)
    # Each is hidden by the one beside it, which comes earlier on sys.path.
    hidden: list[tuple[Installed, Installed]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def interpreter(self) -> Path:
        paths = [self.prefix / "bin" / name for name in ("python", "python3")]
        return next(filter(Path.exists, paths), paths[0])


class _CondaPath(msgspec.Struct):
    path: str = msgspec.field(name="_path")
    sha256: str | None = None
    size_in_bytes: int | None = None
    path_type: str = ""
    prefix_placeholder: str | None = None
    # py-rattler moves a file aside if another package has one at this path.
    original_path: str | None = None


class _CondaPaths(msgspec.Struct):
    paths: list[_CondaPath] = []


class _CondaRecord(msgspec.Struct):
    name: str
    version: str
    build: str = ""
    sha256: str | None = None
    depends: tuple[str, ...] = ()
    files: list[str] = []
    paths_data: _CondaPaths | None = None


def read_installation(prefix: Path, variables: Mapping[str, str], host: Host) -> Installation:
    """Read all that the prefix's Python can import, from wherever that is installed."""
    if not (host.platform and host.platform.startswith("linux") and host.glibc):
        message = "link checks are for Linux with glibc, on x86-64 or ARM64, and this is not that"
        raise BadInput(
            message, "`cudalock check` audits environment files anywhere.", Code.UNCHECKED
        )
    prefix = prefix_of(prefix)
    sites = _sites(prefix)
    if not sites and not (prefix / "conda-meta").is_dir():
        problem = "is not a Linux venv or conda prefix" if prefix.exists() else "does not exist"
        raise BadInput(f"{prefix} {problem}", "Name the folder that holds bin/python.")
    versions = (found for site in sites for found in re.findall(r"3\.\d+", site.parent.name))
    installation = Installation(prefix, max(versions, key=numbers, default=""))
    _add_conda_packages(installation)
    _add_wheels(installation, list(_search_path(installation, sites, variables)))
    return installation


def read_own_packages(prefix: Path) -> list[Installed]:
    """Read the packages inside the prefix, for any Python and on any system."""
    installation = Installation(prefix, "")
    _add_conda_packages(installation)
    sites = [*sorted(prefix.glob("lib/python*/site-packages")), *prefix.glob("Lib/site-packages")]
    # conda links lib/python3.1 to lib/python3.11, which sorts later.
    for site in {site.resolve(): site for site in sites}.values():
        _add_wheels(installation, [site])
    return installation.packages


def _add_conda_packages(installation: Installation) -> None:
    prefix = installation.prefix
    for path in sorted(prefix.glob("conda-meta/*-*-*.json")):
        try:
            package = _conda_package(prefix, path)
        except msgspec.DecodeError as error:
            installation.findings.append(_unread(path, error))
            name, version, _ = path.stem.rsplit("-", 2)
            package = Installed("conda", name, version, {}, prefix, path)
        installation.packages.append(package)


def _sites(prefix: Path) -> list[Path]:
    return sorted({site.resolve() for pattern in _SITES for site in prefix.glob(pattern)})


def _search_path(
    installation: Installation, sites: list[Path], variables: Mapping[str, str]
) -> Iterator[Path]:
    """Yield folders in Python's order. Outside a venv, the user's own come before the prefix."""
    config = installation.prefix / "pyvenv.cfg"
    text = config.read_text(errors="replace") if config.is_file() else None
    home = Path(variables.get("PYTHONUSERBASE") or Path(variables.get("HOME", "/"), ".local"))
    user = [home / f"lib/python{installation.python}/site-packages"]
    user = [] if variables.get("PYTHONNOUSERSITE") else user
    yield from (Path(p).resolve() for p in variables.get("PYTHONPATH", "").split(":") if p)
    yield from (*user, *sites) if text is None else sites
    if text and re.search(r"(?mi)^include-system-site-packages *= *true", text):
        yield from user
        for base in re.findall(r"(?m)^home *= *(.+)", text):
            yield from (s for s in _sites(Path(base).parent) if installation.python in str(s))


def _add_wheels(installation: Installation, sites: list[Path]) -> None:
    of_conda = {path: claim for p in installation.packages for path, claim in p.files.items()}
    first: dict[str, Installed] = {}
    for info in (i for site in dict.fromkeys(sites) for i in sorted(site.glob("*-*.dist-info"))):
        name, _, version = info.stem.rpartition("-")
        pin = canonicalize_name(name), version
        wheel = Installed("pypi", *pin, {}, info.parent, info / "RECORD", info)
        earlier = first.setdefault(wheel.name, wheel)
        if earlier.root != wheel.root:
            installation.hidden.append((wheel, earlier))
        elif not _is_condas(info, of_conda):
            try:
                wheel.files = _record(info)
            except (OSError, ValueError, csv.Error) as error:
                installation.findings.append(_unread(info / "RECORD", error))
            installation.packages.append(wheel)


def _is_condas(info: Path, of_conda: dict[str, RecordEntry]) -> bool:
    """Tell whether conda installed it, and pip has not since put the same version over it."""
    if str(info / "METADATA") not in of_conda:
        return False
    record, installer = info / "RECORD", info / "INSTALLER"
    by_pip = installer.is_file() and installer.read_bytes().strip() in (b"pip", b"uv")
    size = of_conda.get(str(record), RecordEntry()).size
    return not (by_pip and size and record.is_file() and record.stat().st_size != size)


def _record(info: Path) -> dict[str, RecordEntry]:
    files, site = {}, str(info.parent)
    with (info / "RECORD").open(encoding="utf-8-sig", newline="") as lines:
        for name, digest, size in filter(None, csv.reader(lines)):
            # Strings, since a framework lists tens of thousands of files.
            path = os.path.normpath(name if name.startswith("/") else f"{site}/{name}")
            kind, _, value = digest.partition("=")
            files[path] = RecordEntry(int(size) if size else None, kind, value)
    return files


def _conda_package(prefix: Path, path: Path) -> Installed:
    record = msgspec.json.decode(path.read_bytes(), type=_CondaRecord)
    entries = dict.fromkeys(record.files, RecordEntry())
    for entry in record.paths_data.paths if record.paths_data else ():
        if entry.original_path:
            entries[entry.original_path] = RecordEntry()
        elif entry.path_type != "softlink" and not entry.prefix_placeholder:
            kind = "sha256" if entry.sha256 else ""
            entries[entry.path] = RecordEntry(entry.size_in_bytes, kind, entry.sha256 or "")
    files = {os.path.normpath(f"{prefix}/{name}"): entry for name, entry in entries.items()}
    package = Installed("conda", record.name, record.version, files, prefix, path)
    package.build, package.depends = record.build, record.depends
    package.sha256 = record.sha256 or ""
    return package


def _unread(path: Path, error: Exception) -> Finding:
    why = error.strerror if isinstance(error, OSError) else error
    return warning(Code.UNCHECKED, "unread-record", path=path, why=why)
