"""Small but real wheels, source releases and conda packages, the same bytes every time."""

import bz2
import gzip
import io
import json
import tarfile
import zipfile

import zstandard


def _bytes(content):
    return content.encode() if isinstance(content, str) else content


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(_bytes(content))
            if _bytes(content).startswith(b"#!"):
                member.mode = 0o755
            archive.addfile(member, io.BytesIO(_bytes(content)))
    return buffer.getvalue()


def metadata(name, version, requires=(), python=""):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {python}"] if python else []
    return "\n".join([*lines, *(f"Requires-Dist: {text}" for text in requires), ""])


def wheel(name, version, tag, core_metadata, files):
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    contents = files | {
        f"{info}/METADATA": core_metadata,
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    record = "".join(f"{path},,\n" for path in (*contents, f"{info}/RECORD"))
    contents.setdefault(f"{info}/RECORD", record)
    return zipped(contents)


def sdist(name, version, files):
    members = {f"{name}-{version}/{path}": content for path, content in files.items()}
    return gzip.compress(tarred(members), mtime=0)


def conda_package(record, files, suffix):
    paths = [
        {"_path": path, "path_type": "hardlink", "size_in_bytes": len(_bytes(content))}
        for path, content in files.items()
    ]
    info = {
        "info/index.json": json.dumps(record),
        "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
    }
    if suffix == ".tar.bz2":
        return bz2.compress(tarred(info | files))
    stem = "{name}-{version}-{build}".format(**record)
    return zipped(
        {
            "metadata.json": '{"conda_pkg_format_version": 2}',
            f"pkg-{stem}.tar.zst": zstandard.compress(tarred(files)),
            f"info-{stem}.tar.zst": zstandard.compress(tarred(info)),
        }
    )
