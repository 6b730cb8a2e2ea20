"""This module tells from a log's paths which package failed, and what is installed beside it."""

import re
from itertools import chain

from packaging.utils import canonicalize_name

from cudalock.linking.extension_rows import extensions_of
from cudalock.manifests.catalog import Catalog

_MODULE = re.compile(r"(?:site|dist)-packages[/\\]+(\w+)")
# These only load what others ask for.
_LOADERS = ("nvidia", "importlib", "pkg_resources", "setuptools", "pip", "IPython", "tvm_ffi")
# In these frames torch opens, compiles or looks up something for the package that called it.
_FOR_ITS_CALLER = re.compile(
    r"torch[/\\]+_ops\.py[^/\\]*(ctypes[^/\\]*[/\\][^/\\]*)?$|load_library|cpp_extension\.py"
    r"|in __getattr__[^/\\]*$|(?<!/lib)/(?!_C\.)[\w.-]+\.so: $"
)
_LONGEST_TRACEBACK = 20_000


def failing_package(catalog: Catalog, text: str, position: int) -> str:
    """Name the package that an error at that position is about, or "" if no path shows one."""
    names = packages_before(catalog, text, position)
    near = text[max(position - 600, 0) : position]
    if names[:1] == ["torch"] and _FOR_ITS_CALLER.search(near):
        names = names[1:]
    # People often paste only the line that failed.
    imported = map(canonicalize_name, reversed(re.findall(r"\b(?:from|import) (\w+)", near)))
    known = (name for name in imported if name in extensions_of(catalog).wheel_names)
    return next(chain(names, known), "")


def packages_before(catalog: Catalog, text: str, position: int) -> list[str]:
    """Name the packages in the traceback before an error, the innermost first."""
    modules = _MODULE.findall(text[max(position - _LONGEST_TRACEBACK, 0) : position])
    known = catalog.known_errors.modules
    names = (known.get(m, canonicalize_name(m)) for m in reversed(modules) if m not in _LOADERS)
    return list(dict.fromkeys(names))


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
