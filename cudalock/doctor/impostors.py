"""Files that stand under a CUDA library's name and are something else."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from cudalock.binaries.elf import Unreadable
from cudalock.binaries.loader import Loaded
from cudalock.doctor.processes import Processes, Step
from cudalock.doctor.remedies import Remedies
from cudalock.doctor.winners import why
from cudalock.findings import Code, Finding
from cudalock.manifests import link_names
from cudalock.model import numbers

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
            message = f"{why(each)} picks {path}, a stub for linking: it loads, but cannot work"
            if each.route == "LD_LIBRARY_PATH" and path.parent.name == "stubs":
                fix = remedies.without(each.route, variables[each.route], [path.parent])
            else:
                fix = f"mv {shlex.quote(str(path))} {shlex.quote(f'{path}.stub')}"
            yield Finding(Code.STUB_LIBRARY, "error", message, fix)


def _major(name: str) -> tuple[int, ...]:
    return numbers(name.partition(".so.")[2])[:1]


def fake_sonames(processes: Processes, steps: list[Step]) -> Iterator[Finding]:
    """`ln -s libcusolver.so.10 libcusolver.so.11` silences the loader, and changes no ABI."""
    stack = processes.stack
    asked = {
        loaded.location.parent / name
        for step in steps
        for name, loaded in (
            *(need for each in step.load.new for need in each.needs.items()),
            *((step.opened, root) for root in step.load.scope[:1] if "/" not in step.opened),
        )
    }
    folders = {Path(paths[0]).parent for paths in stack.own.values()}
    folders.add(stack.installation.prefix / "lib")
    beside = {path for folder in folders for path in folder.glob("lib*.so.*")}
    for path in sorted(asked | beside):
        if not link_names.component_of(path.name) or str(path) in stack.owners:
            continue
        try:
            file = processes.files.at(str(path))
        except Unreadable:
            continue
        soname = file.dynamic.soname if file else ""
        # CUPTI's full name is numbered by year, and is the target of its links.
        is_fake = _major(soname) and _major(path.name) and _major(soname) != _major(path.name)
        if is_fake and (path in asked or path.is_symlink()):
            message = f"{path} is really {soname}, whose ABI is another; a new name does not fit it"
            fix = f"rm {shlex.quote(str(path))}  # then install the real {path.name}"
            yield Finding(Code.FAKE_SONAME, "error" if path in asked else "warning", message, fix)
