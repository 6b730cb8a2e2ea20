"""This module links conda packages that are already on disk into a prefix, with no solver."""

import asyncio
import json
from collections.abc import Mapping
from pathlib import Path

import rattler
from rattler.exceptions import InstallerError

from cudalock.errors import CudalockError
from cudalock.files import write_atomically
from cudalock.findings import Code, error


def add_packages(prefix: Path, files: Mapping[Path, tuple[str, str]], unpacked: Path) -> None:
    """Add the files, each with its URL and sha256, to the packages that the prefix has.

    `unpacked` is a folder for their contents.
    """
    present = [rattler.PrefixRecord.from_path(p) for p in sorted(prefix.glob("conda-meta/*.json"))]
    # Installers write a record's channel in forms that py-rattler refuses, and it needs none here.
    any_channel = prefix.as_uri()
    records = [rattler.RepoDataRecord(p, p.file_name, p.url, any_channel) for p in present]
    records += [_record(path, sha256, any_channel) for path, (_, sha256) in files.items()]
    work = rattler.install(
        records, prefix, unpacked, execute_link_scripts=True, show_progress=False
    )
    try:
        asyncio.run(work)
    except InstallerError as failure:
        raise CudalockError(
            [error(Code.INSTALL_FAILED, "tool", tool="conda", why=failure)]
        ) from None
    _record_origins(prefix, {path.as_uri(): url for path, (url, _) in files.items()})


def _record_origins(prefix: Path, origins: Mapping[str, str]) -> None:
    """Have `conda list --explicit` show where each package came from, and not the cache."""
    texts = {}
    for path in prefix.glob("conda-meta/*.json"):
        record = json.loads(path.read_bytes())
        if record.get("url") not in origins:
            continue
        # py-rattler cannot read back an address that begins with a variable.
        if "://" in origins[record["url"]]:
            record["url"] = origins[record["url"]]
        record["channel"] = record["url"].rsplit("/", 2)[0]
        for key in ("extracted_package_dir", "package_tarball_full_path", "link"):
            record.pop(key, None)
        texts[path] = json.dumps(record, indent=2).encode()
    write_atomically(texts, durable=False)


def _record(path: Path, sha256: str, channel: str) -> rattler.RepoDataRecord:
    index = rattler.IndexJson.from_package_archive(path)
    record = rattler.PackageRecord(
        index.name,
        str(index.version),
        index.build,
        index.build_number,
        index.subdir or "noarch",
        noarch=index.noarch,
        depends=index.depends,
        constrains=index.constrains,
        sha256=bytes.fromhex(sha256) or None,
        size=path.stat().st_size,
        python_site_packages_path=index.python_site_packages_path,
    )
    return rattler.RepoDataRecord(record, path.name, path.as_uri(), channel)
