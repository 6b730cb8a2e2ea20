"""Which release of a framework pip takes, where the file gives a range."""

from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.findings import Code
from cudalock.formats.read.listing import Entry
from cudalock.inventory.files import indexes
from cudalock.inventory.files.survey import Survey, admits, may_be
from cudalock.manifests.dependencies import dependencies
from cudalock.manifests.schema import Framework


def parent_range(name: str, version: str) -> str:
    """What a companion's release requires of its framework; empty if it says nothing."""
    releases = dependencies().companions.get(name, {})
    public = version.partition("+")[0]
    found = releases.get(public) or releases.get(f"{public}.0", "")
    return found.partition("+")[0]


def settle(survey: Survey, entry: Entry, framework: Framework) -> Entry:
    """The entry with a version, if only one fits or the survey is guessing."""
    if entry.version or entry.url:
        return entry
    known = _known_versions(survey, entry)
    fitting = [v for v in known if admits(entry, v) and _fits_the_rest(survey, entry, framework, v)]
    newest = max(fitting, key=Version, default="")
    # Only an exact pin between companions rules out releases that are newer than the manifests.
    is_tied = parent_range(entry.name, newest).startswith("==") or any(
        parent_range(other.name, other.version).startswith("==")
        for other in _companions(survey, framework)
    )
    if not (len(fitting) == 1 and is_tied):
        message = f"{entry} is not pinned, so the build that it gets can change"
        fix = "Pin it with ==, or lock the file with `cudalock init --from`."
        # A companion follows its framework, which has its own finding if it is open.
        if not framework.companion_of:
            survey.report(entry, Code.UNCHECKED, "warning", message, fix)
        if not (newest and survey.assume(f"pip takes {entry.name} {newest}")):
            return entry
    return survey.require(replace(entry, version=newest, specifier=f"=={newest}"))


def _known_versions(survey: Survey, entry: Entry) -> list[str]:
    catalog, name = survey.catalog, entry.name
    known = [
        version
        for package, version, platform in catalog.builds
        if (package, platform) == (name, survey.platform)
        if any(dependencies().has_wheel(name, version, p) for p in survey.environment.pythons)
    ]
    only = "".join(indexes.variants_in((indexes.sources_of(survey, entry).index,)))
    if not (only.startswith("cu") and name in catalog.pytorch_index.packages):
        return known
    return [v for v in known if any(r.variant == only for r in indexes.index_rows(survey, name, v))]


def _companions(survey: Survey, framework: Framework) -> list[Entry]:
    rows = (row for row in survey.catalog.frameworks.values() if row.companion_of == framework.name)
    return [entry for row in rows if (entry := survey.entries.get(("pypi", row.pip)))]


def _fits_the_rest(survey: Survey, entry: Entry, framework: Framework, version: str) -> bool:
    """pip backtracks over what releases declare, and over nothing else."""
    if framework.companion_of:
        named = survey.entry_of(framework.companion_of)
        return named is None or may_be(named, parent_range(entry.name, version))
    for other in _companions(survey, framework):
        if version not in SpecifierSet(parent_range(other.name, other.version)):
            return False
    return True
