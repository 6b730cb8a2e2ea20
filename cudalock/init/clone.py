"""This module finds what a repository says that it needs, in its files and in its imports."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from cudalock.classify.project_imports import ProjectImport, Reach, project_imports
from cudalock.errors import BadInput
from cudalock.findings import Code, Finding, Place, note, warning
from cudalock.formats.read.listing import Entry, Listing
from cudalock.init import history
from cudalock.inventory.files.reading import read_all
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Framework

# The surest come first. A file in a folder below counts only if the top has none.
_AT_THE_TOP = (
    *("requirements.txt", "requirement.txt", "pixi.toml", "environment.y*ml", "*env*.y*ml"),
    *("pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "requirements*.in"),
    *("requirements/*.txt", "conda*.y*ml"),
)
_BELOW = ("*/*requirements*.txt", "*/environment*.y*ml")
# These files are for working on the project, or for another vendor's hardware.
_ASIDE = re.compile(
    r"(?i)(?:^|[\W_])(?:dev\w*|test\w*|docs?|lint\w*|ci|build|examples?|demos?|third\w*"
    r"|readthedocs|cpu|rocm|amd|npu|xpu|mac\w*)(?:[\W_]|$)|^\."
)
_MAIN = re.compile(r"(?i)base|main|common|runtime|core|cuda|gpu")


def needs_of(catalog: Catalog, folder: Path, findings: list[Finding]) -> list[Listing]:
    """Return the repository's requirements, with the frameworks that only its imports show.

    The list is empty if there are none. What was chosen or could not be read goes to `findings`.
    """
    listings = _first_that_lists_any(catalog, folder, findings)
    listings = listings or [Listing((folder / history.THE_CODE).as_posix())]
    listed = [entry for listing in listings for entry in listing.entries]
    if listings[0].is_lock:
        return listings
    imported = imported_frameworks(catalog, folder, listed, findings)
    if not (listed or imported) and history.date_if_old(Path(listings[0].file)):
        imported = [Entry("pypi", catalog.default_framework.name, Place(listings[0].file))]
    for listing in listings:
        listing.entries = [*imported, *listing.entries]
    return listings if listed or imported else []


def _first_that_lists_any(catalog: Catalog, folder: Path, findings: list[Finding]) -> list[Listing]:
    files = _requirement_files(folder)
    for position, file in enumerate(files):
        place = Place(file.as_posix())
        try:
            listings = read_all(catalog, [file])[0]
        except BadInput as problem:
            unread = warning(Code.NOT_CARRIED, "unread", finding=problem.findings[0])
            findings.append(place.mark(unread))
            continue
        if any(listing.entries for listing in listings):
            others = [each.as_posix() for each in files[position + 1 :] if each.suffix != ".toml"]
            findings.append(place.mark(note(Code.UNCHECKED, "found", others=others)))
            return listings
    return []


def _requirement_files(folder: Path) -> list[Path]:
    """List the files that may say what the project needs, the likeliest first."""

    def rank(path: Path) -> tuple[bool, bool, Path]:
        is_the_projects = path.parent.name.lower() in folder.resolve().name.lower()
        return not is_the_projects, not _MAIN.search(path.name), path

    def matching(patterns: Iterable[str]) -> Iterator[Path]:
        for pattern in patterns:
            paths = sorted(folder.glob(pattern), key=rank)
            for path in paths:
                if path.is_file() and not _ASIDE.search(path.relative_to(folder).as_posix()):
                    yield path

    return list(dict.fromkeys((*matching(_AT_THE_TOP), *matching(_BELOW))))


def imported_frameworks(
    catalog: Catalog, folder: Path, listed: Iterable[Entry], findings: list[Finding]
) -> list[Entry]:
    """Return an entry for each framework that the source needs and the files do not list.

    One script that converts another framework's weights does not make that one needed.
    """
    present = [catalog.framework_by_any_name(each.ecosystem, each.name) for each in listed]
    by_module = {row.module: row for row in catalog.frameworks.values()}
    uses: dict[str, list[ProjectImport]] = {}
    for each in project_imports(folder):
        if each.top_level in by_module and each.reach >= Reach.WITH_ITS_FILE:
            uses.setdefault(each.top_level, []).append(each)
    counts = Counter({module: len(found) for module, found in uses.items()})
    imported = [by_module[module] for module, _ in counts.most_common()]
    main = [row for row in imported if _stands_alone(row)][:1]
    entries = []
    for row in imported:
        surest = max(uses[row.module], key=lambda each: each.reach)
        is_needed = row in main or surest.reach == Reach.FROM_THE_TOP
        if main and row.companion_of == main[0].name:
            # A file that lists the framework and not its companion may mean to.
            is_needed |= main[0] not in present or row.name in _readme(folder)
        if is_needed and row not in present:
            place = Place((folder / surest.file).as_posix(), surest.line)
            entries.append(Entry("pypi", row.name, place))
            findings.append(place.mark(note(Code.UNCHECKED, "imported", package=row.name)))
    return entries


def _readme(folder: Path) -> str:
    paths = (path for path in folder.glob("[Rr][Ee][Aa][Dd][Mm][Ee]*") if path.is_file())
    return " ".join(path.read_text("utf-8", errors="replace") for path in paths)


def _stands_alone(framework: Framework) -> bool:
    return not (framework.companion_of or framework.any_cuda)
