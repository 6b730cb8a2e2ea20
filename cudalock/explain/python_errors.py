"""This module names both sides where one package lacks what another asked of it."""

import re
import sys
from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from cudalock.explain import blame
from cudalock.explain.lacks import CONSTRUCTORS, Lack, lacks
from cudalock.findings import Code, Finding, note, phrase
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.dependants import releases_of
from cudalock.manifests.modules import modules_of, project_of, project_of_class

_FRAME = re.compile(
    r"(?<![^\s'])(?P<path>[^\s']{1,400})\.py\b(?P<place>(?:', line \d+,|:\d+,?)? in \S+|', line)?"
)
_INSTALLED = re.compile(r"(?:site|dist)-packages[/\\]+((?:\w+[/\\]+)*\w+)$")
_OF_PYTHON = re.compile(r"(?i)-packages|[/\\]lib[/\\]+(?:python[\d.]+/|importlib|runpy)")
# These stand for a caller that is no package.
_THE_PROGRAM, _THE_MODELS_CODE = "<the-program>", "<the-models-code>"
_WRAPPER = re.compile(r"(?<!forward_call)\(\*args, \*\*kw\w*\)[ ~^]*TypeError: $")
_NAME = r"'?\b(?P<name>[A-Za-z][\w-]{1,60})'?"
_RANGE = r"(?P<wanted>(?:[<>=]=|[<>]) ?v?\d[\w.]{0,20}\b(?:, ?[<>!=]{1,2}\d[\w.]{0,20}\b){0,5})"
_OR_SO = r"(?P<wanted>v?\d[\d.]{0,20}\+? or (?:later|higher|newer|above|greater|less|lower))"
_VERSION_CHECKS = [
    re.compile(pattern)
    for pattern in (
        rf"{_NAME} ?{_RANGE}'? is required",
        rf"Error: .{{0,200}}?(?:[Rr]equires?|[Nn]eeds) {_NAME} (?:version )?{_OR_SO}",
        rf"Error: .{{0,200}}?(?:[Rr]equires?|[Nn]eeds|install) {_NAME} ?(?:version )?{_RANGE}",
        rf"(?:upgrade|update) (?:your )?{_NAME} (?:package |version )?to (?:version )?"
        r"(?P<wanted>(?:at least|>=) ?v?\d[\d.]{0,20}\b)",
    )
]
_LONGEST_TRACEBACK = 20_000
_MOST_EXPLAINED = 5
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


def unmet_requests(catalog: Catalog, text: str, explained: Sequence[Finding]) -> Iterator[Finding]:
    """Yield a cause for each such error in a flattened log, if it adds to what is explained."""
    has_a_cause = any(each.code != Code.UNCHECKED for each in explained)
    named = {each.package for each in explained if each.code != Code.UNCHECKED}
    for lack, position in list(lacks(text).items())[:_MOST_EXPLAINED]:
        traceback = text[max(position - _LONGEST_TRACEBACK, 0) : position]
        traceback = traceback.rpartition("Traceback (most recent call last)")[2]
        callers = _callers(traceback)
        lacker = _lacker(lack, traceback, callers)
        nearest = next((name for name in callers if name != lacker), _THE_PROGRAM)
        if nearest == _THE_PROGRAM:
            asker, who = "", phrase("the-program")
        elif nearest == _THE_MODELS_CODE:
            asker, who = "", phrase("the-models-code")
        else:
            asker = who = nearest
        if asker:
            adds_nothing = not named.isdisjoint((asker, lacker or asker))
        elif lack.holder:
            adds_nothing = has_a_cause or _is_own_holder(lack, lacker, callers)
        else:
            adds_nothing = has_a_cause or _is_own_module(catalog, lack, traceback, text[position:])
        if adds_nothing:
            continue
        # A lazy module raises the error in its own frames, whoever asked.
        asks_itself = callers[:1] == [lacker] and "getattr" not in traceback[-1500:]
        about = {"package": asker or lacker, "who": who, "required": str(lack)}
        if lack.is_whole_module and "setup.py" in traceback and not asker:
            yield note(Code.BUILD_FAILED, "undeclared-in-log", **about)
        elif lack.is_whole_module and "." not in lack.module:
            if asker or _is_known(catalog, lack.module):
                project = project_of(lack.module)
                yield note(Code.IMPORT_FAILED, "no-module", project=project, **about)
            else:
                yield note(Code.IMPORT_FAILED, "no-own-module", **about)
        elif asks_itself and not (asker or lack.holder):
            yield note(Code.IMPORT_FAILED, "lacks-its-own", **about)
        elif lacker:
            yield note(Code.IMPORT_FAILED, "no-name", found=lacker, **about)
        elif not has_a_cause:
            holder = phrase("a-class") if lack.holder in CONSTRUCTORS else lack.holder
            yield note(Code.IMPORT_FAILED, "no-name-in-holder", holder=holder, **about)


