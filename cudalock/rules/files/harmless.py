"""This module tells which of the shared rules' findings show no risk in someone's files."""

from cudalock.findings import Code, Finding
from cudalock.inventory import Inventory
from cudalock.inventory.files.environments import FileEnvironment

# A channel's selector leaves these unbounded, so its healthy environments have newer ones.
_LEFT_TO_FLOAT = ("cufile", "curand")


def is_harmless(finding: Finding, inventory: Inventory, environment: FileEnvironment) -> bool:
    if finding.component == "glibc":
        # Where no file states the machine's, the one that was judged is only a default.
        return not any(listing.glibc for listing in environment.listings)
    if finding.code == Code.UNCHECKED:
        return bool(finding.found) and finding.found == inventory.system.image
    if finding.code == Code.RELEASE_SKEW and finding.component in _LEFT_TO_FLOAT:
        selectors = (row.selector for row in inventory.catalog.indexes.channel)
        has_selector = any(("conda", name) in inventory.by_name for name in selectors)
        return has_selector and finding.severity == "warning"
    return finding.code == Code.DUPLICATE_LIBRARY and _is_image_of_same_cuda(finding, inventory)


def _is_image_of_same_cuda(finding: Finding, inventory: Inventory) -> bool:
    """Either copy of a library will then do, except of cuDNN, whose version is its own."""
    theirs, ours = inventory.system.release, inventory.release
    if not (theirs and ours and finding.found == theirs.version):
        return False
    brings_cudnn = "cudnn" in inventory.providers or bool(inventory.self_contained)
    has_two = brings_cudnn and "cudnn" in inventory.system.components
    return theirs.series == ours.series and not has_two
