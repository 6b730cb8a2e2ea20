"""This module works out from a failure who asked for something, and who may be at fault."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from cudalock.explain.blame import GO_BETWEENS
from cudalock.explain.lacks import CONSTRUCTORS
from cudalock.explain.log import flattened
from cudalock.explain.stated_needs import PIP_INSTALL, version_checks
from cudalock.lockfile import THE_SPEC
from cudalock.manifests.modules import project_of
from cudalock.prove.contents import PrefixFiles
from cudalock.prove.tracebacks import Frame, Raised
from cudalock.prove.trials import Trial

_STANDARD_LIBRARY = re.compile(r"/lib/python[\d.t]+/(?!site-packages)")
_MOST_SEARCHED = 40
_MOST_NAMED = 3


@dataclass(frozen=True)
class Blamed:
    trial: Trial
    raised: Raised
    # This is the distribution whose code asked, or THE_SPEC.
    asker: str
    # These are the other distributions in the traceback, from the inside out.
    callers: tuple[str, ...] = ()
    # This installed distribution lacks what was asked for. It is empty unless that is certain.
    lacker: str = ""
    # No installed distribution has this module.
    missing: str = ""
    # The asker says to install it with these extras, which bring something that is absent.
    extras: tuple[str, ...] = ()
    # Each is an asker and a package that may not suit it, the likeliest first.
    suspects: tuple[tuple[str, str], ...] = ()
    # The trial fails only after these have run in the same process.
    after: tuple[Trial, ...] = ()
    passes_alone: bool = False

    @property
    def identity(self) -> tuple[str, ...]:
        """This stays the same while the fault does, whichever versions are installed."""
        if lack := self.raised.lack:
            return (str(lack),)
        words = re.sub(r"\b_Z\w+|[\d.]+|\S+\.so\S*", "", self.raised.line)
        # Releases reword the rest of a message.
        return self.raised.kind, self.asker, *words.split()[:3]

    @property
    def packages(self) -> set[str]:
        suspected = (name for pair in self.suspects for name in pair)
        return {self.asker, self.lacker, *self.callers, *suspected} - {"", THE_SPEC}


def blame(trial: Trial, raised: Raised, contents: PrefixFiles) -> Blamed:
    owners = [contents.owner_of_file(frame.file) for frame in raised.frames]
    chain = [name for name in dict.fromkeys(owners) if name and name not in GO_BETWEENS]
    if trial.owner not in chain:
        chain.append(trial.owner)
    named = _named_at_the_failure(trial, raised, owners)

    lacker, missing = _lacker(raised, contents, chain, named)
    others = [name for name in chain if name != lacker]
    # A package that lacks a module of its own is broken, whoever imports it.
    asks_itself = bool(missing) and chain[0] == lacker
    if lacker and others and not asks_itself:
        suspects = ((others[0], lacker),)
        return Blamed(trial, raised, others[0], tuple(others[1:]), lacker, suspects=suspects)
    if missing and not lacker:
        return Blamed(trial, raised, chain[0], tuple(chain[1:]), missing=missing)

    if trial.suspect and chain == [trial.owner]:
        suspects = ((trial.owner, trial.suspect),)
        return Blamed(trial, raised, trial.owner, lacker=trial.suspect, suspects=suspects)

    message = flattened(raised.message[:1000])
    if extras := _extras_asked_for(message, chain[0], contents):
        return Blamed(trial, raised, chain[0], tuple(chain[1:]), extras=extras)
    for checked, _, _ in version_checks(message, lambda name: name in contents.distributions):
        # The package has said what it needs, so its callers are not to blame.
        if checked in contents.distributions and chain[0] not in (checked, THE_SPEC):
            suspects = ((chain[0], checked),)
            return Blamed(trial, raised, chain[0], tuple(chain[1:]), checked, suspects=suspects)

    in_source = [owner for owner in map(contents.owner_of_module, named) if owner]
    if chain == [THE_SPEC] and in_source:
        # The user's own code has failed, on what one of these packages gave it.
        used = list(dict.fromkeys(in_source))[:_MOST_NAMED]
        return Blamed(trial, raised, used[0], (*used[1:], THE_SPEC))
    asker = chain[0]
    pairs = [(asker, name) for name in _named_in_message(raised.message, contents)]
    # The innermost package may be sound, and be used in a way that it no longer allows.
    if chain[1:] and chain[1] != THE_SPEC:
        pairs.append((chain[1], asker))
    pairs += [(asker, name) for name in in_source[:_MOST_NAMED]]
    distinct = tuple(pair for pair in dict.fromkeys(pairs) if pair[0] != pair[1])
    return Blamed(trial, raised, asker, tuple(chain[1:]), suspects=distinct)


def _lacker(
    raised: Raised, contents: PrefixFiles, chain: list[str], named: list[str]
) -> tuple[str, str]:
    """Return the distribution that lacks what was asked for, and the module if that is absent."""
    lack = raised.lack
    if lack is None or lack.holder in CONSTRUCTORS:
        return "", ""
    if lack.holder:
        return _definer(lack.holder, contents, chain, named), ""
    if not lack.is_whole_module:
        return contents.owner_of_module(lack.module), ""
    # Python names only the first part that is absent, which may be a namespace.
    longer = (name for name in named if name.startswith(f"{lack.module}."))
    wanted = next(longer, lack.module)
    owner, project = contents.owner_of_module(lack.module), project_of(wanted)
    is_inside_owner = project == project_of(lack.module.rpartition(".")[0])
    if project and not is_inside_owner:
        owner = project if project in contents.distributions else ""
    return owner, wanted


def _extras_asked_for(message: str, asker: str, contents: PrefixFiles) -> tuple[str, ...]:
    """Name the asker's own extras that its error says to install, and that are not installed."""
    installed = contents.distributions
    if asker not in installed:
        return ()
    named: list[str] = []
    for advice in re.finditer(PIP_INSTALL, message):
        if canonicalize_name(advice["name"]) == asker and advice["extras"]:
            named += advice["extras"].strip("[]").split(",")
    optional = installed[asker].optional_requirements
    absent = [each for each in optional if canonicalize_name(each.name) not in installed]
    wanted = []
    for extra in dict.fromkeys(named):
        if any(contents.interpreter.applies(each, extra) for each in absent):
            wanted.append(extra)
    return tuple(wanted)


