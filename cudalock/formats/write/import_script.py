"""Import the packages that were asked for, each in a process of its own.

    python layer-imports.py NAME[:FIRST]...

NAME is an installed distribution, and FIRST is a module to import before it.
"""

# This file is both a module of cudalock and a file of a lock, and so runs on any Python 3.8+.
from __future__ import annotations

import importlib
import importlib.metadata
import re
import subprocess
import sys
from collections.abc import Iterable

# This is the exit status for a distribution of programs or data alone.
NOTHING_TO_IMPORT = 75
_NOT_THE_PRODUCT = re.compile(
    r"_.*|.*mypyc.*|tests?|testing|examples?|samples|demos?|benchmarks?|docs?|scripts|tools"
    r"|build|bin|setup|conftest|nvidia"
)
_MODULE_FILE = re.compile(r"((?:\w+/)*\w+)(\.py|(\.[\w-]+)?\.(so|pyd))")
_NEEDS_A_GPU = re.compile(
    r"(?i)libcuda\.so|libnvidia-|driver|\bGPUs?\b|accelerator|\bno CUDA|CUDA[- ](device|capable)"
    r"|CUDA (is )?(not available|unavailable|required)"
)


def main_modules(distribution: str, paths: Iterable[str]) -> list[str]:
    """Return the modules by which people use a distribution, given the paths of its files."""
    modules, packages = set(), set()
    for path in paths:
        match = _MODULE_FILE.fullmatch(path)
        if match is None:
            continue
        # A plain library is no module, whatever folder it is in.
        if match[2] == ".so" and path.rpartition("/")[2].startswith("lib"):
            continue
        name = match[1].replace("/", ".")
        if name.endswith(".__init__"):
            packages.add(name.rpartition(".")[0])
        elif "." not in name:
            modules.add(name)
    # In a namespace, such as google's, the outermost real packages count.
    outermost = {name for name in packages if packages.isdisjoint(_parents(name))}
    public = [name for name in sorted(outermost | modules) if _is_public(name)]
    namesakes = [name for name in public if _plain(name) == _plain(distribution)]
    if namesakes:
        return namesakes
    # The parts of a namespace with no entry of its own may each be optional.
    spaces = {name.partition(".")[0] for name in public if "." in name}
    if len([name for name in public if "." in name]) > 1:
        public = [name for name in public if "." not in name] + sorted(spaces)
    return [name for name in public if name not in modules] or public


def _parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts))]


def _is_public(name: str) -> bool:
    parts = name.split(".")
    return all(part.isidentifier() and not _NOT_THE_PRODUCT.fullmatch(part) for part in parts)


def _plain(name: str) -> str:
    return re.sub(r"[-_.]", "", name).lower()


def last_error(output: str) -> str:
    """Return the line of a traceback that names the exception, or "" if there is none."""
    raised = re.findall(r"(?m)^[\w.]*(?:Error|Exception)\b.*", output)
    return str(raised[-1]) if raised else ""


def needs_a_gpu(output: str) -> bool:
    """Tell whether an import failed for want of the driver or a device."""
    return _NEEDS_A_GPU.search(last_error(output)) is not None


def import_one(request: str) -> int:
    name, _, first = request.partition(":")
    try:
        files = importlib.metadata.files(name) or ()
    except importlib.metadata.PackageNotFoundError:
        return NOTHING_TO_IMPORT
    modules = main_modules(name, (path.as_posix() for path in files))
    if not modules:
        return NOTHING_TO_IMPORT
    # Some packages parse the command line when they are imported.
    del sys.argv[1:]
    for module in (first, *modules) if first else modules:
        importlib.import_module(module)
    return 0


def main(requests: list[str]) -> int:
    if requests[:1] == ["--one"]:
        return import_one(requests[1])
    failures = 0
    for request in requests:
        command = [sys.executable, __file__, "--one", request]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        # An image is built where there is no GPU.
        if done.returncode not in (0, NOTHING_TO_IMPORT) and not needs_a_gpu(done.stderr):
            print(f"{request.partition(':')[0]} does not import:\n{done.stderr}", file=sys.stderr)
            failures += 1
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