def _callers(traceback: str) -> list[str]:
    """Name the owner of each frame that may have asked, the innermost first."""
    callers = []
    for frame in _FRAME.finditer(traceback):
        path, place = frame["path"], frame["place"] or ""
        if "__getattr__" in place:
            continue
        if installed := _INSTALLED.search(path):
            callers.append(_package_of(re.sub(r"[/\\]+", ".", installed[1])))
        elif "transformers_modules" in path:
            callers.append(_THE_MODELS_CODE)
        elif place and not _OF_PYTHON.search(path):
            callers.append(_THE_PROGRAM)
    return [name for name in reversed(callers) if name not in GO_BETWEENS]


def _is_own_holder(lack: Lack, lacker: str, callers: list[str]) -> bool:
    """Tell whether the class or function that lacks it is most likely the user's own."""
    # One's own code seldom gets a keyword that it does not take.
    is_a_packages = lacker or (lack.call and lack.name)
    return callers[:1] == [_THE_PROGRAM] and not is_a_packages


def _is_own_module(catalog: Catalog, lack: Lack, traceback: str, message: str) -> bool:
    """Tell whether a path in the log shows that the module which lacks it is the user's own."""
    if lack.is_whole_module or _is_known(catalog, lack.module):
        return False
    if path := re.match(r"[^()]{1,500}' \((?!most likely)([^)]*)", message):
        return "-packages" not in path[1]
    top_level = lack.module.partition(".")[0]
    paths = [frame["path"] for frame in _FRAME.finditer(traceback)]
    return any(top_level in re.split(r"[/\\]", path) for path in paths if "-packages" not in path)


def version_checks(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Yield what may be the name of a package whose version the text says is wrong."""
    for match in filter(None, (pattern.search(text) for pattern in _VERSION_CHECKS)):
        yield canonicalize_name(match["name"]).replace("pytorch", "torch"), match


def refused_versions(catalog: Catalog, text: str) -> Iterator[Finding]:
    """Yield a cause where a package has checked another's version, and found it wrong."""
    for name, match in version_checks(text):
        # Loose words can also be about a program or a file format.
        if match.re is not _VERSION_CHECKS[0] and not _is_known(catalog, name.replace("-", "_")):
            continue
        callers = blame.packages_before(catalog, text, match.start())
        asker = next((caller for caller in callers if caller != name), "")
        about = {"package": asker, "who": asker or phrase("the-program"), "found": name}
        yield note(Code.UNMET_DEPENDENCY, "in-log", required=match["wanted"].strip(), **about)
        return


def _is_known(catalog: Catalog, module: str) -> bool:
    """Tell whether the module is from a package that some manifest describes."""
    name = canonicalize_name(module.partition(".")[0])
    is_described = catalog.framework_of(name) or releases_of(catalog, name) or modules_of(name)
    return bool(project_of(module) or is_described or module in catalog.known_errors.modules)


def _lacker(lack: Lack, traceback: str, callers: list[str]) -> str:
    """Name the package that lacks it, or return "" if the log does not show which."""
    if lack.holder and not lack.module:
        # The failing line may reach the object through its package, as in jax.config.name.
        last = lack.holder if lack.call else lack.name
        reached = re.findall(rf"(?<![\w.])(\w+(?:\.\w+)*)\.{last}\b", traceback[-400:])
        # One word before an attribute is most often a variable.
        reached = [each for each in reached if lack.call or "." in each]
        by_its_package = project_of(reached[-1]) if reached else ""
        # A decorator passes the arguments on to a function of its own package.
        by_its_wrapper = ""
        if callers and _WRAPPER.search(traceback[-400:]) and not callers[0].startswith("<"):
            by_its_wrapper = callers[0]
        return by_its_package or project_of_class(lack.holder) or by_its_wrapper
    if lack.module.partition(".")[0] in sys.stdlib_module_names:
        return "Python"
    return _package_of(lack.module)


def _package_of(module: str) -> str:
    """A module that no table has stands for its package. That is for reading, not installing."""
    return project_of(module) or canonicalize_name(module.partition(".")[0]).strip("-")
