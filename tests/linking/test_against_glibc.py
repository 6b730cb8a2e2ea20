"""The model and the real loader, on random layouts of small libraries."""

import os
import random
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from cudalock.linking import search_paths
from cudalock.linking.elf_files import ElfFiles
from cudalock.linking.loader import Process
from cudalock.linking.search_paths import host_settings
from tests.linking.toolchain import for_another_machine

LAYOUTS = 600
FOLDERS = ("one", "two", "three", "deep/four")
RUN_PATHS = (
    *("$ORIGIN", "$ORIGIN/../one", "${ORIGIN}/../two", "$ORIGIN/../three:$ORIGIN/../one"),
    *("$ORIGIN/../two:$ORIGIN/../deep/four", "$ORIGIN/../absent::$ORIGIN/../two", "three"),
)
TWO_VERSIONS = "V1 { global: old; }; V2 { global: new; } V1;"
COMPLAINTS = {
    "not-found": r"(\S+): cannot open shared object file: No such",
    "unreadable": r"([^/\s]+): (?:file too short|invalid ELF header)",
    "version": r"version `(\w+)' not found",
    "symbol": r"undefined symbol: (\w+)",
}


@pytest.fixture(scope="module")
def pool(gcc):
    """Builds of libtop, which needs libmid and perhaps libbase; libmid, which needs libbase."""
    chance = random.Random(0)

    def paths():
        return chance.choice(
            [{}, *({tag: chance.choice(RUN_PATHS)} for tag in ("rpath", "runpath"))]
        )

    def base(exports, versions=None, soname="libbase.so.1", **details):
        return gcc.library(soname, exports, versions=versions, **details)

    plain, versioned = base(["old", "new"]), base(["old", "new"], TWO_VERSIONS)
    retired = '__asm__(".symver was_new, new@V2");'
    bases = [
        *(plain, plain, versioned, versioned, base(["old"])),
        base(["old"], "V1 { global: *; };"),
        base(["old", "new"], "V1 { global: *; };"),
        base(["old", "other"], "V1 { global: old; }; V2 { global: other; } V1;"),
        base(["old", "new"], "V1 { global: old; }; V2 { } V1;"),
        base(["old", "was_new"], TWO_VERSIONS, source=retired),
        base(["old", "new"], TWO_VERSIONS, soname="libbase.so.2"),
        base(["old", "new"], soname=""),
    ]

    def user(soname, exports, needs):
        uses = chance.choice([{"imports": ["old"]}, {"imports": ["new"]}, {"weak": ["new"]}])
        if chance.random() < 0.15:
            uses = {"imports": ["loose"]}
        return gcc.library(soname, exports, needs=needs, **uses, **paths())

    mids = [user("libmid.so.1", [], [chance.choice([plain, versioned])]) for _ in range(14)]
    mid = gcc.library("libmid.so.1")
    needs = ([mid], [mid, versioned], [plain, mid])
    tops = [
        user("libtop.so.1", chance.choice([[], ["loose"]]), chance.choice(needs)) for _ in range(14)
    ]
    top = gcc.library("libtop.so.1")
    needs = ([], [], [top], [top], [plain, top])
    programs = [gcc.program(chance.choice(needs), **paths()) for _ in range(16)]
    extras = [
        gcc.library("libextra.so", ["loose", "new"]),
        gcc.library("libextra.so", needs=[mid], **paths()),
    ]
    names = ("libtop.so.1", "libmid.so.1", "libbase.so.1", "libextra.so")
    return dict(zip(names, (tops, mids, bases, extras), strict=True)), programs


def lay_out(root, chance, libraries):
    for folder in (*FOLDERS, "bin", "store/far"):
        (root / folder).mkdir(parents=True)
    for number, (name, folder) in enumerate((n, f) for n in libraries for f in FOLDERS):
        path, content = root / folder / name, chance.choice(libraries[name]).read_bytes()
        kinds = {"file": 55, "none": 20, "link": 15, "dangling": 3, "foreign": 5, "text": 2}
        (kind,) = chance.choices(list(kinds), kinds.values())
        if kind in ("link", "dangling"):
            path.symlink_to(root / "store/far" / str(number))
        if kind not in ("none", "dangling"):
            damaged = {"foreign": for_another_machine(content), "text": b"not a library"}
            path.write_bytes(damaged.get(kind, content))


