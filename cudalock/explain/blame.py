"""This module tells from a log's paths which package failed, and what is installed beside it."""

import re

from packaging.utils import canonicalize_name

from cudalock.manifests.catalog import Catalog

_MODULE = re.compile(r"(?:site|dist)-packages[/\\]+(\w+)")
# These only load what others ask for.
_LOADERS = ("nvidia", "importlib", "pkg_resources", "setuptools", "pip", "IPython", "tvm_ffi")


def failing_package(catalog: Catalog, before: str) -> str:
    """Name the last package in the text before an error, or "" if it shows none."""
    modules = [name for name in _MODULE.findall(before[-20_000:]) if name not in _LOADERS]
    # torch opens its extensions' libraries for them.
    if modules[-1:] == ["torch"] and re.search(
        r"torch[/\\]+_ops\.py[^/\\]*(ctypes[^/\\]*[/\\][^/\\]*)?$|load_library", before[-600:]
    ):
        modules = [name for name in modules if name != "torch"]
    module = next(reversed(modules), "")
    return catalog.known_errors.modules.get(module, canonicalize_name(module))


def stated_version(text: str, name: str) -> str:
    """Return the version of a package that the log mentions, as reports and pip do."""
    found = re.search(
        rf"(?i)(?<![\w-])(?:py)?{name}(?: version)?(?:==|[-:=( ] ?)v?(\d+\.\d+\.\d+)", text
    )
    return found[1] if found else ""


def stated_major(text: str) -> int | None:
    """Return the CUDA major of the environment, if the log's paths and versions agree on one."""
    majors = set(re.findall(r"[-_+/]cu(1[1-3])\d?\b", text))
    return int(majors.pop()) if len(majors) == 1 else None
