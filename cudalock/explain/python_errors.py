"""This module names both sides where one package lacks what another asked of it."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cudalock.explain import blame
from cudalock.explain.lacks import CONSTRUCTORS, Lack, lacks
from cudalock.findings import Code, Finding, note, phrase
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.modules import project_of, project_of_class

_SOURCE_FILE = re.compile(r"(?<![^\s'])[^\s']{1,400}(?=\.py\b)")
_WRAPPER = re.compile(r"(?<!forward_call)\(\*args, \*\*kw\w*\)[ ~^]*TypeError: $")
_MOST_EXPLAINED = 5


@dataclass(frozen=True)
class _Request:
    lack: Lack
    # These are the text before the error's own words, and the text from them on.
    traceback: str
    message: str
    callers: list[str]
    # Each is empty if it is no package, or the log does not show which.
    asker: str
    lacker: str
    who: str


def unmet_requests(catalog: Catalog, text: str, causes: Sequence[Finding]) -> Iterator[Finding]:
    """Yield a cause for each such error in a flattened log, if it adds to what is explained."""
    for lack, position in list(lacks(text).items())[:_MOST_EXPLAINED]:
        request = _request(lack, text, position)
        if _adds_nothing(catalog, request, causes):
            continue
        if lack.is_whole_module and (absent := _absent_module(catalog, request)):
            yield absent
        elif request.lacker or not causes:
            yield _absent_name(request)


def _request(lack: Lack, text: str, position: int) -> _Request:
    traceback = blame.traceback_before(text, position)
    callers = blame.callers(traceback)
    lacker = _lacker(lack, traceback, callers)
    asker, who = blame.asker_among(callers, lacker)
    return _Request(lack, traceback, text[position : position + 2000], callers, asker, lacker, who)


def _adds_nothing(catalog: Catalog, request: _Request, causes: Sequence[Finding]) -> bool:
    if request.asker:
        named = {each.package for each in causes} - {""}
        return request.asker in named or request.lacker in named
    if causes:
        return True
    if request.lack.holder:
        return _is_own_holder(request)
    return _is_own_module(catalog, request)


def _absent_module(catalog: Catalog, request: _Request) -> Finding | None:
    """Return None for a part of a package, which is like any other name that the package lacks."""
    module = request.lack.module
    about = {"package": request.asker or request.lacker, "who": request.who, "required": module}
    if module in sys.stdlib_module_names:
        return note(Code.IMPORT_FAILED, "not-in-this-python", **about)
    if "setup.py" in request.traceback and not request.asker:
        return note(Code.BUILD_FAILED, "undeclared-in-log", **about)
    if "." in module:
        return None
    if request.asker or blame.is_known(catalog, module):
        return note(Code.IMPORT_FAILED, "no-module", project=project_of(module), **about)
    return note(Code.IMPORT_FAILED, "no-own-module", **about)


def _absent_name(request: _Request) -> Finding:
    lack, lacker = request.lack, request.lacker
    about = {"package": request.asker or lacker, "who": request.who, "required": str(lack)}
    # A lazy module raises the error in its own frames, whoever asked.
    asks_itself = request.callers[:1] == [lacker] and "getattr" not in request.traceback[-1500:]
    if asks_itself and not (request.asker or lack.holder):
        return note(Code.IMPORT_FAILED, "lacks-its-own", **about)
    if lacker:
        return note(Code.IMPORT_FAILED, "no-name", found=lacker, **about)
    holder = phrase("a-class") if lack.holder in CONSTRUCTORS else lack.holder
    if lack.call and not lack.name:
        return note(Code.IMPORT_FAILED, "other-arguments", holder=holder, **about)
    return note(Code.IMPORT_FAILED, "no-name-in-holder", holder=holder, **about)


def _is_own_holder(request: _Request) -> bool:
    """Tell whether the class or function that lacks it is most likely the user's own."""
    # One's own code seldom gets a keyword that it does not take.
    is_a_packages = request.lacker or (request.lack.call and request.lack.name)
    return request.callers[:1] == [blame.THE_PROGRAM] and not is_a_packages


def _is_own_module(catalog: Catalog, request: _Request) -> bool:
    """Tell whether a path in the log shows that the module which lacks it is the user's own."""
    lack = request.lack
    if lack.is_whole_module or blame.is_known(catalog, lack.module):
        return False
    if path := re.match(r"[^()]{1,500}' \((?!most likely)([^)]*)", request.message):
        return "-packages" not in path[1]
    top_level = lack.module.partition(".")[0]
    paths = _SOURCE_FILE.findall(request.traceback)
    return any(top_level in re.split(r"[/\\]", path) for path in paths if "-packages" not in path)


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
    return blame.package_of(lack.module)