def random_run(root, chance, libraries, programs):
    """The program, its variables and the names that it opens."""
    lay_out(root, chance, libraries)
    program = shutil.copy(chance.choice(programs), root / "bin/program")
    if chance.random() < 0.2:
        (root / "store/far/program").symlink_to(program)
        program = root / "store/far/program"
    folders = [*(str(root / folder) for folder in FOLDERS), "", "two", "$ORIGIN/../three"]
    variables = {"LD_BIND_NOW": "1"}
    if chance.random() < 0.8:
        separator = chance.choice(":::;")
        variables["LD_LIBRARY_PATH"] = separator.join(chance.sample(folders, chance.randint(1, 3)))

    def name():
        return chance.choice(["", f"{root / chance.choice(FOLDERS)}/"]) + chance.choice(
            list(libraries)
        )

    if chance.random() < 0.35:
        variables["LD_PRELOAD"] = chance.choice(" :").join(
            name() for _ in range(chance.randint(1, 2))
        )
    opened = [chance.choice(["", "+"]) + name() for _ in range(chance.randint(0, 3))]
    return program, variables, opened


def modelled(program, variables, opened):
    """What is loaded, in order, and the failures of the first step that has any."""
    files = ElfFiles()
    process = Process(files, host_settings("linux-64", variables), files.at(str(program)), program)
    loads = [process.start]
    for name in opened:
        if not loads[-1].failures:
            loads.append(process.open(name.removeprefix("+"), globally=name.startswith("+")))
    return [loaded for load in loads for loaded in load.new][1:], loads[-1].failures


def in_layout(root, paths):
    absolute = (os.path.abspath(path) for path in paths if ".so" in path and "vdso" not in path)  # noqa: PTH100
    return [path for path in absolute if path.startswith(str(root))]


def subjects(failure):
    if failure.kind in ("not-found", "unreadable"):
        return {failure.library, failure.library.rpartition("/")[2]}
    return failure.symbols or {failure.version}


def test_the_model_agrees_with_the_loader(pool, tmp_path, monkeypatch):
    monkeypatch.setattr(search_paths, "SYSTEM_CACHE", Path("/etc/ld.so.cache"))
    outcomes, routes = Counter(), Counter()
    for seed in range(LAYOUTS):
        root, chance = tmp_path / str(seed), random.Random(seed)
        program, variables, opened = random_run(root, chance, *pool)
        monkeypatch.chdir(root / chance.choice(["one", "."]))
        real = subprocess.run([program, *opened], env=variables, capture_output=True, text=True)
        loaded, failures = modelled(program, variables, opened)
        case = f"layout {seed}: {variables} {opened}\n{real.stderr}"
        assert bool(failures) == bool(real.returncode), case
        if failures:
            said = "\n".join(line for line in real.stderr.splitlines() if "preloaded" not in line)
            kind, subject = next(
                (kind, found[1])
                for kind, text in COMPLAINTS.items()
                if (found := re.search(text, said))
            )
            assert any(f.kind == kind and subject in subjects(f) for f in failures), case
            outcomes[kind] += 1
        else:
            expected = in_layout(root, real.stdout.splitlines())
            assert in_layout(root, [each.path for each in loaded]) == expected, case
            outcomes["loads"] += 1
            routes.update(each.route for each in loaded)
    # The layouts must keep reaching every outcome and every way of finding a file.
    assert outcomes["loads"] >= 200, outcomes
    assert all(outcomes[kind] >= 10 for kind in COMPLAINTS), outcomes
    ways = ("path", "LD_PRELOAD", "RPATH", "LD_LIBRARY_PATH", "RUNPATH", "ld.so.cache")
    assert all(routes[way] >= 10 for way in ways), routes
