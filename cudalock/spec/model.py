"""This module holds one environment of a spec, checked and in normal form."""

import hashlib
import re
from datetime import datetime
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from cudalock.findings import Finding
from cudalock.indexes.redaction import without_logins
from cudalock.model import Target

DEFAULT_CHANNELS = ("conda-forge",)
# Under [index.packages], this stands for the main index, whichever that is.
MAIN_INDEX = "main"


class _Value(Struct, frozen=True, omit_defaults=True, rename="kebab"):
    pass


class Listed(_Value, frozen=True):
    """This is an entry of `framework`. A name such as cupy-cuda12x sets `major`."""

    name: str
    specifier: str = ""
    extras: tuple[str, ...] = ()
    major: int | None = None
    # The dependency groups that ask for it. They are empty if it is needed without any group.
    groups: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.name + self.specifier


class Accepted(_Value, frozen=True):
    code: str
    reason: str
    package: str = ""

    def covers(self, finding: Finding) -> bool:
        return self.code == finding.code and self.package in ("", finding.package)


class DeclaredMetadata(_Value, frozen=True):
    requires: tuple[str, ...]
    version: str = ""


class Scoped(_Value, frozen=True):
    """These overrides or exclusions hold for one package, in one version or in any."""

    package: str
    dependencies: tuple[str, ...]
    version: str = ""


class Cutoff(_Value, frozen=True):
    """Files from after the moment are left out. With no moment, none is."""

    moment: datetime | None = None
    # It is set where the moment lies this long before the reading of the spec.
    duration: str = ""


class BuildSettings(_Value, frozen=True):
    """This is a [build.NAME] table."""

    requires: tuple[str, ...] = ()
    variables: dict[str, str] = {}


class SpecTest(_Value, frozen=True):
    """This is the [test] table, which only `prove` runs."""

    imports: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        if not (self.imports or self.commands):
            return ""
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:16]


class LocalPackage(_Value, frozen=True):
    """This is a package in a folder or a file, as its own files describe it."""

    # It is relative to the spec's folder, with forward slashes.
    path: str
    # The version is empty, and the requirements None, where only the package's code can tell.
    version: str = ""
    requires: tuple[str, ...] | None = None
    requires_python: str = ""
    # This is the hash of an archive, or of the files whose code gives the requirements.
    sha256: str = ""
    is_editable: bool = False
    is_project: bool = False
    # Only its dependencies are installed.
    is_virtual: bool = False


def path_url(path: str) -> str:
    """Return what stands for a relative path after the @ of a requirement."""
    return quote(path if path.partition("/")[0] in (".", "..") else f"./{path}", safe="/+")


def is_path_url(url: str) -> bool:
    return url.startswith(".")


