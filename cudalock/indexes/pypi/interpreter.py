"""This module says which wheel tags, markers and Requires-Python suit the target's Python."""

import re
from functools import cache

from packaging import tags
from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from cudalock.model import MACOS_VERSION, Target, numbers, series_of

# sys.platform, platform.system(), platform.machine()
_SYSTEMS = {
    "linux-64": ("linux", "Linux", "x86_64"),
    "linux-aarch64": ("linux", "Linux", "aarch64"),
    "win-64": ("win32", "Windows", "AMD64"),
    "osx-arm64": ("darwin", "Darwin", "arm64"),
}
_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}

# platform.release() gives the kernel's version: macOS 11 to 15 have Darwin 20 to 24. Linux 4.18 is
# in the distributions that have the default glibc.
_RELEASES = {"linux": "4.18.0", "win32": "10", "darwin": f"{MACOS_VERSION[0] + 9}.0.0"}

parse_requirement = cache(Requirement)


def is_free_threaded(python: str) -> bool:
    """Say whether a target's Python, such as "3.13t", is the build without the GIL."""
    return python.endswith("t")


def python_folder(python: str) -> str:
    """Name the folder under lib/ that holds this Python's site-packages."""
    return f"python{series_of(python)}" + "t" * is_free_threaded(python)


def wheel_platforms(file_name: str) -> set[str]:
    """Return the cudalock platforms that a wheel is for, at any glibc and Python."""
    tag = file_name.removesuffix(".whl").rpartition("-")[2]
    patterns = {
        "linux-64": r"(?<!musl)linux[\d_]*x86_64",
        "linux-aarch64": r"(?<!musl)linux[\d_]*aarch64",
        "win-64": r"win_amd64",
        "osx-arm64": r"macosx[\d_]*(arm64|universal2)",
    }
    return {name for name, pattern in patterns.items() if tag == "any" or re.search(pattern, tag)}


def _platform_tags(target: Target) -> list[str]:
    if target.platform == "win-64":
        return ["win_amd64"]
    machine = _SYSTEMS[target.platform][2]
    if target.platform == "osx-arm64":
        return list(tags.mac_platforms(MACOS_VERSION, machine))
    names = []
    for minor in range(numbers(target.glibc)[1], 4, -1):
        names.append(f"manylinux_2_{minor}")
        if minor in _LEGACY_MANYLINUX:
            names.append(_LEGACY_MANYLINUX[minor])
    return [f"{name}_{machine}" for name in (*names, "linux")]


class Interpreter:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.version = ".".join(map(str, (*numbers(target.python), 0)[:3]))
        major, minor = numbers(target.python)[:2]
        name, platforms = f"cp{major}{minor}", _platform_tags(target)
        abi = name + ("t" if is_free_threaded(target.python) else "m" if minor < 8 else "")
        supported = [
            *tags.cpython_tags((major, minor), [abi], platforms),
            *tags.compatible_tags((major, minor), name, platforms),
        ]
        self._ranks = {tag: rank for rank, tag in reversed(list(enumerate(supported)))}
        sys_platform, system, machine = _SYSTEMS[target.platform]
        # Every key is given, or the host's value would be used.
        self._markers = {
            "implementation_name": "cpython",
            "implementation_version": self.version,
            "os_name": "nt" if sys_platform == "win32" else "posix",
            "platform_machine": machine,
            "platform_python_implementation": "CPython",
            "platform_release": _RELEASES[sys_platform],
            "platform_system": system,
            "platform_version": "",
            "python_full_version": self.version,
            "python_version": series_of(self.version),
            "sys_platform": sys_platform,
        }
        self._tag_rank = cache(self._uncached_tag_rank)
        self.accepts = cache(self._accepts)

    def wheel_rank(self, file_name: str) -> int | None:
        """Return a rank, of which lower is better, or None if the wheel cannot be installed."""
        return self._tag_rank("-".join(file_name.removesuffix(".whl").split("-")[-3:]))

    def may_install(self, file_name: str) -> bool:
        return not file_name.endswith(".whl") or self.wheel_rank(file_name) is not None

    def _uncached_tag_rank(self, compressed: str) -> int | None:
        try:
            parsed = tags.parse_tag(compressed)
        except ValueError:
            return None
        return min((self._ranks[tag] for tag in parsed if tag in self._ranks), default=None)

    def _accepts(self, requires_python: str) -> bool:
        try:
            return SpecifierSet(requires_python).contains(self.version, prereleases=True)
        except InvalidSpecifier:
            return True  # as pip does

    def applies(self, requirement: Requirement, extra: str = "") -> bool:
        try:
            marker = requirement.marker
            return marker is None or marker.evaluate(self._markers | {"extra": extra})
        except (UndefinedComparison, UndefinedEnvironmentName):
            return False
