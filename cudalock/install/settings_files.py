"""This module tells pip and conda what the lock holds, and keeps the user's own lines."""

import re
from collections.abc import Collection
from pathlib import Path

from cudalock.lockfile import MARK, THE_SPEC, Environment

_BEGIN, _END = f"# {MARK}, up to the next such line.\n", f"# {MARK}, up to here.\n"
_OWN_BLOCK = re.compile(f"(?s){re.escape(_BEGIN)}.*?{re.escape(_END)}")
_OWN_CONSTRAINTS = re.compile(r"[ \t]*[^\s=]*etc[/\\]cudalock[/\\]constraints\.txt")
_EXACT_PIN = re.compile(r"(\S+) ==\S+ \S+")
_SECTION = re.compile(r"\[(.+?)\]")
_CONSTRAINT_KEY = re.compile(r"(?i)(--)?constraint\s*[=:]")


def text_of(path: Path) -> str:
    """Return the file's text, if any, in a form that gives the same bytes back."""
    return path.read_bytes().decode("utf-8", "surrogateescape") if path.is_file() else ""


def with_constraints(pip_settings: str, constraints: Path) -> str:
    """Return pip's settings with one more constraints file."""
    # pip splits this setting at spaces.
    is_plain = re.search(r"[\s=]", str(constraints)) is None
    address = str(constraints) if is_plain else constraints.as_uri()
    lines = _OWN_CONSTRAINTS.sub("", pip_settings).splitlines(keepends=True)
    if lines and not lines[-1].endswith("\n"):
        lines[-1] += "\n"
    headers, keys, section = {}, {}, ""
    for number, line in enumerate(lines):
        if header := _SECTION.match(line.strip().removeprefix("\ufeff")):
            section = header[1]
            headers[section] = number
        elif _CONSTRAINT_KEY.match(line):
            keys[section] = number
    # A key under [install] would hide the user's own under [global].
    own_key = keys.get("install", keys.get("global"))
    if own_key is not None:
        setting = lines[own_key].rstrip("\r\n")
        lines[own_key] = f"{setting} {address}{lines[own_key][len(setting) :]}"
    elif "install" in headers:
        lines.insert(headers["install"] + 1, f"constraint = {address}\n")
    else:
        lines.append(f"[install]\nconstraint = {address}\n")
    return "".join(lines)


def with_pins(pinned: str, environment: Environment, installed: Collection[str]) -> str:
    """Return conda-meta/pinned with a line for each of the lock's conda packages.

    micromamba allows no comment there, so cudalock's earlier lines are known by their form.
    """
    locked = {package.name for package in environment.conda}
    kept = []
    for line in pinned.splitlines():
        exact = _EXACT_PIN.fullmatch(line)
        if not exact or (exact[1] in installed and exact[1] not in locked):
            kept.append(line)
    pins = [f"{p.name} =={p.version} {p.build}" for p in environment.conda]
    return "".join(f"{line}\n" for line in (*kept, *pins))


def with_request(history: str, environment: Environment) -> str:
    """Return conda-meta/history with an entry that asks for the lock's conda packages.

    conda removes whatever the history does not ask for, if that makes room for something else.
    """
    packages = environment.conda
    asked_for = [p.name for p in packages if THE_SPEC in p.needed_by or p.in_stack]
    lines = ["==> cudalock.lock <==\n", "# cmd: cudalock install\n"]
    lines += [f"+{p.name}-{p.version}-{p.build}\n" for p in packages]
    lines.append(f"# update specs: {asked_for!r}\n")
    others = _OWN_BLOCK.sub("", history)
    if not packages:
        return others
    if others and not others.endswith("\n"):
        others += "\n"
    return "".join((others, _BEGIN, *lines, _END))
