"""This module gives a lock's environments the same versions, and says where they still differ."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from packaging.version import Version

from cudalock.findings import Code, Finding, note, phrase
from cudalock.lockfile import Environment
from cudalock.project import preferences, upgrades
from cudalock.resolve.context import Context
from cudalock.resolve.environment import LockedEnvironment, lock_environment

_ROUNDS = 3


def lock_together(
    contexts: list[Context], on_refusal: Callable[[list[Finding]], None] | None
) -> list[LockedEnvironment]:
    """Lock each environment, with the others' versions of ordinary packages where it can."""
    contexts = list(contexts)
    results = [lock_environment(context, on_refusal=on_refusal) for context in contexts]
    _share_frameworks(contexts, results)
    own = [context.preferences for context in contexts]
    for _ in range(_ROUNDS if len(contexts) > 1 else 0):
        before = [result.environment for result in results]
        for position, shared in enumerate(preferences.shared(contexts[0].catalog, before, own)):
            if not preferences.already_meets(before[position], shared):
                context = dataclasses.replace(contexts[position], preferences=shared)
                results[position] = lock_environment(context)
        if before == [result.environment for result in results]:
            break
    return results


def _share_frameworks(contexts: list[Context], results: list[LockedEnvironment]) -> None:
    """Step those that ask for it back to the oldest of their versions, until all have the same."""
    members = [position for position, each in enumerate(contexts) if each.spec.same_framework]
    while True:
        versions = {position: _versions(results[position].environment) for position in members}
        oldest: dict[str, Version] = {}
        for own in versions.values():
            oldest |= {name: min(found, oldest.get(name, found)) for name, found in own.items()}
        ahead = {
            position: {name: f"<={oldest[name]}" for name in own if own[name] > oldest[name]}
            for position, own in versions.items()
        }
        if not any(ahead.values()):
            return
        for position, ranges in ahead.items():
            if not ranges:
                continue
            context, environment = contexts[position], results[position].environment
            evidence = phrase("by-same-framework")
            bounds = upgrades.bounds(context.catalog, ranges, environment, evidence)
            contexts[position] = dataclasses.replace(context, learned=(*context.learned, *bounds))
            results[position] = lock_environment(contexts[position])
            if _versions(results[position].environment) == versions[position]:
                return


def _versions(environment: Environment) -> dict[str, Version]:
    """Return the listed frameworks' versions, without the part that names a CUDA build."""
    return {name: Version(Version(text).public) for name, text in environment.frameworks.items()}


def untested_frameworks(environments: Sequence[Environment]) -> Iterator[Finding]:
    """Yield a note for each GPU environment whose framework's version no CPU environment has."""
    on_the_cpu = [each for each in environments if not each.support]
    for environment in (each for each in environments if each.support):
        for name, version in _versions(environment).items():
            testers = [each for each in on_the_cpu if name in each.frameworks]
            if testers and all(_versions(each)[name] != version for each in testers):
                about = {"name": testers[0].name, "found": _versions(testers[0])[name]}
                others = {"package": name, "other": environment.name, "required": version}
                yield note(Code.ENVIRONMENTS_DIFFER, "untested", **about, **others)
                # Its companions move with it.
                break
