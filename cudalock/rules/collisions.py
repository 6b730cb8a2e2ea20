"""Packages that put different content at one path."""

import base64
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from cudalock.binaries.elf import LIBRARY_FILE
from cudalock.findings import Severity
from cudalock.inventory import Package
from cudalock.rules.breaks import some


class Claim(NamedTuple):
    """What a package says of one of its files; any part may be unknown."""

    size: int | None = None
    algorithm: str = ""
    # In hexadecimal, or in base 64 as RECORD has it.
    digest: str = ""

    @property
    def hexadecimal(self) -> str:
        is_base64 = re.fullmatch(r"[\w-]{43}=?", self.digest, re.ASCII)
        return base64.urlsafe_b64decode(self.digest + "=").hex() if is_base64 else self.digest

    def contradicts(self, other: "Claim") -> bool:
        if self.algorithm and self.algorithm == other.algorithm:
            return self.hexadecimal != other.hexadecimal
        return None not in (self.size, other.size) and self.size != other.size


@dataclass(frozen=True)
class Collision:
    first: Package
    second: Package
    # Libraries first.
    paths: list[str]
    severity: Severity

    def __str__(self) -> str:
        names = some(dict.fromkeys(path.rpartition("/")[2] for path in self.paths))
        folder = self.paths[0].rpartition("/")[0]
        return f"{self.first} and {self.second} install different files as {names}, in {folder}"


def collisions(
    claims: Mapping[Package, Mapping[str, Claim]], stack: Collection[Package]
) -> Iterator[Collision]:
    """Of code only. `stack` holds the packages that provide or use CUDA."""
    owners: dict[str, list[Package]] = defaultdict(list)
    shared = defaultdict(list)
    for package, files in claims.items():
        for path, claim in files.items():
            if path.endswith(".py") or (".so" in path and LIBRARY_FILE.search(path)):
                for other in owners[path]:
                    if claim.contradicts(claims[other][path]):
                        shared[other, package].append(path)
                owners[path].append(package)
    for (first, second), paths in shared.items():
        paths.sort(key=lambda path: (path.endswith(".py"), path))
        has_library, in_stack = not paths[0].endswith(".py"), first in stack or second in stack
        # Packages often share a namespace's __init__.py or a stray tests folder, harmlessly.
        severity: Severity = "note"
        if has_library:
            severity = "error" if in_stack else "warning"
        elif in_stack and not all(path.endswith("/__init__.py") for path in paths):
            severity = "warning"
        yield Collision(first, second, paths, severity)
