"""This module reads the packages of a solution whose binaries matter and are not yet known.

The search does not wait for them while it solves: most candidates lose for other reasons, and a
wheel can be a gigabyte. It solves with what is known, reads what it chose, and solves again.
"""

import logging
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from cudalock.errors import NetworkError
from cudalock.findings import phrase
from cudalock.indexes.pypi.pages import File
from cudalock.linking import judge
from cudalock.linking.export_rows import exports_of
from cudalock.linking.extension_rows import extensions_of
from cudalock.linking.facts import OTHER_LIBRARIES, LinkFacts, Needs
from cudalock.linking.sources import is_of_the_stack
from cudalock.manifests import link_names
from cudalock.manifests.extensions import shows_signs
from cudalock.model import megabytes
from cudalock.resolve.binary_facts import artifact_of
from cudalock.resolve.context import Context
from cudalock.resolve.solved import Solved
from cudalock.resolve.solver.model import Candidate

if TYPE_CHECKING:
    from cudalock.indexes.conda.records import Record

logger = logging.getLogger(__name__)

_STREAMS = 4
# Up to this size, a wheel is read for a slighter reason than a sign of CUDA.
_SMALL = 50 << 20
# So little costs about as much to read as to list.
_TINY = 2 << 20
# A wheel for any platform can hold binaries too, but not below this size.
_LARGE_FOR_PYTHON = 5 << 20
_SLOWEST_BYTES_PER_SECOND = 200_000
_UNKNOWN_SIZE = 1 << 30
# A year after NumPy 2 came out, a wheel that is still built for 1 says so in its metadata.
_END_OF_NUMPY_1 = datetime(2025, 6, 16, tzinfo=UTC).timestamp()


class _Download(NamedTuple):
    label: str
    size: int | None
    # It tells whether it has learned something that a solver has to know.
    run: Callable[[], bool]


def read_unknown(solved: Solved) -> bool:
    """Return whether anything was learned that a solver has to know."""
    context = solved.context
    unknown = [each for each in solved.wheels if _is_to_look_at(solved, each)]
    due = list(filter(None, context.repository.map(partial(_look_at, solved), unknown)))
    due += _conda_downloads(solved)
    if any(_run(context, due)):
        return True
    needs = list(_required_needs(solved))
    _list_conda_libraries(solved, needs)
    return any(_run(context, list(_supplier_downloads(solved, needs))))


def _run(context: Context, due: list[_Download]) -> list[bool]:
    """A download takes as long as it takes, so the budget stands still for it."""

    def run(download: _Download) -> bool:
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


def _is_to_look_at(solved: Solved, candidate: Candidate) -> bool:
    context, file = solved.context, candidate.file
    assert file is not None
    if not file.is_wheel or is_of_the_stack(context.catalog, "pypi", candidate.name):
        return False
    facts = context.binaries
    if facts.is_settled(candidate.name, file) and not facts.is_only_listed(file):
        return False
    if file.name.endswith("-any.whl"):
        return (file.size or 0) > _LARGE_FOR_PYTHON and _is_hinted(solved, candidate)
    return not context.spec.target.platform.startswith("osx")


def _is_hinted(solved: Solved, candidate: Candidate) -> bool:
    """Tell whether anything but its files says that a wheel has needs beyond its metadata."""
    assert candidate.file is not None
    context, metadata = solved.context, solved.provider.metadata(candidate)
    # An index that is not PyPI takes wheels that no tool has made self-contained.
    if "-linux_" in candidate.file.name:
        return True
    if shows_signs(candidate.file.name, metadata.topics, *metadata.required_names):
        return True
    # What one release needs, another is likely to.
    if context.binaries.is_extension(candidate.name):
        return True
    has_rows = extensions_of(context.catalog).has_needs(candidate.name)
    return has_rows and context.spec.target.is_linux


def _look_at(solved: Solved, candidate: Candidate) -> _Download | None:
    """Settle a wheel from its list of files, or else return the download that will."""
    context, file, name = solved.context, candidate.file, candidate.name
    assert file is not None
    facts, is_hinted = context.binaries, _is_hinted(solved, candidate)
    if not context.spec.target.is_linux:
        is_unchecked = is_hinted and not file.name.endswith("-any.whl")
        facts.settle(
            name, file, LinkFacts(unread=phrase("not-read-here")) if is_unchecked else None
        )
        return None
    try:
        paths = facts.libraries(file)
    except NetworkError as failure:
        unread = _unread(context, failure)
        facts.settle(name, file, unread if is_hinted else None)
        return None
    is_hinted = is_hinted or shows_signs(*paths)
    if paths and (is_hinted or _is_worth_a_look(solved, candidate, sum(paths.values()))):
        return _download(context, name, str(candidate.version), file)
    facts.settle_by_list(name, file, paths)
    return None


