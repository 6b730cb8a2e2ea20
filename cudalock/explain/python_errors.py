"""This module names both sides where one package lacks what another asked of it."""

import re
import sys
from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from cudalock.explain import blame
from cudalock.explain.lacks import Lack, lacks
from cudalock.findings import Code, Finding, note, phrase
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.dependants import releases_of
from cudalock.manifests.modules import modules_of, project_of, project_of_class

_FRAME = re.compile(r"(?:site|dist)-packages[/\\]+((?:\w+[/\\]+)*\w+)\.py\b")
_NAME = r"'?\b(?P<name>[A-Za-z][\w-]{1,60})'?"
_RANGE = r"(?P<wanted>(?:[<>=]=|[<>]) ?v?\d[\w.]{0,20}\b(?:, ?[<>!=]{1,2}\d[\w.]{0,20}\b){0,5})"
_OR_SO = r"(?P<wanted>v?\d[\d.]{0,20}\+? or (?:later|higher|newer|above|greater|less|lower))"
_VERSION_CHECKS = [
    re.compile(pattern)
    for pattern in (
        rf"{_NAME} ?{_RANGE}'? is required",
        rf"Error: .{{0,200}}?(?:[Rr]equires?|[Nn]eeds) {_NAME} (?:version )?{_OR_SO}",
        rf"Error: .{{0,200}}?(?:[Rr]equires?|[Nn]eeds|install) {_NAME} ?(?:version )?{_RANGE}",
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
        modules = [re.sub(r"[/\\]+", ".", path) for path in _FRAME.findall(traceback)]
        callers = [_package_of(module) for module in reversed(modules)]
        lacker = _lacker(lack, traceback)
        asker = next((name for name in callers if name not in (lacker, *GO_BETWEENS)), "")
        # With no package on either side, it is a mistake in the user's own code.
        is_installed = "-packages" in text[position : position + 300].partition(")")[0]
        is_known = lack.holder or is_installed or _is_known(catalog, lack.module)
        if asker:
            adds_something = named.isdisjoint((asker, lacker))
        else:
            adds_something = bool(is_known) and not has_a_cause
        if not (lacker and adds_something):
            continue
        about = {"package": asker or lacker, "who": asker or phrase("the-program")}
        about["required"] = str(lack)
        if lack.is_whole_module and "setup.py" in traceback and not asker:
            yield note(Code.BUILD_FAILED, "undeclared-in-log", **about)
        elif lack.is_whole_module and "." not in lack.module:
            project = project_of(lack.module)
            yield note(Code.IMPORT_FAILED, "no-module", project=project, **about)
        else:
            yield note(Code.IMPORT_FAILED, "no-name", found=lacker, **about)


def refused_versions(catalog: Catalog, text: str) -> Iterator[Finding]:
    """Yield a cause where a package has checked another's version, and found it wrong."""
    for match in filter(None, (pattern.search(text) for pattern in _VERSION_CHECKS)):
        name = canonicalize_name(match["name"]).replace("pytorch", "torch")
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
    return bool(project_of(module) or is_described)


def _lacker(lack: Lack, traceback: str) -> str:
    if lack.holder:
        # The failing line may reach the object through its package, as in jax.config.name.
        reached = re.findall(rf"(?<![\w.])(\w+(?:\.\w+)+)\.{lack.name}\b", traceback[-400:])
        by_its_package = project_of(reached[-1]) if reached and lack.name else ""
        return by_its_package or project_of_class(lack.holder)
    if lack.module.partition(".")[0] in sys.stdlib_module_names:
        return "Python"
    return _package_of(lack.module)


def _package_of(module: str) -> str:
    """A module that no table has stands for its package. That is for reading, not installing."""
    return project_of(module) or canonicalize_name(module.partition(".")[0]).strip("-")
