"""This module reads the packages of a solution that may be extensions and are not yet known.

The search does not wait for them while it solves: most candidates lose for other reasons, and a
wheel can be a gigabyte. It solves with what is known, reads what it chose, and solves again.
"""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from cudalock.classify.extensions import is_left_alone, linkable, shows_signs
from cudalock.errors import NetworkError
from cudalock.findings import phrase
from cudalock.indexes.pypi.pages import File
from cudalock.manifests.exports import exports_of
from cudalock.manifests.extensions import Extension
from cudalock.model import megabytes
from cudalock.resolve.context import Context
from cudalock.resolve.solved import Solved
from cudalock.resolve.solver.model import Candidate

if TYPE_CHECKING:
    from cudalock.indexes.conda.records import Record

logger = logging.getLogger(__name__)

_STREAMS = 4
# A compiled wheel that the spec itself lists is read up to this size, even if it shows no sign.
_SMALL = 50 << 20
# A wheel for any platform can hold binaries too, but not below this size.
_LARGE_FOR_PYTHON = 5 << 20
_SLOWEST_BYTES_PER_SECOND = 200_000
_UNKNOWN_SIZE = 1 << 30


class _Download(NamedTuple):
    label: str
    size: int | None
    run: Callable[[], object]


def read_unknown(solved: Solved) -> bool:
    """Return whether anything was learned that a solver has to know."""
    context, facts = solved.context, solved.context.binaries
    wheels = [
        each
        for each in solved.wheels
        if each.file and each.file.is_wheel and not is_left_alone(context.catalog, each.name)
        if not facts.is_settled(each.name, each.file)
    ]
    compiled = [each for each in wheels if _may_have_binaries(solved, each)]
    due = list(filter(None, context.repository.map(partial(_look_at, solved), compiled)))
    due += _conda_downloads(solved)
    return any(_run(context, due)) or any(_run(context, list(_framework_downloads(solved))))


def _run(context: Context, due: list[_Download]) -> list[object]:
    """A download takes as long as it takes, so the budget stands still for it."""

    def run(download: _Download) -> object:
        size = f" ({megabytes(download.size)})" if download.size else ""
        logger.debug("reading the binaries of %s%s", download.label, size)
        context.progress(f"Reading the binaries of {download.label}{size}")
        return download.run()

    deadline, started = context.repository.http.deadline, time.monotonic()
    allowed = sum(each.size or _UNKNOWN_SIZE for each in due) / _SLOWEST_BYTES_PER_SECOND
    deadline.extend(allowed)
    try:
        return context.repository.map(run, due, workers=_STREAMS)
    finally:
        spent = min(time.monotonic() - started, allowed)
        deadline.extend(spent - allowed)
        context.budget.excused.append(spent)


def _is_hinted(solved: Solved, candidate: Candidate) -> bool:
    assert candidate.file is not None
    metadata = solved.provider.metadata(candidate)
    texts = candidate.file.name, metadata.topics, *metadata.required_names
    # An index that is not PyPI takes wheels that no tool has made self-contained.
    is_unaudited = "-linux_" in candidate.file.name
    return (
        is_unaudited
        or shows_signs(*texts)
        or solved.context.binaries.is_in_manifests(candidate.name)
    )


def _may_have_binaries(solved: Solved, candidate: Candidate) -> bool:
    assert candidate.file is not None
    if candidate.file.name.endswith("-any.whl"):
        return (candidate.file.size or 0) > _LARGE_FOR_PYTHON and _is_hinted(solved, candidate)
    return not solved.context.spec.target.platform.startswith("osx")


def _look_at(solved: Solved, candidate: Candidate) -> _Download | None:
    """Settle a wheel from its list of files, or else return the download that will."""
    context, file, name = solved.context, candidate.file, candidate.name
    assert file is not None
    facts, is_hinted = context.binaries, _is_hinted(solved, candidate)
    if not context.spec.target.is_linux:
        is_compiled = not file.name.endswith("-any.whl")
        facts.settle(
            file, Extension(unread=phrase("not-read-here")) if is_hinted and is_compiled else None
        )
        return None
    try:
        paths = facts.libraries(file)
    except NetworkError as failure:
        unread = _unread(context, failure)
        facts.settle(file, unread if is_hinted else None)
        return None
    is_hinted = is_hinted or shows_signs(*paths)
    is_listed = any(not each.by for each in solved.solution.requirements[name])
    is_small = is_listed and context.reads_binaries and (file.size or 0) <= _SMALL
    if not (paths and (is_hinted or is_small)):
        facts.settle(file, Extension(provides=linkable(paths)) if linkable(paths) else None)
        return None
    requires = solved.provider.metadata(candidate).required_names
    read = partial(_read, context, name, str(candidate.version), requires, file)
    return _Download(str(candidate), file.size, read)


def _unread(context: Context, failure: NetworkError) -> Extension:
    """A sick index ends the run. Only a file that is not to be had leaves a package unchecked."""
    if not (context.repository.http.offline or failure.status == 404):
        raise failure
    return Extension(unread=phrase("not-served" if failure.status else "not-cached"))


def _read(
    context: Context, name: str, version: str, requires: list[str], file: "File | Record"
) -> bool:
    found = Extension(unread=phrase("reading-off"))
    try:
        found = (
            context.binaries.read(name, version, requires, file)
            if context.reads_binaries
            else found
        )
    except NetworkError as failure:
        found = _unread(context, failure)
    context.binaries.settle(file, found)
    return bool(found.parts or found.imports)


def _conda_downloads(solved: Solved) -> Iterator[_Download]:
    context, prefix = solved.context, solved.prefix
    for record in prefix.listed_cuda_records if prefix and context.spec.target.is_linux else ():
        if not context.binaries.is_settled(record.name, record):
            requires = [each.name for each in record.dependencies]
            read = partial(_read, context, record.name, record.version, requires, record)
            yield _Download(f"{record.name} {record.version}", record.size, read)


def _framework_downloads(solved: Solved) -> Iterator[_Download]:
    """Only an extension's symbols make a framework that the manifests lack worth reading."""
    context, facts = solved.context, solved.context.binaries
    known = (facts.known(each.name, each.file) for each in solved.wheels if each.file)
    parts = (part for each in known if each for part in each.parts if not part.is_optional)
    wanted = {name for part in parts for needs in part.alternatives for name in needs.frameworks}

    def read(name: str, version: str, file: File) -> bool:
        try:
            facts.read_framework(name, version, file)
        except NetworkError as failure:
            _unread(context, failure)
        return True

    for each in (each for each in solved.wheels if each.name in wanted and context.reads_binaries):
        pin = each.name, each.version.public
        is_known = exports_of(context.catalog).find(*pin, context.spec.target.platform)
        if each.file and each.file.is_wheel and not is_known and pin not in facts.frameworks_tried:
            facts.frameworks_tried.add(pin)
            yield _Download(str(each), each.file.size, partial(read, *pin, each.file))
