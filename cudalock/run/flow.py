"""This flow finds the variables under which an environment's own CUDA libraries win."""

import hashlib
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.findings import Code, Finding, warning
from cudalock.host import read_host
from cudalock.prefixes.activation import activated, activation_lines
from cudalock.prefixes.library_links import make_links
from cudalock.prefixes.location import chosen_prefix, is_environment
from cudalock.prefixes.state import read_state
from cudalock.run import preloads
from cudalock.run.survey import Library, Survey, survey_of

_CXX_RUNTIME = ("libgcc_s.so.1", "libstdc++.so.6")


@dataclass(frozen=True)
class Launch:
    prefix: Path
    # Each comes after all that it needs.
    libraries: list[Path]
    # Variable -> what goes in front of its value once the environment is active.
    prepends: dict[str, list[str]]
    findings: list[Finding]
    # This is a whole environment for the program.
    variables: dict[str, str]

    def exports(self) -> list[str]:
        """Return lines for sh, which keep whatever the variables hold when the lines run."""
        return activation_lines(self.prefix, {}) + [
            f'export {name}={shlex.quote(":".join(values))}"${{{name}:+:${name}}}"'
            for name, values in self.prepends.items()
        ]


def ordered_libraries(prefix: Path | None = None) -> list[Path]:
    """Return the environment's CUDA libraries in an order in which they can be opened."""
    prefix, _ = chosen_prefix(prefix, os.environ)
    return [Path(library.path) for library in survey_of(prefix, os.environ).ordered]


def launch(
    prefix: Path,
    command: Sequence[str] = (),
    *,
    preload: bool | None = None,
    variables: Mapping[str, str] = os.environ,
) -> Launch:
    """Prepare to start the command. Unless `preload` says, only what is shadowed is preloaded."""
    host = read_host(with_gpus=False)
    if not (host.glibc and host.platform):
        if not is_environment(prefix):
            raise BadInput(f"{prefix} is not a venv or conda prefix", "Name its folder.")
        return Launch(prefix, [], {}, [], activated(prefix, variables))
    if {":", ";"} & set(str(prefix)):
        message = f"{prefix} has a colon or semicolon, which no search path can hold"
        raise BadInput(message, "Move it.")
    survey = survey_of(prefix, variables)
    findings = list(survey.findings)
    if not (survey.ordered or read_state(prefix)):
        findings.append(warning(Code.MISSING_LIBRARY, "none-to-put-first", prefix=prefix))
    active = activated(prefix, variables)
    prepends = {"PATH": [str(prefix / "bin")], "LD_LIBRARY_PATH": _folders(prefix, survey)}
    if preload is None:
        forced = preloads.shadowed(survey, command, _prepended(prepends, active))
    else:
        forced = survey.ordered if preload else []
    if forced and " " in str(prefix):
        # LD_PRELOAD cannot hold such a path, so the loader has to search for each name.
        prepends["LD_PRELOAD"] = [library.soname for library in forced]
        findings.append(warning(Code.UNCHECKED, "space-in-prefix", prefix=prefix))
    else:
        prepends["LD_PRELOAD"] = _cxx_runtime(prefix, forced) + [each.path for each in forced]
    prepends = {name: values for name, values in prepends.items() if values}
    libraries = [Path(library.path) for library in survey.ordered]
    return Launch(prefix, libraries, prepends, findings, _prepended(prepends, active))


def _prepended(prepends: Mapping[str, list[str]], variables: Mapping[str, str]) -> dict[str, str]:
    result = dict(variables)
    for name, values in prepends.items():
        # An empty element of a path would mean the current folder.
        present = variables[name].split(":") if variables.get(name) else []
        if values:
            result[name] = ":".join(dict.fromkeys([*values, *present]))
    return result


def _folders(prefix: Path, survey: Survey) -> list[str]:
    """Return the folders for the library path. Links stand in for conda's lib folder."""
    folders = list(dict.fromkeys(Path(library.path).parent for library in survey.ordered))
    if prefix / "lib" not in folders:
        return list(map(str, folders))
    # The lock's modules take a tenth of `run`'s time to import.
    from cudalock.lockfile.names import LINKS_FOLDER

    in_lib = [path for path in map(Path, survey.paths) if path.parent == prefix / "lib"]
    links = prefix / LINKS_FOLDER
    if not all((links / path.name).exists() for path in in_lib):
        # The prefix may be someone else's, or read-only.
        from cudalock.indexes.cache import cache_folder

        name = hashlib.sha256(os.fsencode(prefix)).hexdigest()[:16]
        links = cache_folder().resolve() / "library-links" / name
        make_links(links, in_lib)
    return [str(links if folder == prefix / "lib" else folder) for folder in folders]


def _cxx_runtime(prefix: Path, forced: list[Library]) -> list[str]:
    """Return conda's C++ libraries, lest a preload bring in the system's older ones first."""
    needed = {name for library in forced for name in library.needed}
    paths = [prefix / "lib" / name for name in _CXX_RUNTIME if name in needed]
    return [str(path) for path in paths if path.exists()]
