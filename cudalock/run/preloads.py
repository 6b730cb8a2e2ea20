"""This module picks the libraries to preload: those for which the library path is not enough.

The library path beats RUNPATH and the system's copies. Only a preload beats RPATH or another
preload, but every child process then pays for it.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from cudalock.host import read_host
from cudalock.run.survey import Library, Survey

# A launcher, such as srun or mpirun, names the real program among its first arguments.
_MOST_ARGUMENTS = 40


def shadowed(survey: Survey, command: Sequence[str], variables: Mapping[str, str]) -> list[Library]:
    """Return the libraries that another copy would beat, after the libraries that they need."""
    if not survey.ordered:
        return []
    folders = [*survey.rpath_folders, *_rpath_folders(command, variables)]
    preloaded = [Path(p) for p in variables.get("LD_PRELOAD", "").replace(":", " ").split()]
    wanted: set[str] = set()
    for library in reversed(survey.ordered):
        rivals = [Path(folder, library.soname) for folder in folders]
        rivals += [path for path in preloaded if path.name.startswith(library.soname)]
        is_beaten = any(_is_another_file(rival, library.path) for rival in rivals)
        if is_beaten or library.soname in wanted:
            wanted.update((library.soname, *library.needed))
    return [library for library in survey.ordered if library.soname in wanted]


def _is_another_file(rival: Path, own: str) -> bool:
    return os.access(rival, os.R_OK) and not rival.samefile(own)


def _rpath_folders(command: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """Return the RPATH folders of the programs that the command names, and of their libraries."""
    from cudalock.linking.elf import Unreadable
    from cudalock.linking.elf_files import ElfFiles
    from cudalock.linking.loader import Process
    from cudalock.linking.search_paths import host_settings

    settings, files = (
        host_settings(read_host(with_gpus=False).platform or "", variables),
        ElfFiles(),
    )
    folders = []
    for word in command[:_MOST_ARGUMENTS]:
        path = shutil.which(word, path=variables.get("PATH"))
        try:
            program = files.at(path) if path else None
            if not (path and program):
                continue
            process = Process(files, settings, program, path, lambda _: {})
        except Unreadable:
            continue
        for loaded in process.start.scope:
            if loaded.file.dynamic.runpath is None:
                folders += settings.folders(loaded.file.dynamic.rpath, loaded.origin)
    return folders
