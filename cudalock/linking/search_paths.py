"""This module tells where glibc looks for a library, apart from the files' own run paths."""

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

SYSTEM_CACHE = Path("/etc/ld.so.cache")
SYSTEM_PRELOADS = Path("/etc/ld.so.preload")
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_FLAGS = {"linux-64": 0x0303, "linux-aarch64": 0x0A03}
_MACHINES = {"linux-64": "x86_64", "linux-aarch64": "aarch64"}


@dataclass(frozen=True)
class LoaderSettings:
    platform: str
    library_path: str = ""
    preloads: tuple[str, ...] = ()
    cache: Mapping[str, str] = field(default_factory=dict)

    @property
    def default_folders(self) -> tuple[str, ...]:
        """These are Debian's and then Red Hat's. A host's foreign files are passed over anyway."""
        names = (f"lib/{_MACHINES[self.platform]}-linux-gnu", "lib64", "lib")
        return tuple(f"{root}/{name}" for name in names for root in ("", "/usr"))

    def expand(self, text: str, origin: str) -> str:
        if "$" not in text:
            return text
        machine = _MACHINES[self.platform]
        debian = f"lib/{machine}-linux-gnu"
        values = {"ORIGIN": origin, "PLATFORM": machine}
        if "LIB" in text:
            values["LIB"] = debian if Path("/", debian).is_dir() else "lib64"
        return re.sub(r"\$(?:(\w+)|\{(\w+)\})", lambda m: values.get(m[1] or m[2], m[0]), text)

    def folders(self, path: str | None, origin: str) -> list[str]:
        """An empty path names nothing, but an empty element is the current folder."""
        return [self.expand(part, origin) or "." for part in path.split(":")] if path else []


def host_settings(platform: str, variables: Mapping[str, str]) -> LoaderSettings:
    preloads = variables.get("LD_PRELOAD", "")
    if SYSTEM_PRELOADS.is_file():
        preloads += " " + re.sub("#.*", "", SYSTEM_PRELOADS.read_text(errors="replace"))
    return LoaderSettings(
        platform,
        variables.get("LD_LIBRARY_PATH", "").replace(";", ":"),
        tuple(preloads.replace(":", " ").split()),
        read_cache(SYSTEM_CACHE, platform),
    )


def read_cache(path: Path, platform: str) -> dict[str, str]:
    """Return files by soname. Like the loader, this takes an absent or damaged cache as empty."""
    found: dict[str, str] = {}
    try:
        content = path.read_bytes()
        # Before glibc 2.32, a table in an older format comes first.
        content = content[content.index(_CACHE_MAGIC) :]
        (count,) = struct.unpack_from("<I", content, len(_CACHE_MAGIC))
        for flags, *offsets, features in struct.iter_unpack("<iII4xQ", content[48:][: 24 * count]):
            if flags == _CACHE_FLAGS[platform] and not features:
                name, file = (content[at : content.index(0, at)].decode() for at in offsets)
                found.setdefault(name, file)
    except (OSError, ValueError, struct.error):
        return {}
    return found