def _definer(holder: str, contents: PrefixFiles, chain: list[str], named: list[str]) -> str:
    """Name the distribution that defines a class or function, among those near the failure."""
    installed = contents.distributions
    near = [*map(contents.owner_of_module, named), *chain]
    for name in chain:
        if name in installed:
            near += [canonicalize_name(each.name) for each in installed[name].requirements]
    candidates = [name for name in dict.fromkeys(near) if name in installed]
    return next((n for n in candidates[:_MOST_SEARCHED] if installed[n].defines(holder)), "")


def _named_in_message(message: str, contents: PrefixFiles) -> list[str]:
    """Name the installed distributions that an error speaks of, as in "requires NumPy 1.x"."""
    text = re.sub(r"\S*/\S*", "", message[:1000].partition(":")[2])
    found = []
    for word in re.findall(r"[A-Za-z][\w-]+", text):
        name = canonicalize_name(word)
        for spelling in (name, name.removeprefix("py")):
            if spelling in contents.distributions:
                found.append(spelling)
    # The C++ names of a framework do not spell it out.
    if re.search(r"\b_Z\w*(3c10|2at\d|5torch)", message):
        found.append("torch")
    return [name for name in dict.fromkeys(found) if name in contents.distributions][:_MOST_NAMED]


def _named_at_the_failure(trial: Trial, raised: Raised, owners: list[str]) -> list[str]:
    """Return the dotted names that the failing line imports, or uses from an import."""
    for frame, owner in zip(raised.frames, owners, strict=True):
        is_pythons = frame.file.startswith("<frozen") or _STANDARD_LIBRARY.search(frame.file)
        if is_pythons or owner in GO_BETWEENS:
            continue
        if names := list(_names_in_frame(frame, is_users=not owner)):
            return names
        if owner:
            return []
    statement = re.sub(r"from ([\w.]+) import (\w+)", r"\1.\2", trial.statement)
    words = re.findall(r"[A-Za-z_][\w.]*", statement)
    return [word for word in words if word not in ("import", "python")]


def _names_in_frame(frame: Frame, *, is_users: bool) -> Iterator[str]:
    """Where the user's own line names no import, any import of that file may be the cause."""
    imported: dict[str, str] = {}
    used = []
    for node in frame.nodes():
        if isinstance(node, ast.Name) and node.lineno == frame.line:
            used.append(node.id)
        if isinstance(node, ast.Import):
            names = {each.asname or each.name.partition(".")[0]: each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names = {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
        else:
            continue
        imported |= names
        if node.lineno == frame.line:
            used += names
    used = [name for name in used if name in imported]
    yield from (imported[name] for name in used or (imported if is_users else ()))
