"""This module describes one file, from an index or a channel, as a lock does."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cudalock.indexes.locating import public_url
from cudalock.lockfile import CondaPackage, PypiPackage
from cudalock.manifests.schema import Build
from cudalock.model import numbers
from cudalock.resolve.context import Context
from cudalock.resolve.pip.finder import PackageFinder
from cudalock.resolve.solver.model import Candidate

if TYPE_CHECKING:
    from cudalock.indexes.conda.records import Record

INSTALLER = "micromamba"


def file_entry(
    context: Context, finder: PackageFinder, candidate: Candidate, needed_by: tuple[str, ...]
) -> PypiPackage:
    """Record a file with its hash, and with no address that the user's own settings gave."""
    assert candidate.file is not None
    name, file, spec = candidate.name, candidate.file, context.spec
    package = PypiPackage(
        name, str(candidate.version), file.name, file.url, needed_by, size=file.size
    )
    if candidate.url:
        package = replace(package, by_url=True)
    elif finder.is_in_project(name, file):
        path = context.repository.http.local_path(file.url)
        relative = os.path.relpath(str(path), Path(spec.folder).resolve())
        package = replace(package, url="", path=Path(relative).as_posix())
    elif (source := finder.source_of(name, file)).setting:
        package = replace(package, url="", by_url=True, follows_settings=True)
    elif finder.is_off_default_index(name, file):
        package = replace(package, by_url=True)
    elif not spec.index_url:
        package = replace(package, url=public_url(source.url, file), follows_settings=True)
    # A file from another source than the earlier lock's need not be the same one.
    is_same_source = not (package.follows_settings and package.by_url)
    sha256 = context.repository.with_hash(file, package.key if is_same_source else "").sha256
    return replace(package, sha256=sha256)


def conda_entry(
    record: "Record",
    needed_by: Iterable[str],
    provides: dict[str, str],
    *,
    in_stack: bool,
    build: Build | None = None,
) -> CondaPackage:
    return CondaPackage(
        record.name,
        record.version,
        record.build,
        record.channel,
        record.subdir,
        record.locked_url,
        tuple(sorted(needed_by)),
        record.sha256,
        record.md5,
        record.size,
        record.depends,
        provides,
        in_stack,
        cubins=build.cubins if build else (),
        ptx=build.ptx if build else (),
    )


def installer(context: Context) -> CondaPackage | None:
    """Find a self-contained micromamba, which a Dockerfile can unpack with tar alone."""
    if not context.spec.target.is_linux:
        return None
    kept = context.preferences.conda.get(INSTALLER)
    usable = [
        record
        for record in context.channels.records(INSTALLER)
        if record.url.endswith(".tar.bz2") and record.sha256 and numbers(record.version) >= (2,)
        if record.version.replace(".", "").isdigit()
        if all(dependency.name.startswith("__") for dependency in record.dependencies)
    ]
    usable.sort(key=lambda r: ((r.version, r.build) == kept, numbers(r.version), r.build, r.url))
    return conda_entry(usable[-1], (), {}, in_stack=False) if usable else None
