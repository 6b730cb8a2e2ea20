"""This module follows a known package, such as vLLM, to the frameworks and kernels it requires."""

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.findings import Code, error
from cudalock.formats.read import entries
from cudalock.formats.read.listing import Entry
from cudalock.inventory.files.builder import InventoryBuilder, may_be
from cudalock.manifests.dependants import dependants


def add_required_frameworks(builder: InventoryBuilder) -> None:
    if builder.platform != "linux-64" or builder.has_only_constraints:
        return
    known, names = dependants(builder.catalog), [entry.name for entry in builder.of("pypi")]
    # What is added on the way is followed too.
    for name in names:
        entry = builder.entries["pypi", name]
        if name in known and not entry.url and "+" not in entry.version:
            texts = known[name].get(_version(builder, entry, known[name]), ())
            _require(builder, entry, [entries.requirement(text, entry.place) for text in texts])
            names += [each.name for each in builder.of("pypi") if each.name not in names]


def _require(builder: InventoryBuilder, entry: Entry, required: list[Entry]) -> None:
    for wanted in required:
        there = builder.entries.get(("pypi", wanted.name))
        if there and not may_be(there, wanted.specifier):
            # Its other requirements would only repeat this fault, under names not in the file.
            about = {"package": entry, "required": wanted, "found": there}
            builder.report(entry, error(Code.UNSATISFIABLE, "dependant", **about))
            return
    for wanted in required:
        # A list of what is installed is not added to.
        is_there = ("pypi", wanted.name) in builder.entries
        if is_there or (entry.completeness == "open" and not builder.entry_of(wanted.name)):
            builder.require(wanted)


def _version(builder: InventoryBuilder, entry: Entry, releases: dict[str, tuple[str, ...]]) -> str:
    """With a range, pip would step back to a release that suits any framework that is named."""
    fitting = list(SpecifierSet(entry.specifier).filter(releases))
    newest = max(fitting, key=Version, default="")
    if entry.version or not newest:
        return newest
    is_free = not any(
        builder.entry_of(entries.requirement(t, entry.place).name) for t in releases[newest]
    )
    return newest if is_free and builder.assume(f"{entry.name} {newest}", is_release=True) else ""
