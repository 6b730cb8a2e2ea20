"""This is what a lock holds to build packages from source."""

from cudalock.lockfile.packages import CondaPackage, LockEntry


class SourceBuilds(LockEntry, frozen=True):
    toolchain: tuple[CondaPackage, ...] = ()
