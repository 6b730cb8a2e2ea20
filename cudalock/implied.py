"""A requirement that no metadata states is still a requirement.

Binaries, proofs, compilers, recipes and the other parts of a product all say the same kind of
thing: this release needs that range, because of this evidence. The solver, `check`, `why` and
`explain` read it in this one form.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Literal

from msgspec import Struct
from packaging.specifiers import SpecifierSet

from cudalock.model import Ecosystem

Source = Literal[
    "binaries",
    "build-tag",
    "compiler",
    "extra",
    "framework",
    "imports",
    "manifest",
    "option",
    "proof",
    "recipe",
    "sibling",
    "successors",
]
# A search also wishes for these, which are no range of a package.
Wish = Literal["glibc", "gpu-build", "kernels", "loading", "wheel"]


class Strength(IntEnum):
    """Of what stands in one conflict, a search gives up the weakest first."""

    # It is given up even for a newer release of a package that the spec names.
    ASSUMED = 1
    # A lock without it works, and may do less.
    PREFERRED = 2
    # The evidence is from a neighbouring release, so a lock without it gets a warning.
    LIKELY = 3
    # It keeps a package from a release that is too old to know what it needs.
    STRONG = 4
    # It is never given up.
    CERTAIN = 5


@dataclass(frozen=True, order=True)
class Concession:
    """This is one thing that a search can give up. The weakest sorts first."""

    strength: Strength
    source: Source | Wish
    package: str = ""
    # This is the package that is required, or the glibc that would be needed.
    subject: str = ""


class ImpliedRequirement(Struct, frozen=True, omit_defaults=True, rename="kebab", kw_only=True):
    """The releases of `package` within `versions` need `name` within `specifier`.

    With no `package`, it is the project's own.
    """

    package: str
    versions: str = ""
    name: str
    specifier: str = ""
    # Otherwise it only limits a package that something else brings in.
    installs: bool = False
    # Where `name` is from. A name on PyPI also means conda's package of that distribution.
    ecosystem: Ecosystem = "pypi"
    source: Source
    # This completes "a needs b (...)". For a proof it has the error line.
    evidence: str = ""
    strength: Strength = Strength.CERTAIN
    # This is the newest release of `package` that is known to do without it.
    last_without: str = ""

    def binds(self, package: str, version: str) -> bool:
        """Tell whether this release has the requirement."""
        return package == self.package and _contains(self.versions, version)

    @property
    def concession(self) -> Concession | None:
        """Return what a search gives up to drop it, or None if it may not."""
        if self.strength == Strength.CERTAIN:
            return None
        # What an old release takes over from newer ones is given up as a whole.
        subject = "" if self.source == "successors" else self.name
        return Concession(self.strength, self.source, self.package, subject)


@cache
def _contains(versions: str, version: str) -> bool:
    return not versions or SpecifierSet(versions).contains(version, prereleases=True)
