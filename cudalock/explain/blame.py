"""This module tells from a log's paths which package failed, and what is installed beside it."""

import re
from itertools import chain

from packaging.utils import canonicalize_name

from cudalock.findings import phrase
from cudalock.linking.extension_rows import extensions_of
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.dependants import releases_of
from cudalock.manifests.modules import modules_of, project_of
from cudalock.manifests.recipes import recipe_for

# These stand for a caller that is no package.
THE_PROGRAM, THE_MODELS_CODE = "<the-program>", "<the-models-code>"
# These only load or wrap what others ask for.
GO_BETWEENS = (
    "beartype",
    "importlib-metadata",
    "ipython",
    "lazy-loader",
    "pluggy",
    "pytest",
    "six",
)
# In a log's paths, so do NVIDIA's folder of libraries and the tools of a build.
_NEVER_ASK = (*GO_BETWEENS, "nvidia", "pip", "setuptools", "apache-tvm-ffi", "tvm-ffi")

_INSTALLED = r"(?:site|dist)-packages[/\\]+(?:[\w.+-]{1,200}\.egg[/\\]+)?(?P<module>[\w/\\]{1,300})"
_FRAME = re.compile(
    rf"(?<![^\s'])(?:[^\s']{{0,400}}?{_INSTALLED}|(?P<path>[^\s']{{1,400}})(?=\.py\b))"
    r"(?:\.py\b(?P<place>(?:', line \d+,|:\d+,?)? in \S+|', line)?)?"
)
_OF_PYTHON = re.compile(r"(?i)[/\\]lib[/\\]+(?:python[\d.]+/|importlib|runpy)")
# A program's __main__ is run, and not imported.
_IMPORTING = re.compile(r"(?:site|dist)-packages\S{1,300}(?<!__main__)\.py', line \d+, in <module>")
# In these frames torch opens, compiles or looks up something for the package that called it.
_FOR_ITS_CALLER = re.compile(
    r"torch[/\\]+_ops\.py[^/\\]*(ctypes[^/\\]*[/\\][^/\\]*)?$|load_library|cpp_extension\.py"
    r"|(?<!/lib)/(?!_C\.)[\w.-]+\.so: $"
)
_LONGEST_TRACEBACK = 20_000


def callers(traceback: str) -> list[str]:
    """Name the owner of each frame or file that may have asked, the innermost first."""
    found = []
    for frame in _FRAME.finditer(traceback):
        if "__getattr__" in (frame["place"] or ""):
            continue
        if frame["module"]:
            found.append(package_of(re.sub(r"[/\\]+", ".", frame["module"])))
        elif "transformers_modules" in frame["path"]:
            found.append(THE_MODELS_CODE)
        elif frame["place"] and not _OF_PYTHON.search(frame["path"]):
            found.append(THE_PROGRAM)
    return [name for name in reversed(found) if name not in _NEVER_ASK]


def traceback_before(text: str, position: int) -> str:
    return _text_before(text, position).rpartition("Traceback (most recent call last)")[2]


def _text_before(text: str, position: int) -> str:
    return text[max(position - _LONGEST_TRACEBACK, 0) : position]


def asker_among(callers: list[str], needed: str) -> tuple[str, str]:
    """Return the nearest caller that is not `needed`, and what a message calls it.

    The first is "" if that caller is no package.
    """
    caller = next((name for name in callers if name != needed), THE_PROGRAM)
    if caller == THE_MODELS_CODE:
        return "", phrase("the-models-code")
    if caller in ("", THE_PROGRAM):
        return "", phrase("the-program")
    return caller, caller


def package_of(module: str) -> str:
    """Name the package that has the module, or else the module: for reading, not installing."""
    return project_of(module) or canonicalize_name(module.partition(".")[0]).strip("-")


def is_known(catalog: Catalog, module_or_package: str) -> bool:
    """Tell whether some manifest describes the package, or the one that has the module."""
    name = canonicalize_name(module_or_package.partition(".")[0])
    if project_of(module_or_package) or module_or_package in catalog.known_errors.modules:
        return True
    if catalog.framework_of(name) or modules_of(name) or recipe_for(name, is_direct=True):
        return True
    return bool(releases_of(catalog, name))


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
    """Name the callers that are packages, each by the package of its CUDA build."""
    known = catalog.known_errors.modules
    with_cuda = {package_of(module): package for module, package in known.items()}
    names = []
    for caller in callers(_text_before(text, position)):
        if caller not in (THE_PROGRAM, THE_MODELS_CODE):
            names.append(with_cuda.get(caller, caller))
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
