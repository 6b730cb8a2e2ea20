"""These rules find files that stand under a CUDA library's name and are something else."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from cudalock.findings import Code, Finding, error, worded
from cudalock.inventory.prefix.processes import Processes, Step
from cudalock.linking.elf import Unreadable
from cudalock.linking.loader import Loaded
from cudalock.manifests import link_names
from cudalock.model import numbers
from cudalock.rules.prefix.remedies import Remedies
from cudalock.rules.prefix.shadowing import why

DRIVER_LIBRARY = "libcuda.so.1"
# A driver's library must reach the kernel, or another library that does.
_WAYS_OUT = frozenset({"ioctl", "dlopen"})


def is_stub(loaded: Loaded) -> bool:
    if "stubs" in Path(loaded.path).resolve().parts[-2:]:
        return True
    is_driver = loaded.file.dynamic.soname == DRIVER_LIBRARY
    return is_driver and all(map(_WAYS_OUT.isdisjoint, loaded.file.imports.values()))


def stubs(
    loaded: list[Loaded], remedies: Remedies, variables: Mapping[str, str]
) -> Iterator[Finding]:
    for each in loaded:
        soname = each.file.dynamic.soname
        if (link_names.is_driver(soname) or link_names.component_of(soname)) and is_stub(each):
            path = each.location
            if each.route == "LD_LIBRARY_PATH" and path.parent.name == "stubs":
                fix = remedies.without(each.route, variables[each.route], [path.parent])
            else:
                fix = f"mv {shlex.quote(str(path))} {shlex.quote(f'{path}.stub')}"
            yield error(
                Code.STUB_LIBRARY, "picked", why=why(each), required=soname, found=path, fix=fix
            )


def _major(name: str) -> tuple[int, ...]:
    return numbers(name.partition(".so.")[2])[:1]


def fake_sonames(processes: Processes, steps: list[Step]) -> Iterator[Finding]:
    """`ln -s libcusolver.so.10 libcusolver.so.11` silences the loader, and changes no ABI."""
    contents = processes.contents
    asked = {
        loaded.location.parent / name
        for step in steps
        for name, loaded in (
            *(need for each in step.load.new for need in each.needs.items()),
            *((step.opened, root) for root in step.load.scope[:1] if "/" not in step.opened),
        )
    }
    folders = {Path(paths[0]).parent for paths in contents.own.values()}
    folders.add(contents.installation.prefix / "lib")
    beside = {path for folder in folders for path in folder.glob("lib*.so.*")}
    for path in sorted(asked | beside):
        if not link_names.component_of(path.name) or str(path) in contents.owners:
            continue
        try:
            file = processes.files.at(str(path))
        except Unreadable:
            continue
        soname = file.dynamic.soname if file else ""
        # CUPTI's full name is numbered by year, and is the target of its links.
        is_fake = _major(soname) and _major(path.name) and _major(soname) != _major(path.name)
        if is_fake and (path in asked or path.is_symlink()):
            about = {
                "path": path,
                "quoted": shlex.quote(str(path)),
                "required": path.name,
                "found": soname,
            }
            yield worded(
                "error" if path in asked else "warning", Code.FAKE_SONAME, "renamed", **about
            )
