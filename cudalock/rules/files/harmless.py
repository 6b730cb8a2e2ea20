"""This module tells which of the shared rules' findings show no risk in someone's files."""

from cudalock.findings import Code, Finding
from cudalock.inventory import Inventory
from cudalock.inventory.files.environments import FileEnvironment
from cudalock.model import numbers

# A channel's selector leaves these unbounded, so its healthy environments have newer ones.
_LEFT_TO_FLOAT = ("cufile", "curand")


def is_harmless(finding: Finding, inventory: Inventory, environment: FileEnvironment) -> bool:
    if finding.component == "glibc":
        # Where no file states the machine's, the one that was judged is only a default.
        return not any(listing.glibc for listing in environment.listings)
    if finding.code == Code.UNCHECKED:
        # No change to the file makes the manifests know more.
        is_about_the_image = bool(finding.found) and finding.found == inventory.system.image
        return is_about_the_image or bool(finding.package or finding.component)
    if finding.code == Code.RELEASE_SKEW and finding.component in _LEFT_TO_FLOAT:
        selectors = (row.selector for row in inventory.catalog.indexes.channel)
        has_selector = any(("conda", name) in inventory.by_name for name in selectors)
        return has_selector and finding.severity == "warning"
    return finding.code == Code.DUPLICATE_LIBRARY and _is_harmless_image(finding, inventory)


def is_idle(finding: Finding, inventory: Inventory) -> bool:
    """Tell whether it is a note on the driver for a compiler, where the files name neither."""
    package = inventory.by_name.get(("pypi", finding.package))
    is_a_compilers_note = (finding.code, finding.severity) == (Code.COMPILER_MISMATCH, "note")
    return is_a_compilers_note and bool(package and package.via) and not inventory.target.driver


def _is_harmless_image(finding: Finding, inventory: Inventory) -> bool:
    """An image's library does harm only if it has the soname of the packages' own, and is older."""
    theirs, ours = inventory.system.release, inventory.release
    if not (theirs and ours and finding.found == theirs.version):
        return False
    if inventory.self_contained and not inventory.providers:
        # Such a wheel finds its own copies before any others.
        return True
    if "cudnn" in inventory.providers and "cudnn" in inventory.system.components:
        # cuDNN's version is its own, and parts of two releases fail either way round.
        return False
    return theirs.major != ours.major or numbers(theirs.series) >= numbers(ours.series)
