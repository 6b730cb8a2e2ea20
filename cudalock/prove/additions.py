"""This module finds the package that has a missing module.

A stranger may own the project that has a module's name, so that name is never taken for it. A
package is added only if a caller declares it under an extra, the project tells its readers to
install it, or the shipped table has the module.
"""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.lockfile import THE_SPEC
from cudalock.manifests.modules import modules_of, project_of
from cudalock.prove.blame import Blamed
from cudalock.prove.contents import PrefixFiles
from cudalock.prove.releases import Releases

_MOST_WHEELS_READ = 15


def providers(
    fault: Blamed, contents: PrefixFiles, releases: Releases, projects_own: Iterable[Requirement]
) -> Iterator[Requirement]:
    """Yield the packages that may be added for the fault, the likeliest first.

    `projects_own` are those that the user's project names and does not require.
    """
    lack, installed = fault.raised.lack, contents.distributions
    if lack and not lack.is_whole_module:
        return
    optional = list(projects_own) if fault.asker == THE_SPEC else []
    for name in (fault.asker, *fault.callers):
        if name in installed:
            optional += installed[name].optional_requirements
    declared: dict[str, Requirement] = {}
    for each in optional:
        if canonicalize_name(each.name) not in installed and not each.url:
            declared.setdefault(canonicalize_name(each.name), each)

    if lack is None:
        # The package may have caught the failed import, and named what it wants.
        words = re.findall(r"[A-Za-z][\w-]*\w", fault.raised.message[:1000])
        if re.search(r"(?i)install|requires|metadata|not found", fault.raised.message):
            named = dict.fromkeys(map(canonicalize_name, words))
            yield from (declared[name] for name in named if name in declared)
        return

    module = fault.missing or lack.module
    known = project_of(module)
    if known in declared:
        yield declared[known]
        return
    by_likeness = sorted(declared, key=lambda name: -SequenceMatcher(None, name, module).ratio())
    for name in by_likeness[:_MOST_WHEELS_READ]:
        if _has_module(releases, declared[name], module):
            yield declared[name]
    if known and known not in installed and releases.exists(known):
        yield Requirement(known)


def _has_module(releases: Releases, requirement: Requirement, module: str) -> bool:
    name = canonicalize_name(requirement.name)
    modules = list(modules_of(name))
    if not modules:
        wheel = releases.newest_wheel(name, requirement.specifier)
        if wheel is None:
            # Only a build could tell, and a caller has vouched for the project.
            return name == canonicalize_name(module.partition(".")[0])
        modules = list(releases.modules_in(wheel))
    return any(f"{module}.".startswith(f"{each}.") for each in modules)
