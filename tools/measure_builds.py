"""Find the GPUs that each release of a torch recipe compiles for, and the torch that it takes.

Each setup.py is run with no network and with stubs, which shows its real flags. One file is then
compiled against torch's headers, newest first, for the newest release and for each that insists on
another C++ standard than the release after it. sdists that source-builds/ has are skipped.

    python -m tools.measure_builds [PACKAGE]...
"""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import Repository, open_repository
from cudalock.manifests import build_rows, saving, store
from cudalock.manifests.build_rows import BuildRow, Gencode
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.compilers import runs_nvcc
from cudalock.manifests.recipes import Recipe, all_recipes
from cudalock.model import numbers, series_of
from tools.wheel_members import LINUX_WHEEL, extract, releases

SINCE = datetime(2023, 3, 1, tzinfo=UTC).timestamp()
OLDEST_CUDA, OLDEST_TORCH = "11.7", "2.0"
# torch's headers include those of these components.
HEADERS = ("cudart", "nvcc", "cccl", "cublas", "cusparse", "cusolver", "curand")
# Most of the files of some sdists are in these folders, which no CUDA build reads.
UNUSED = re.compile(r"/composable_kernel/|/cutlass/(docs|examples|media|python|test|tools)/")

Extension = dict[str, Any]


def flags_of(extension: Extension, compiler: str) -> list[str]:
    return [*extension.get("extra_compile_args", {}).get(compiler, ())]


def gencode_of(extensions: list[Extension]) -> Gencode:
    text = " ".join(flag for each in extensions for flag in flags_of(each, "nvcc"))
    targets: dict[str, set[str]] = {"sm": set(), "compute": set()}
    for codes in re.findall(r"code=(\S+)", text):
        for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d[af]?)", codes):
            targets[kind].add(f"{major}.{minor}")
    cubins, ptx = (tuple(sorted(each, key=numbers)) for each in targets.values())
    return Gencode(cubins, ptx)


def standard_of(extensions: list[Extension]) -> str:
    flags = [f for each in extensions for name in ("cxx", "nvcc") for f in flags_of(each, name)]
    return min(re.findall(r"-std=(c\+\+\d+)", " ".join(flags)), default="")


