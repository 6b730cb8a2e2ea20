"""Build this lock's packages that are compiled against the environment.

Run this with the environment's Python, after the rest of the lock is installed:

    python build.py [--group NAME] [--wheels FOLDER] [--source NAME=FOLDER]...

It needs pip and nothing else. The toolchain and the build requirements are fetched by their
hashes into a temporary folder, and are gone afterwards.
"""

# This file is both a module of cudalock and, with PLAN filled in, a lock's build.py.
from __future__ import annotations

import argparse
import base64
import ctypes
import hashlib
import os
import re
import ssl
import struct
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

PLAN: dict[str, Any] = {}

# GCC 11 calls this from nearly all C++ code, and an older libstdc++ lacks it.
_NEWER_LIBSTDCXX = "_ZSt28__throw_bad_array_new_lengthv"
_BYTES_FOR_A_JOB = 8 << 30
# A container of device code starts with a magic number, a version and the size of its header.
_FATBIN = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_FATBIN_ENTRY = struct.Struct("<H2xIQ12xI8xQ")
_PTX, _CUBIN, _ONE_GPU, _ONE_FAMILY = 1, 2, 0x100000, 0x200000


def scratch_variables(scratch: Path, *, is_users_folder: bool) -> dict[str, str]:
    """Return the variables that send a build's by-products to a folder of its own.

    setuptools would otherwise reuse object files that were compiled against another framework.
    """
    folder = str(scratch).replace("%", "%%")
    settings = f"[build]\nbuild_base = {folder}/build\n"
    # An sdist's own egg-info lists its data files, and so must stay in use.
    if is_users_folder:
        settings += f"[egg_info]\negg_base = {folder}\n"
    (scratch / "setup.cfg").write_text(settings, "utf-8")
    return {
        "DIST_EXTRA_CONFIG": str(scratch / "setup.cfg"),
        "CARGO_TARGET_DIR": os.environ.get("CARGO_TARGET_DIR", str(scratch / "cargo")),
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def build_variables(
    inherited: Mapping[str, str], prefix: Path, requires: Path, toolchain: Path | None
) -> dict[str, str]:
    """Return the whole environment for a build that sees the prefix's packages."""
    variables = {**inherited, "PYTHONPATH": str(requires)}
    paths = {"PATH": [requires / "bin", prefix / "bin"]}
    if toolchain:
        (target,) = toolchain.glob("targets/*-linux")
        paths["PATH"].insert(0, toolchain / "bin")
        paths["CPATH"] = [target / "include", *target.glob("include/cccl"), *_headers(prefix)]
        paths["LIBRARY_PATH"] = [target / "lib", target / "lib/stubs"]
        variables.pop("NVCC_PREPEND_FLAGS", None)
        variables["CUDA_HOME"] = variables["CUDA_PATH"] = str(toolchain)
        variables["CUDACXX"] = str(toolchain / "bin/nvcc")
        variables["CC"] = str(toolchain / "bin/gcc")
        variables["CXX"] = variables["CUDAHOSTCXX"] = str(toolchain / "bin/g++")
        # The linker that a Python names for itself need not suit this compiler.
        variables["LDSHARED"] = f"{variables['CC']} -shared"
        variables["LDCXXSHARED"] = f"{variables['CXX']} -shared"
        has_own = (prefix / "lib/libstdc++.so.6").exists()
        if not (has_own or hasattr(ctypes.CDLL("libstdc++.so.6"), _NEWER_LIBSTDCXX)):
            variables["LDFLAGS"] = f"-static-libstdc++ {variables.get('LDFLAGS', '')}"
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        jobs = min(os.cpu_count() or 1, max(1, memory // _BYTES_FOR_A_JOB))
        variables.setdefault("MAX_JOBS", str(jobs))
    for name, folders in paths.items():
        variables[name] = os.pathsep.join(filter(None, [*map(str, folders), variables.get(name)]))
    return variables


def _headers(prefix: Path) -> list[Path]:
    """Return the folders that hold the headers of the prefix's own CUDA libraries."""
    patterns = [
        f"lib/python*/site-packages/{name}" for name in ("nvidia/*", "cutensor", "cusparselt")
    ]
    found = sorted(path for pattern in patterns for path in prefix.glob(f"{pattern}/include"))
    # conda's NCCL and cuTENSOR come with theirs.
    return [*found, prefix / "include"] if (prefix / "conda-meta").is_dir() else found


def _device_code(binary: bytes) -> set[tuple[int, int, int]]:
    """Return the kind, the architecture (86 for 8.6) and the flags of each cubin and PTX text."""
    found, end = set(), 0
    while 0 <= (start := binary.find(_FATBIN, end)) <= len(binary) - 16:
        at, end = start + 16, start + 16 + struct.unpack_from("<Q", binary, start + 8)[0]
        if end > len(binary):
            end = at
        while at + _FATBIN_ENTRY.size <= end:
            kind, header_size, size, arch, flags = _FATBIN_ENTRY.unpack_from(binary, at)
            found.add((kind, arch, flags & (_ONE_GPU | _ONE_FAMILY)))
            at += max(header_size, _FATBIN_ENTRY.size) + size
    return {entry for entry in found if entry[0] in (_PTX, _CUBIN)}


def _runs_on(gpu: int, kind: int, arch: int, flags: int) -> bool:
    if flags & _ONE_GPU:
        return arch == gpu
    stays_in_major = kind == _CUBIN or bool(flags)
    return arch <= gpu and (arch // 10 == gpu // 10 or not stays_in_major)


def gpus_lacking(binaries: Iterable[bytes], gpus: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the GPUs that the binaries have no code for, and the GPUs of the code they do have.

    Binaries with no device code lack nothing, since a package may compile it when it runs.
    """
    code = {entry for binary in binaries for entry in _device_code(binary)}
    lacking = []
    for gpu in gpus if code else ():
        if not any(_runs_on(int(gpu.replace(".", "")), *entry) for entry in code):
            lacking.append(gpu)
    return lacking, [f"{arch // 10}.{arch % 10}" for arch in sorted({each[1] for each in code})]


def binaries_of(built: Path) -> list[bytes]:
    """Return the binaries of a wheel, or those that an editable build has left in its folder."""
    if built.is_dir():
        return [path.read_bytes() for path in _binaries_in(built)]
    with zipfile.ZipFile(built) as archive:
        members = (archive.read(entry) for entry in archive.infolist())
        return [content for content in members if content.startswith(b"\x7fELF")]


def _binaries_in(tree: Path) -> list[Path]:
    found = []
    for path in tree.rglob("*.so"):
        is_hidden = any(part.startswith(".") for part in path.relative_to(tree).parts)
        if path.is_file() and not is_hidden and "site-packages" not in path.relative_to(tree).parts:
            found.append(path)
    return found


def without_paths(binary: bytes, toolchain: Path) -> bytes:
    """Blank out the toolchain, whose libraries a run path would prefer to the lock's.

    Nothing moves, since a linker may share the end of one string with another.
    """
    data, folder = bytearray(binary), os.fsencode(toolchain)
    while (found := data.find(folder)) >= 0:
        start, end = data.rfind(0, 0, found) + 1, data.find(0, found)
        entries = bytes(data[start:end]).split(b":")
        data[start:end] = data[start:end].replace(folder, b"/" + b"_" * (len(folder) - 1))
        if all(entry.startswith((b"/", b"$")) for entry in entries if entry) and any(
            re.search(rb"/(lib|lib64|stubs)/?$", entry) for entry in entries
        ):
            kept = b":".join(e for e in entries if e and not e.startswith(folder)) or b"$ORIGIN"
            data[start : start + len(kept) + 1] = kept + b"\0"
    return bytes(data)


def clean_wheel(wheel: Path, toolchain: Path) -> None:
    """Take the toolchain's path out of the wheel's binaries."""
    rewrite_binaries(wheel, lambda binary: without_paths(binary, toolchain))


def rewrite_binaries(wheel: Path, rewritten: Callable[[bytes], bytes]) -> None:
    """Replace each of the wheel's binaries by one of the same size, and keep its RECORD true."""
    with zipfile.ZipFile(wheel) as archive:
        members = {entry: archive.read(entry) for entry in archive.infolist()}
    record = next(entry for entry in members if entry.filename.endswith(".dist-info/RECORD"))

    def digest(content: bytes) -> bytes:
        return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")

    for entry, content in members.items():
        if content.startswith(b"\x7fELF"):
            members[entry] = rewritten(content)
            members[record] = members[record].replace(digest(content), digest(members[entry]))
    with zipfile.ZipFile(wheel, "w") as archive:
        for entry, content in members.items():
            archive.writestr(entry, content)


def clean_tree(tree: Path, toolchain: Path) -> None:
    """An editable build leaves its binaries among its sources."""
    for path in _binaries_in(tree):
        if os.fsencode(toolchain) in (binary := path.read_bytes()):
            path.write_bytes(without_paths(binary, toolchain))


def _make_toolchain(folder: Path, scratch: Path) -> None:
    url, sha256 = PLAN["installer"]
    archive = scratch / "micromamba.tar.bz2"
    # conda's Python does not know the authorities that an image adds, which pip is told of.
    trust = ssl.create_default_context(cafile=os.environ.get("PIP_CERT"))
    with urllib.request.urlopen(os.path.expandvars(url), context=trust) as response:
        archive.write_bytes(response.read())
    if hashlib.sha256(archive.read_bytes()).hexdigest() != sha256:
        sys.exit(f"{url} does not have the hash that is locked for it.")
    program, listing = scratch / "micromamba", scratch / "explicit.txt"
    with tarfile.open(archive) as tar:
        member = tar.extractfile("bin/micromamba")
        program.write_bytes(member.read() if member else b"")
    program.chmod(0o755)
    listing.write_text(os.path.expandvars("\n".join(PLAN["toolchain"])), "utf-8")
    places = ["-r", str(scratch / "mamba"), "-p", str(folder), "-f", str(listing)]
    subprocess.run([str(program), "create", "--quiet", "--yes", *places], check=True)


def _pip(*arguments: object, variables: Mapping[str, str] | None = None) -> None:
    # The lock's constraints are for the environment, and not for what builds it.
    settings = {**(variables or os.environ), "PIP_CONSTRAINT": os.devnull}
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments)], env=settings, check=True)


def _check_gpus(build: dict[str, Any], built: Path) -> None:
    lacking, present = gpus_lacking(binaries_of(built), build["must-run-on"])
    if lacking:
        sys.exit(
            f"{build['name']} was built, and has no code for compute capability"
            f" {', '.join(lacking)}, only for {', '.join(present)}."
        )


def _build(
    build: dict[str, Any], source: str, toolchain: Path | None, scratch: Path, wheels: Path | None
) -> None:
    requires, listing, output = scratch / "requires", scratch / "requirements.txt", scratch / "out"
    listing.write_text("\n".join(build["requires"]), "utf-8")
    _pip("install", "--no-deps", "--require-hashes", "--target", requires, "-r", listing)
    variables = {**os.environ, "PIP_NO_INDEX": "1"} if source else dict(os.environ)
    variables.update(
        scratch_variables(scratch, is_users_folder=bool(source) and Path(source).is_dir())
    )
    variables = build_variables(variables, Path(sys.prefix), requires, toolchain)
    variables.update(build["variables"])
    options = "--no-deps", "--no-build-isolation", "--no-cache-dir"
    if build["editable"] and not wheels:
        _pip("install", *options, "--editable", source, variables=variables)
        if toolchain:
            clean_tree(Path(source), toolchain)
        _check_gpus(build, Path(source))
        return
    listing.write_text("\n".join(build["requirement"]), "utf-8")
    what = [source] if source else ["--no-binary", build["name"], "-r", listing]
    _pip("wheel", *options, "--wheel-dir", output, *what, variables=variables)
    (wheel,) = output.glob("*.whl")
    if toolchain:
        clean_wheel(wheel, toolchain)
    _check_gpus(build, wheel)
    _pip("install", "--no-deps", "--force-reinstall", wheel)
    if wheels:
        wheels.mkdir(parents=True, exist_ok=True)
        (wheels / wheel.name).write_bytes(wheel.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--group", default="", help="build this dependency group's packages")
    parser.add_argument("--wheels", type=Path, help="also save the wheels in this folder")
    parser.add_argument("--source", action="append", default=[], help="move a local package")
    options = parser.parse_args()
    moved = dict(text.split("=", 1) for text in options.source)
    builds = [build for build in PLAN["builds"] if options.group in (build["groups"] or [""])]
    if options.group and not builds:
        sys.exit(f"The group {options.group} has nothing to build.")
    with tempfile.TemporaryDirectory() as name:
        scratch, toolchain = Path(name).resolve(), None
        is_needed = PLAN["kept-in"] or any(build["uses-nvcc"] for build in builds)
        if PLAN["toolchain"] and is_needed:
            toolchain = Path(sys.prefix, PLAN["kept-in"]) if PLAN["kept-in"] else scratch / "tools"
            if not (toolchain / "conda-meta").exists():
                _make_toolchain(toolchain, scratch)
                # This tells `cudalock install` that the folder is not the user's own.
                (toolchain / "etc/cudalock").mkdir(parents=True, exist_ok=True)
        for build in builds:
            (folder := scratch / f"build-{build['name']}").mkdir()
            path = build["path"] and str(Path(__file__).resolve().parent / build["path"])
            tools = toolchain if build["uses-nvcc"] else None
            _build(build, moved.get(build["name"], path), tools, folder, options.wheels)


if __name__ == "__main__":
    main()
