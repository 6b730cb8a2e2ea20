"""This module says what a lock and its files lack because an address is one person's own."""

from collections.abc import Iterator

from cudalock.findings import Code, Finding, error, note
from cudalock.formats.write.pip_files import variables_in, without_address
from cudalock.indexes.pypi.pages import parse_version
from cudalock.lockfile import Environment
from cudalock.resolve.solved import Solved


def notes(solved: Solved, environment: Environment) -> Iterator[Finding]:
    for each in solved.wheels:
        if each.file and not each.url and solved.finder.source_of(each.name, each.file).setting:
            yield note(Code.OWN_SETTINGS, "extra-source", package=each.name)
    if names := without_address(environment.pypi):
        file = "conda-lock.yml" if environment.conda else "pylock.toml"
        yield note(Code.OWN_SETTINGS, "no-address", file=file, names=names)
    named = {p.channel: p.url for p in environment.conda if p.follows_settings}
    for channel, url in named.items():
        for variable in variables_in([url]):
            yield note(Code.OWN_SETTINGS, "channel", name=channel, variable=variable)


def fallen_through(old: Environment, new: Environment, solved: Solved) -> Iterator[Finding]:
    """Refuse the main index's package in place of one that a teammate's own source supplied."""
    earlier = {p.name: p for p in old.pypi if p.follows_settings and not p.url}
    for package in new.pypi:
        was = earlier.get(package.name)
        if was is None or was.sha256 == package.sha256 or not package.follows_settings:
            continue
        has_changed_source = bool(package.url) or (was.by_url and not package.by_url)
        if not has_changed_source or package.name in solved.context.spec.package_indexes:
            continue
        listed = solved.finder.page(was.name).files_of(parse_version(was.version))
        if not any(file.sha256 == was.sha256 for file in listed):
            yield error(Code.AMBIGUOUS_SOURCE, "was-elsewhere", package=was.name, found=was.file)