class Spec(_Value, frozen=True):
    target: Target
    # The key under [environments], or "" for a spec that has none.
    name: str = ""
    framework: tuple[Listed, ...] = ()
    cuda: str | None = None
    source: Literal["pip", "conda"] = "pip"
    packages: tuple[str, ...] = ()
    conda_packages: tuple[str, ...] = ()
    channels: tuple[str, ...] = DEFAULT_CHANNELS
    compiler: bool = False
    same_framework: bool = False
    exclude_newer: datetime | None = None
    # This is the duration that gave `exclude_newer`, if one did.
    cooldown: str = ""
    # These take its place for a package, or else for the index at an address.
    package_cutoffs: dict[str, Cutoff] = {}
    index_cutoffs: dict[str, Cutoff] = {}
    # The address of an index can also be a `path_url`.
    index_url: str | None = None
    # The address of each variant index that is enabled, by its name in the manifests.
    variant_indexes: dict[str, str] = {}
    # These packages come from their variant index and from no other.
    only_variants: tuple[str, ...] = ()
    package_indexes: dict[str, str] = {}
    # Pages or folders that list wheels, beside the indexes.
    find_links: tuple[str, ...] = ()
    # As in uv, the first of these that has a package supplies it, ahead of the main index.
    extra_indexes: tuple[str, ...] = ()
    # As in pip, these have no order among themselves and the main index.
    other_indexes: tuple[str, ...] = ()
    # These addresses, of those above, lead to a flat list of files and not to an index.
    flat_indexes: tuple[str, ...] = ()
    # A requirement on one of these has a relative path as its URL.
    local: dict[str, LocalPackage] = {}
    # The project's extras, whose requirements are among `packages`.
    extras: tuple[str, ...] = ()
    # The requirements of each dependency group. They are resolved with `packages`.
    groups: dict[str, tuple[str, ...]] = {}
    # These limit packages that something else brings in.
    constraints: tuple[str, ...] = ()
    builds: dict[str, BuildSettings] = {}
    overrides: tuple[str, ...] = ()
    # The overrides of these names are uv's, which replace a requirement and not only its range.
    replaced: tuple[str, ...] = ()
    scoped_overrides: tuple[Scoped, ...] = ()
    exclude: tuple[str, ...] = ()
    scoped_exclusions: tuple[Scoped, ...] = ()
    allow_build: tuple[str, ...] = ()
    metadata: dict[str, DeclaredMetadata] = {}
    # uv lets a package have several such entries. These follow the one in `metadata`.
    more_metadata: dict[str, tuple[DeclaredMetadata, ...]] = {}
    # These are set in the environment. `{prefix}` in a value stands for its folder.
    variables: dict[str, str] = {}
    accept: tuple[Accepted, ...] = ()
    base_image: str | None = None
    test: SpecTest = SpecTest()
    # The spec names no glibc, so the target's is only the default.
    is_glibc_assumed: bool = False
    # The absolute path of the spec's folder.
    folder: str = ""
    # These name what the project's files say and the spec does not honour.
    reading_notes: tuple[Finding, ...] = ()

    @property
    def uses_conda(self) -> bool:
        return self.source == "conda" or bool(self.conda_packages)

    @property
    def requirements(self) -> tuple[str, ...]:
        """These are the entries of `packages` and of every group."""
        grouped = (text for group in self.groups.values() for text in group)
        return tuple(dict.fromkeys((*self.packages, *grouped)))

    def url_of(self, address: str) -> str:
        """Return the address of an index, as a file: URL if the spec gives a path."""
        if not is_path_url(address):
            return address
        return Path(self.folder, unquote(address)).resolve().as_uri()

    def stated_metadata(self, name: str, version: Version) -> DeclaredMetadata | None:
        """Return what is stated for this very version, or else for every version."""
        if name not in self.metadata:
            return None
        entries = self.metadata[name], *self.more_metadata.get(name, ())
        exact = [each for each in entries if each.version and Version(each.version) == version]
        general = [each for each in entries if not each.version]
        return next(iter(exact + general), None)

    def acceptance(self, finding: Finding) -> Accepted | None:
        return next((entry for entry in self.accept if entry.covers(finding)), None)

    def inputs(self) -> dict[str, Any]:
        """Return what a lock records to tell later whether the spec has changed."""
        portable = replace(self, folder="", reading_notes=())
        table = msgspec.json.decode(msgspec.json.encode(portable, order="sorted"))
        # A duration is recorded as such, so that the passing of time makes no lock stale.
        if self.cooldown:
            table["exclude-newer"] = table.pop("cooldown")
        for key in ("package-cutoffs", "index-cutoffs"):
            for cutoff in table.get(key, {}).values():
                if "duration" in cutoff:
                    del cutoff["moment"]
        table |= {f"{name}-index": url for name, url in self.variant_indexes.items()}
        elsewhere: tuple[str, ...] = ("name", "target", "is-glibc-assumed", "variant-indexes")
        # These only say how other keys are applied.
        elsewhere += ("only-variants", "replaced")
        # A changed test leaves the pins as they are, and only ends their proof.
        elsewhere += ("test",)
        return {key: _public(table[key]) for key in sorted(table) if key not in elsewhere}


def _public(value: Any) -> Any:
    """Drop logins and conda's tokens. The reader has refused every other literal secret."""
    if isinstance(value, dict):
        return {_public(key): _public(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_public(item) for item in value]
    if isinstance(value, str):
        # Locks of format 1 record a token at the root as absent, even if it is a variable.
        return re.sub(r"(https?://[^/\s]+)/t/[^/\s]+", r"\1", without_logins(value))
    return value
