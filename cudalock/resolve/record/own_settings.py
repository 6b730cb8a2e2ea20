"""This module says what a lock and its files lack because an address is one person's own."""

from collections.abc import Iterator

from cudalock.findings import Code, Finding, note
from cudalock.formats.write.pip_files import variables_in, without_address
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
