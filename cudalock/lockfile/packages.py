"""These are the packages of a lock."""

from typing import Annotated

import msgspec
from msgspec import Struct


class LockEntry(Struct, frozen=True, omit_defaults=True, rename="kebab"):
    pass


class PypiPackage(LockEntry, frozen=True):
    name: str
    version: str
    file: str
    # It is empty where only one person's settings have the address, and for a local package.
    url: str
    needed_by: tuple[str, ...]
    sha256: str = ""
    size: int | None = None
    # Its name and version would lead an installer to another file, so outputs give its URL.
    by_url: bool = False
    # The spec names no source for it, so each machine looks wherever its own settings lead.
    follows_settings: bool = False
    # The git URL that was asked for; `url` has the commit that it led to.
    requested: str = ""
    # Part of the large, rarely changing CUDA stack.
    in_stack: bool = False
    # The extras that anything in the lock asks of it. pip before 23.3 needs them on its pin.
    extras: tuple[Annotated[str, msgspec.Meta(pattern=r"\A[\w.-]+\Z")], ...] = ()
    # A local folder or archive has its path here, relative to the lock's folder, and no URL.
    # A folder has no hash, and an empty version if only its build can tell.
    path: str = ""
    is_editable: bool = False
    # It is the project that the spec belongs to.
    is_project: bool = False
    # The dependency groups that bring it in. They are empty if it is needed without any group.
    groups: tuple[str, ...] = ()
    # The ranges that it needs of other packages, and the one that the spec asks of it. They show
    # whether a lock that git has merged still holds together.
    requires: tuple[str, ...] = ()
    asked: str = ""

    @property
    def file_name(self) -> str:
        return self.file

    @property
    def key(self) -> str:
        """This tells its file from others, behind whichever mirror it was locked."""
        return self.file if self.follows_settings else self.url

    @property
    def is_git(self) -> bool:
        return self.url.startswith("git+")


class CondaPackage(LockEntry, frozen=True):
    name: str
    version: str
    build: str
    channel: str
    subdir: str
    # It begins with a variable where only one person's settings have the channel's address.
    url: str
    needed_by: tuple[str, ...]
    sha256: str = ""
    md5: str = ""
    size: int | None = None
    depends: tuple[str, ...] = ()
    # The Python distributions inside it, with their versions.
    provides: dict[str, str] = {}
    in_stack: bool = False
    # A framework has code for these compute capabilities, where its files say so.
    cubins: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def key(self) -> str:
        """This tells its file from others, behind whichever mirror it was locked."""
        return f"{self.channel}/{self.subdir}/{self.file_name}"

    @property
    def follows_settings(self) -> bool:
        """The spec gives its channel's name, and each machine's settings give the address."""
        return "://" not in self.channel and "$" not in self.channel