class Measurement:
    def __init__(self, repository: Repository, scratch: Path) -> None:
        self._repository, self._scratch, self._catalog = (
            repository,
            scratch,
            Catalog(with_team=False),
        )
        self._rows = {
            row.sha256: row for row in self._catalog.store.all_rows(build_rows.SOURCE_BUILDS)
        }
        known = {release.series for release in self._catalog.releases}
        self._series = sorted((s for s in known if numbers(s) >= numbers(OLDEST_CUDA)), key=numbers)

    def run(self, package: str, recipe: Recipe) -> None:
        newer: BuildRow | None = None
        for version, file in releases(self._repository, package, r"\.tar\.gz$"):
            if (file.uploaded or SINCE) < SINCE or not recipe.has_kernels_in(version):
                continue
            row = self._rows.get(file.sha256)
            if row is None:
                with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                    tree = self._unpack(file, Path(folder))
                    row = self._measure(
                        BuildRow(package, version, file.sha256), recipe, tree, newer
                    )
            if row:
                newer = self._rows[row.sha256] = row
                self._save()

    def _unpack(self, file: File, folder: Path) -> Path:
        with tempfile.TemporaryFile() as download:
            self._repository.http.download(file.url, download)
            download.seek(0)
            with tarfile.open(fileobj=download) as archive:
                members = (each for each in archive if not UNUSED.search(each.name))
                archive.extractall(folder, members, filter="data")
        return next(folder.glob("*/setup.py")).parent

    def _measure(
        self, row: BuildRow, recipe: Recipe, tree: Path, newer: BuildRow | None
    ) -> BuildRow | None:
        by_series = self._extensions(recipe, tree)
        if not by_series or not by_series[self._series[-1]]:
            print(f"{row.package} {row.version} showed no extension", flush=True)
            return None
        gencode: dict[str, Gencode] = {}
        last = Gencode()
        for series, extensions in by_series.items():
            if (found := gencode_of(extensions)) != last:
                last = gencode[series] = found
        extensions = by_series[self._series[-1]]
        row = replace(row, gencode=gencode, standard=standard_of(extensions))
        if newer is None or newer.standard != row.standard:
            row = self._with_compiles(row, tree, extensions[0])
        print(row, flush=True)
        return row

    def _extensions(self, recipe: Recipe, tree: Path) -> dict[str, list[Extension]]:
        gpus = sorted({gpu for row in self._catalog.hardware.arches for gpu in row.targets})
        stubs = Path(__file__).with_name("setup_stubs.py")
        done = subprocess.run(
            ["unshare", "-rn", sys.executable, stubs, self._scratch / "cuda", *self._series],
            cwd=tree,
            env={"PATH": os.environ["PATH"], **recipe.variables_for(tuple(gpus))},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            print(done.stderr.splitlines()[-1])
            return {}
        found: dict[str, list[Extension]] = json.loads(done.stdout.splitlines()[-1])
        return found

    def _with_compiles(self, row: BuildRow, tree: Path, extension: Extension) -> BuildRow:
        """If no torch at all will do, the fault may be in this tool, so nothing is recorded."""
        failed = row
        newest_of_series: dict[str, tuple[str, File]] = {}
        for version, file in releases(self._repository, "torch", LINUX_WHEEL):
            if numbers(version) >= numbers(OLDEST_TORCH):
                newest_of_series.setdefault(series_of(version), (version, file))
        for series, (version, file) in newest_of_series.items():
            error = self._compile(tree, extension, file)
            print(f"  torch {version}: {error or 'compiles'}", flush=True)
            if not error:
                return replace(failed, compiles_with=version)
            failed = replace(row, fails_from=series, error=error)
        return row

    def _compile(self, tree: Path, extension: Extension, wheel: File) -> str:
        """Return the first error of the file that uses most of torch, or "" if it has none."""
        torch = self._members(wheel, r"^torch/include/|^torch/utils/cpp_extension\.py$") / "torch"
        includes = [torch / "include", torch / "include/torch/csrc/api/include"]
        includes += [*self._cuda_includes(), Path(sysconfig.get_path("include"))]
        helper = (torch / "utils/cpp_extension.py").read_text("utf-8")
        # The script's own flags come later, and so they win, as they do in a real build.
        flags = [max(re.findall(r"-std=c\+\+\d\d", helper)), *flags_of(extension, "cxx")]
        flags += [f"-I{each}" for each in (*extension.get("include_dirs", ()), *includes)]
        flags += [f"-D{name}" for name, _ in extension.get("define_macros", ())]
        flags += ["-DTORCH_EXTENSION_NAME=measured", "-DTORCH_API_INCLUDE_EXTENSION_H"]
        sources = [tree / name for name in extension["sources"] if name.endswith(".cpp")]
        source = max(sources, key=lambda path: path.stat().st_size)
        command = ["g++", "-fsyntax-only", "-Wfatal-errors", "-w", *flags, str(source)]
        done = subprocess.run(command, cwd=tree, capture_output=True, text=True)
        if done.returncode == 0:
            return ""
        return next(iter(re.findall(r"error: (.*)", done.stderr)), "g++ failed")

    def _cuda_includes(self) -> list[Path]:
        found: list[Path] = []
        for name in HEADERS:
            wheel = self._catalog.components[name].wheel_name(12)
            _, file = next(releases(self._repository, wheel, LINUX_WHEEL))
            found += self._members(file, "/include/").glob("nvidia/*/include")
        return found

    def _members(self, wheel: File, pattern: str) -> Path:
        folder = self._scratch / wheel.sha256
        if not folder.exists():
            extract(self._repository, wheel, pattern, folder)
        return folder

    def _save(self) -> None:
        saving.add_rows(
            store.SHIPPED, build_rows.SOURCE_BUILDS, self._rows.values(), replacing=True
        )


def main(only: list[str]) -> None:
    with open_repository() as repository, tempfile.TemporaryDirectory() as scratch:
        measurement = Measurement(repository, Path(scratch))
        for recipe in all_recipes():
            if recipe.framework != "torch" or recipe.only_from_git:
                continue
            for package in recipe.names:
                # What runs nvcc later compiles nothing when it is installed.
                if (package in only or not only) and not runs_nvcc(package):
                    measurement.run(package, recipe)


if __name__ == "__main__":
    main(sys.argv[1:])
