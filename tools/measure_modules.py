"""Fill modules.jsonl from the file lists of wheels.

`make proofs` leaves a survey of each wheel that it installs, and other folders of installed wheels
can be added. modules.txt names more projects that research code often imports, whose newest wheels
are listed on the index. RANKS is a text file of the most downloaded projects, one a line and in
order: no other project gets a row.

    python -m tools.measure_modules WORK_FOLDER RANKS [SITE_PACKAGES...]
"""

import csv
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.indexes.pypi.repository import open_repository, user_index
from cudalock.indexes.pypi.versions import releases_on
from cudalock.indexes.remote_zip import remote_zip
from cudalock.manifests import saving, store
from cudalock.manifests.catalog import major_in_name
from cudalock.manifests.modules import MODULES, ProjectModules
from cudalock.model import Target
from cudalock.prove.contents import module_files, outermost, parents

MORE_PROJECTS = Path(__file__).with_name("modules.txt")
FROM_IMPORT = re.compile(rb"(?m)^from (\w[\w.]*) import (\([^)]*\)|.*)")
DEFINITION = re.compile(rb"(?m)^(?:class|def) (\w+)")
FEWEST_IMPORTERS = 2
# Any project may have a module of its own with such a name.
COMMON_WORDS = re.compile(
    r"_.*|tests?|testing|examples?|docs?|scripts?|tools?|utils?|src|lib|bin|benchmarks?|configs?"
    r"|data|models?|train|main|setup|common|core|app|demos?|samples?|third_party|.*__mypyc"
    r"|build(_utils)?|recipes|simulation|studio|\w+_(src|templates)"
)


def survey(site: Path, folder: Path) -> None:
    """Save the modules and imports of each wheel in a folder that has not been seen before."""
    folder.mkdir(parents=True, exist_ok=True)
    for info in site.glob("*.dist-info"):
        saved = folder / f"{info.stem}.json"
        if saved.exists() or not (info / "RECORD").is_file():
            continue
        with (info / "RECORD").open(encoding="utf-8", newline="") as lines:
            files = module_files(row[0] for row in csv.reader(lines) if row)
        imports, defined = defaultdict(set), set()
        for path in (site / name for name in files.values() if name.endswith(".py")):
            source = path.read_bytes() if path.is_file() else b""
            defined.update(DEFINITION.findall(source))
            for module, names in FROM_IMPORT.findall(source):
                imports[module.decode()].update(re.findall(r"\w+", names.decode(errors="replace")))
        record = {
            "modules": outermost(files),
            "imports": {module: sorted(names) for module, names in imports.items()},
            "defined": sorted(name.decode() for name in defined),
        }
        saved.write_text(json.dumps(record))


def survey_on_index(names: Iterable[str], folder: Path) -> None:
    """Save the modules of each project's newest wheel, of which only the list of files is read."""
    folder.mkdir(parents=True, exist_ok=True)
    interpreter = Interpreter(Target("3.11", "linux-64", "2.35"))
    with open_repository() as repository:
        index = repository.http.register(user_index(Path.cwd())).rstrip("/")
        for name in names:
            saved = folder / f"{name.replace('-', '_')}-listed.json"
            if saved.exists() or (page := repository.page(index, name)) is None:
                continue
            releases = releases_on(page, interpreter, None)
            files = (each.file for each in releases if not each.version.is_prerelease)
            wheel = next((file for file in files if file and file.is_wheel), None)
            if wheel is None:
                continue
            with remote_zip(repository.http, wheel.url) as archive:
                modules = outermost(module_files(archive.namelist()))
            saved.write_text(json.dumps({"modules": modules, "imports": {}, "defined": []}))


def rows_of(folder: Path, ranks: list[str]) -> list[ProjectModules]:
    modules, defined, imports = defaultdict(set), defaultdict(set), defaultdict(list)
    for path in sorted(folder.glob("*.json")):
        project, record = (
            canonicalize_name(path.name.partition("-")[0]),
            json.loads(path.read_text()),
        )
        modules[project].update(shortened(project, record["modules"]))
        defined[project].update(record["defined"])
        imports[project] += record["imports"].items()
    # Adding a build for one CUDA major would decide the major of the whole lock.
    ranked = [name for name in ranks if modules.get(name) and not major_in_name(name)]
    owners = {module: project for project in reversed(ranked) for module in modules[project]}
    # A project that is named after a module owns it, however often a vendored copy is downloaded.
    owners |= {m: p for p in ranked for m in modules[p] if canonicalize_name(m) == p}

    importers: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for project, statements in imports.items():
        for module, names in statements:
            owner = next((owners[m] for m in (module, *parents(module)) if m in owners), project)
            for name in defined[owner].intersection(names) if owner != project else ():
                importers[name][owner].add(project)
    classes = defaultdict(list)
    for name, by_owner in sorted(importers.items()):
        owner = max(by_owner, key=lambda each: len(by_owner[each]))
        count, total = len(by_owner[owner]), sum(map(len, by_owner.values()))
        if count >= FEWEST_IMPORTERS and count >= 0.75 * total and not re.fullmatch("[a-z]+", name):
            classes[owner].append(name)
    rows = []
    for project in ranked:
        if own := sorted(module for module in modules[project] if owners[module] == project):
            rows.append(ProjectModules(project, tuple(own), tuple(classes[project])))
    return rows


def shortened(project: str, modules: list[str]) -> set[str]:
    """A folder with no __init__.py that is named after its project is no shared namespace."""
    # setuptools supplies distutils through an import hook.
    kept = {"distutils"} if "_distutils_hack" in modules else set()
    for module in modules:
        top_level = module.partition(".")[0]
        if canonicalize_name(top_level) == project:
            kept.add(top_level)
        elif not COMMON_WORDS.fullmatch(top_level) and top_level not in sys.stdlib_module_names:
            kept.add(module)
    # A wheel that spills many loose modules has no claim to their names.
    if len(kept) > 12:
        return {module for module in kept if canonicalize_name(module) == project}
    return kept


def joined_to_shipped(rows: Iterable[ProjectModules]) -> Iterator[ProjectModules]:
    """A survey of fewer wheels must neither drop a name nor give it to another project."""
    shipped = {row.project: row for row in store.RowStore([store.SHIPPED]).rows(MODULES)}
    modules = {name for row in shipped.values() for name in row.modules}
    classes = {name for row in shipped.values() for name in row.classes}
    for row in rows:
        old = shipped.get(row.project, ProjectModules(row.project, ()))
        own_modules = sorted({*old.modules, *(set(row.modules) - modules)})
        own_classes = sorted({*old.classes, *(set(row.classes) - classes)})
        if own_modules:
            yield ProjectModules(row.project, tuple(own_modules), tuple(own_classes))


def main() -> None:
    work, ranks, *sites = map(Path, sys.argv[1:])
    for site in sites:
        survey(site, work / "surveys")
    survey_on_index(MORE_PROJECTS.read_text("utf-8").split(), work / "surveys")
    names = list(map(canonicalize_name, ranks.read_text("utf-8").split()))
    rows = tuple(rows_of(work / "surveys", names))
    saving.add_rows(store.SHIPPED, MODULES, joined_to_shipped(rows), replacing=True)
    print(f"{len(rows)} projects, {sum(len(row.modules) for row in rows)} modules")


if __name__ == "__main__":
    main()
