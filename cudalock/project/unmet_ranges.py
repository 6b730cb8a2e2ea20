"""This module finds pins of one lock that exclude each other, as after a merge of two branches."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from cudalock.findings import Code, Finding, error
from cudalock.findings.finding import in_environment
from cudalock.lockfile import Environment


def unmet_ranges(environment: Environment) -> Iterator[Finding]:
    for asker, required, found in (*_of_wheels(environment), *_of_conda(environment)):
        unmet = error(Code.EDITED_OUTPUT, "unmet", asker=asker, required=required, found=found)
        yield in_environment(environment.name, unmet)


def _of_wheels(environment: Environment) -> Iterator[tuple[str, str, str]]:
    versions = {name: v for package in environment.conda for name, v in package.provides.items()}
    versions |= {package.name: package.version for package in environment.pypi}
    for package in environment.pypi:
        for text in package.requires:
            name, _, specifier = text.partition(" ")
            if versions.get(name) and not SpecifierSet(specifier).contains(versions[name], True):
                yield f"{package.name} {package.version}", text, f"{name} {versions[name]}"


def _of_conda(environment: Environment) -> Iterator[tuple[str, str, str]]:
    if not environment.conda:
        return
    from cudalock.indexes.conda.match_specs import parse_match_spec

    versions = {package.name: package.version for package in environment.conda}
    for package in environment.conda:
        # A dependency under a condition may not apply.
        for text in (each for each in package.depends if "[" not in each and ";" not in each):
            needed = parse_match_spec(text)
            if needed.name in versions and not needed.admits(versions[needed.name]):
                found = f"{needed.name} {versions[needed.name]}"
                yield f"{package.name} {package.version}", text, found