def _is_worth_a_look(solved: Solved, candidate: Candidate, size: int) -> bool:
    """Tell whether to read a wheel that shows no sign of CUDA, and has binaries of that size."""
    file = candidate.file
    assert file is not None
    if not solved.context.reads_binaries:
        return False
    is_listed = any(not each.by for each in solved.solution.requirements[candidate.name])
    if size <= _TINY or (is_listed and size <= _SMALL):
        return True
    numpy = solved.solution.candidates.get("numpy")
    if numpy is None or numpy.version.major < 2 or (file.uploaded or 0) > _END_OF_NUMPY_1:
        return False
    return "numpy" in solved.provider.metadata(candidate).required_names


def _is_small(file: File) -> bool:
    return (file.size or 0) <= _SMALL


def _unread(context: Context, failure: NetworkError) -> LinkFacts:
    """A sick index ends the run. Only a file that is not to be had leaves a package unchecked."""
    if not (context.repository.http.offline or failure.status == 404):
        raise failure
    return LinkFacts(unread=phrase("not-served" if failure.status else "not-cached"))


def _download(context: Context, name: str, version: str, file: "File | Record") -> _Download:
    def read() -> bool:
        found = LinkFacts(unread=phrase("reading-off"))
        if context.reads_binaries:
            try:
                found = context.binaries.read(name, version, file)
            except NetworkError as failure:
                found = _unread(context, failure)
        context.binaries.settle(name, file, found)
        return _concerns_the_solver(context, found)

    context.binaries.note_tried(file)
    return _Download(f"{name} {version}", file.size, read)


def _concerns_the_solver(context: Context, facts: LinkFacts) -> bool:
    if facts.is_of_the_stack:
        return False
    if facts.is_for_the_gpu or facts.unread:
        return True
    needs = list(facts.all_needs())
    return any(each.numpy or any(judge.unmet_by_machine(each, context.machine)) for each in needs)


def _conda_downloads(solved: Solved) -> Iterator[_Download]:
    context = solved.context
    if solved.prefix is None or not context.spec.target.is_linux:
        return
    for record in solved.prefix.listed_cuda_records:
        facts = context.binaries
        if not facts.is_settled(record.name, record) or facts.is_only_listed(record):
            yield _download(context, record.name, record.version, record)


def _required_needs(solved: Solved) -> Iterator[Needs]:
    for _, facts in solved.current_inventory().extensions:
        for part in facts.required_parts:
            yield from part.alternatives


def _list_conda_libraries(solved: Solved, needs: list[Needs]) -> None:
    """Which conda package supplies FFmpeg or MKL shows only in its list of files."""
    if solved.prefix and any(each.other_sonames for each in needs):
        for record, paths in solved.prefix.library_paths().items():
            solved.context.binaries.settle_by_list(record.name, record, paths)


def _supplier_downloads(solved: Solved, needs: list[Needs]) -> Iterator[_Download]:
    """Only an extension's imports make the exports of another wheel worth reading."""
    context = solved.context
    if not context.reads_binaries:
        return
    frameworks = {name for each in needs for name in each.frameworks}
    components = {link_names.component_of(soname) for each in needs for soname in each.imports}
    others = {s for each in needs if OTHER_LIBRARIES in each.imports for s in each.other_sonames}
    for candidate in solved.wheels:
        name, file = candidate.name, candidate.file
        if not (file and file.is_wheel and context.binaries.is_untried(file)):
            continue
        component, facts = context.catalog.wheel_component(name), context.binaries.known(name, file)
        if name in frameworks:
            if _are_exports_unknown(context, candidate, file):
                yield _framework_download(context, candidate, file)
        elif component and component.name in components:
            is_shipped = context.binaries.sources.shipped(artifact_of(name, "", file)) is not None
            if not is_shipped and _is_small_and_compiled(file):
                yield _download(context, name, str(candidate.version), file)
        elif facts and not others.isdisjoint(facts.provides) and _is_small(file):
            yield _download(context, name, str(candidate.version), file)


def _is_small_and_compiled(file: File) -> bool:
    return file.size is not None and _is_small(file) and not file.name.endswith("-any.whl")


def _are_exports_unknown(context: Context, candidate: Candidate, file: File) -> bool:
    """PyPI's build stands in for another of its release, unless that one is cheap to read."""
    known, platform = exports_of(context.catalog), context.spec.target.platform
    if known.find(candidate.name, candidate.version.public, platform) is None:
        return True
    return _is_small_and_compiled(file) and not known.describes(candidate.name, file.sha256)


def _framework_download(context: Context, candidate: Candidate, file: File) -> _Download:
    def read() -> bool:
        try:
            context.binaries.read_framework(candidate.name, candidate.version.public, file)
        except NetworkError as failure:
            _unread(context, failure)
        return True

    context.binaries.note_tried(file)
    return _Download(str(candidate), file.size, read)
