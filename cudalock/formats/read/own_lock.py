"""This module reads cudalock.lock, and what it knows about the files that were rendered from it."""

from dataclasses import replace
from pathlib import Path

from cudalock import lockfile
from cudalock.errors import BadInput
from cudalock.formats.read import entries
from cudalock.formats.read.documents import Document, load
from cudalock.formats.read.listing import Image, Listing, Sources
from cudalock.formats.write import expected_digests
from cudalock.lockfile import Environment


def read(document: Document) -> list[Listing]:
    lock = lockfile.read_lock(document.path)
    return [_listing(document, lock.environments, e) for e in lock.environments]


def _listing(
    document: Document, environments: tuple[Environment, ...], environment: Environment
) -> Listing:
    position = environments.index(environment)
    start = document.table_places("environments", len(environments))[position].line
    start = max(
        n for n in range(1, start + 1) if n == 1 or "[[environments]]" in document.lines[n - 1]
    )
    found = []
    for package in environment.packages:
        place = document.find(rf'name = "{package.name}"', start)
        if isinstance(package, lockfile.CondaPackage):
            entry = entries.conda_package(
                package.name, package.version, package.build, package.channel, place
            )
        else:
            entry = entries.pinned(package.name, package.version, place)
            entry = replace(entry, sources=Sources(index=package.url))
        found.append(entry)
    target = environment.target
    return Listing(
        document.name,
        found,
        variant=f"environment {environment.name}" if environment.name else "",
        platform=target.platform,
        python=target.python,
        driver=target.driver or "",
        gpus=target.gpus,
        glibc=target.glibc,
        image=Image(environment.base_image, document.find("^base-image", start))
        if environment.base_image
        else None,
        lock=environment,
        inputs=environment.inputs,
    )


def rendered_from(document: Document) -> Listing | None:
    """A rendered file tells neither its machine nor what its fellows install; its lock does.

    The lock's packages are left out once the file has been edited.
    """
    if not document.text.startswith(f"# {lockfile.MARK}"):
        return None
    for folder, name in ((Path(), ""), (Path(".."), document.path.resolve().parent.name)):
        path = document.path.parent / folder / lockfile.LOCK_NAME
        try:
            lock = lockfile.read_lock(path)
        except BadInput:
            continue
        for environment in lock.environments:
            if environment.name == name:
                listing = _listing(load(path), lock.environments, environment)
                known = expected_digests(lock).get(Path(name, document.path.name).as_posix())
                is_unedited = known == lockfile.digest(document.text.encode())
                if is_unedited:
                    return listing
                # The lock's glibc may be only what its own packages need.
                return replace(listing, entries=[], lock=None, glibc="")
    return None
