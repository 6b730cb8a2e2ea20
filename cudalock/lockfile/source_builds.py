"""This is what a lock holds to build packages from source."""

from cudalock.lockfile.packages import CondaPackage, LockEntry, PypiPackage


class SourceBuild(LockEntry, frozen=True):
    """This says how one of the environment's sdists, git commits or folders is built."""

    name: str
    # These wheels are installed for the build alone.
    requires: tuple[PypiPackage, ...] = ()
    # The build sees the environment's packages. If this is unset, the installer isolates the
    # build as usual, and the fields below are empty.
    in_environment: bool = False
    # The compute capabilities that it is compiled for. It has none if it does not need nvcc.
    gpus: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    # If its setup.py chooses the GPUs for itself, it was seen to compile these.
    cubins: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()

    @property
    def device_code(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """These are the compute capabilities of its cubins, and of its PTX."""
        if self.cubins:
            return self.cubins, self.ptx
        return self.gpus, self.gpus[-1:]


class SourceBuilds(LockEntry, frozen=True):
    # These hold nvcc and a host compiler. They get a prefix of their own, off the loader's path.
    toolchain: tuple[CondaPackage, ...] = ()
    # The toolchain stays beside the environment's packages, which have no nvcc of their own.
    keeps_toolchain: bool = False
    # This installs the toolchain where cudalock is absent.
    installer: CondaPackage | None = None
    packages: tuple[SourceBuild, ...] = ()
