"""This module tells from a log's paths which package failed, and what is installed beside it."""

import re
from itertools import chain

from packaging.utils import canonicalize_name

from cudalock.linking.extension_rows import extensions_of
from cudalock.manifests.catalog import Catalog

_MODULE = re.compile(r"(?:site|dist)-packages[/\\]+(\w+)")
# A program's __main__ is run, and not imported.
_IMPORTING = re.compile(r"(?:site|dist)-packages\S{1,300}(?<!__main__)\.py', line \d+, in <module>")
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


def package_being_imported(catalog: Catalog, text: str) -> str:
    """Name the innermost installed package whose import the traceback ends in, or return ""."""
    frames = list(_IMPORTING.finditer(text[-_LONGEST_TRACEBACK:]))
    names = packages_before(catalog, frames[-1][0], _LONGEST_TRACEBACK) if frames else []
    return next(iter(names), "")


def framework_in(catalog: Catalog, text: str) -> str:
    """Name the framework of which the text has the last sign, or return ""."""
    last = {}
    for name, signs in catalog.known_errors.frameworks.items():
        for match in re.finditer(signs, text[-_LONGEST_TRACEBACK:], re.IGNORECASE):
            last[name] = match.end()
    return max(last, key=last.__getitem__, default="")


def capability_in(text: str) -> str:
    """Return the first compute capability that is spelled as in sm_120, CC 12.0 or (12.0)."""
    found = re.search(r"(?:sm_|compute_|CC |capability |\()(\d{1,2})\.?(\d)(?!\d)", text)
    return f"{found[1]}.{found[2]}" if found else ""
