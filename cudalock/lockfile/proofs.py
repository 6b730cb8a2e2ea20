"""This is what `prove` leaves in a lock."""

from cudalock.implied import ImpliedRequirement
from cudalock.lockfile.packages import LockEntry


class Proof(LockEntry, frozen=True):
    """The environment's packages were installed and run. It goes when any of them changes."""

    passed: int
    # These trials failed, or needed what the host lacked. None of them was essential.
    not_passed: int = 0
    # This is a hash of the spec's [test], if it had one.
    test: str = ""


class Lesson(LockEntry, frozen=True):
    requirement: ImpliedRequirement
    # If the user's own import or test is what failed, the lesson lasts while that is there.
    statement: str = ""


class BuiltMetadata(LockEntry, frozen=True):
    """These are the requirements of an sdist that states them only in code."""

    name: str
    version: str
    sha256: str
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    build_requires: tuple[str, ...] = ()
