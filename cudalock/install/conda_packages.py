"""This module links conda packages into a prefix."""

import os
from collections.abc import Sequence

from cudalock.indexes.conda.contents import path_entries
from cudalock.indexes.pypi.interpreter import python_folder
from cudalock.install import journal
from cudalock.install.changes import conda_changes
from cudalock.install.layout import Layout
from cudalock.install.store import Store
from cudalock.inventory.prefix.installed import read_own_packages
from cudalock.lockfile import CondaPackage
from cudalock.prefixes.state import OWN_FOLDER


def files_of(layout: Layout, packages: Sequence[CondaPackage], store: Store) -> list[str]:
    """Return the paths that the packages will have in the prefix, their records included."""
    library = "Lib" if layout.is_windows else f"lib/{python_folder(layout.target.python)}"
    scripts = "Scripts" if layout.is_windows else "bin"
    moved = {"site-packages": f"{library}/site-packages", "python-scripts": scripts}
    paths = []
    for package, archive in zip(packages, store.fetch_all(packages), strict=True):
        paths.append(f"conda-meta/{package.name}-{package.version}-{package.build}.json")
        for entry in path_entries(store.repository.http, archive.resolve().as_uri()):
            top, _, rest = entry.path.partition("/")
            is_for_any_python = package.subdir == "noarch" and top in moved
            paths.append(f"{moved[top]}/{rest}" if is_for_any_python else entry.path)
    return [os.path.normpath(f"{layout.prefix}/{path}") for path in paths]


def link(
    layout: Layout, packages: Sequence[CondaPackage], paths: Sequence[str], store: Store
) -> None:
    """Add the packages, whose files are `paths`, to those that the prefix has."""
    from cudalock.indexes.conda.linking import add_packages

    archives = store.fetch_all(packages)
    store.progress(f"Linking {len(packages)} conda packages")
    files = {a.resolve(): (p.url, p.sha256) for a, p in zip(archives, packages, strict=True)}
    # The files are hard links to the unpacked package. If that stayed in a cache, an edit in this
    # environment would reach the next.
    unpacked = layout.prefix / journal.STAGING / "conda"
    # py-rattler adds this file, which would keep someone's own environment out of their backups.
    tag = layout.prefix / "CACHEDIR.TAG"
    unwanted = [] if tag.exists() else [str(tag)]
    with journal.touching(layout.prefix, [*paths, *unwanted]):
        add_packages(layout.prefix, files, unpacked)
        journal.remove_files(layout.prefix, unwanted)


def missing_tools(layout: Layout, packages: Sequence[CondaPackage]) -> list[CondaPackage]:
    """Return the packages that `sync_tools` would have to link."""
    return conda_changes(read_own_packages(layout.prefix), packages).conda


def sync_tools(layout: Layout, packages: Sequence[CondaPackage], store: Store) -> None:
    """Make a prefix of cudalock's own, such as a toolchain's, hold exactly these packages."""
    prefix = layout.prefix
    (prefix / OWN_FOLDER).mkdir(parents=True, exist_ok=True)
    journal.recover(prefix)
    changes = conda_changes(read_own_packages(prefix), packages)
    paths = files_of(layout, changes.conda, store)
    if outgoing := changes.outgoing_files():
        with journal.touching(prefix, outgoing):
            journal.remove_files(prefix, outgoing)
    if changes.conda:
        link(layout, changes.conda, paths, store)
    journal.clear_staging(prefix)


def remove_tools(layout: Layout, store: Store) -> None:
    """Remove such a prefix, and leave whatever else someone has put in its folder."""
    # A folder of that name may be the user's own.
    if not (layout.prefix / OWN_FOLDER).is_dir():
        return
    sync_tools(layout, (), store)
    names = ("conda-meta/history", "CACHEDIR.TAG", OWN_FOLDER)
    journal.remove_files(layout.prefix.parent, [str(layout.prefix / name) for name in names])
