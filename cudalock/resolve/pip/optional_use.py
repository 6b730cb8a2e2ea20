"""This module tells when a dependency need not load, since all that import it go on without it.

Reading a package's source takes a download, so this is asked only of a dependency in a conflict.
"""

from collections.abc import Iterable

from cudalock.classify import optional_imports
from cudalock.implied import Concession, Strength
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.remote_zip import MEMBER_LIMIT, remote_zip
from cudalock.resolve.context import Context
from cudalock.resolve.solver.model import Candidate


def loading_of(name: str) -> Concession:
    """Return the concession that lets a dependency be locked although it will not load."""
    return Concession(Strength.ASSUMED, "loading", name)


def is_optional(context: Context, name: str, file: File, askers: Iterable[Candidate]) -> bool:
    """Tell whether each of the packages that require the wheel can do without it."""
    askers = list(askers)
    if not askers or name in context.named or not context.reads_binaries:
        return False
    facts = context.binaries.known(name, file)
    provided = set(facts.provides if facts else ())
    for asker in askers:
        if not (asker.file and asker.file.is_wheel):
            return False
        own = context.binaries.known(asker.name, asker.file)
        if own and any(provided.intersection(needs.sonames) for needs in own.all_needs()):
            return False
    return all(_goes_without(context, each.file, file) for each in askers if each.file)


def _goes_without(context: Context, asker: File, dependency: File) -> bool:
    repository = context.repository

    def read() -> bool:
        with remote_zip(repository.http, dependency.url) as archive:
            code = (path for path in archive.namelist() if path.endswith((".py", ".so")))
            modules = {path.partition("/")[0].partition(".")[0] for path in code}
        with remote_zip(repository.http, asker.url) as archive:
            entries = (e for e in archive.infolist() if e.filename.endswith(".py"))
            sources = (archive.read(e) for e in entries if e.file_size <= MEMBER_LIMIT)
            return bool(modules) and optional_imports.is_optional(modules, sources)

    def remembered() -> bool:
        if not (asker.sha256 and dependency.sha256):
            return read()
        key = f"{asker.sha256} {dependency.sha256}"
        return repository.cache.remember("optional-use", key, bool, read)

    return repository.once((_goes_without, asker.url, dependency.url), remembered)
