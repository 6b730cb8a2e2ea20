"""This rule finds packages that put different content at one path."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from cudalock.findings import Code, Finding, Severity, worded
from cudalock.inventory import Package
from cudalock.inventory.records import RecordEntry
from cudalock.linking.elf import LIBRARY_FILE


@dataclass(frozen=True)
class Collision:
    packages: tuple[Package, Package]
    # The libraries come first.
    paths: list[str]
    severity: Severity

    def finding(self, on_disk: object = "", fix: str = "") -> Finding:
        names = dict.fromkeys(path.rpartition("/")[2] for path in self.paths)
        about = {"package": self.packages[0], "required_by": self.packages, "found": on_disk}
        about |= {"names": names, "folder": self.paths[0].rpartition("/")[0], "fix": fix}
        return worded(self.severity, Code.FILE_COLLISION, "different-files", **about)


def collisions(
    records: Mapping[Package, Mapping[str, RecordEntry]], stack: Collection[Package]
) -> Iterator[Collision]:
    """Compare only files of code. `stack` holds the packages that provide or use CUDA."""
    owners: dict[str, list[Package]] = defaultdict(list)
    shared = defaultdict(list)
    for package, files in records.items():
        for path, entry in files.items():
            if path.endswith(".py") or (".so" in path and LIBRARY_FILE.search(path)):
                for other in owners[path]:
                    if entry.contradicts(records[other][path]):
                        shared[other, package].append(path)
                owners[path].append(package)
    for pair, paths in shared.items():
        paths.sort(key=lambda path: (path.endswith(".py"), path))
        in_stack = any(package in stack for package in pair)
        # Packages often share a namespace's __init__.py or a stray tests folder, harmlessly.
        severity: Severity = "note"
        if not paths[0].endswith(".py"):
            severity = "error" if in_stack else "warning"
        elif in_stack and not all(path.endswith("/__init__.py") for path in paths):
            severity = "warning"
        yield Collision(pair, paths, severity)
