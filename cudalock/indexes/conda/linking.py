"""This module links conda packages that are already on disk into a prefix, with no solver."""

import asyncio
import json
from collections.abc import Mapping
from pathlib import Path

import rattler
from rattler.exceptions import InstallerError

from cudalock.errors import CudalockError
from cudalock.findings import Code, error


def link(prefix: Path, files: Mapping[Path, tuple[str, str]], kept: set[str], cache: Path) -> None:
    """Add the files, each with its URL and sha256, and remove every package that is not `kept`."""
    present = [rattler.PrefixRecord.from_path(p) for p in sorted(prefix.glob("conda-meta/*.json"))]
    records = [
        rattler.RepoDataRecord(each, each.file_name, each.url, each.channel or "")
        for each in present
        if each.name.normalized in kept
    ]
    records += [_record(path, *origin) for path, origin in files.items()]
    work = rattler.install(records, prefix, cache, execute_link_scripts=True, show_progress=False)
    try:
        asyncio.run(work)
    except InstallerError as failure:
        raise CudalockError(
            [error(Code.INSTALL_FAILED, "tool", tool="conda", why=failure)]
        ) from None
    # `conda list --explicit` should show where each came from, and not the cache.
    origins = {path.as_uri(): url for path, (url, _) in files.items()}
    for path in prefix.glob("conda-meta/*.json"):
        record = json.loads(path.read_bytes())
        if record.get("url") in origins:
            path.write_text(json.dumps(record | {"url": origins[record["url"]]}, indent=2), "utf-8")


def _record(path: Path, url: str, sha256: str) -> rattler.RepoDataRecord:
    index = rattler.IndexJson.from_package_archive(path)
    record = rattler.PackageRecord(
        *(
            index.name,
            str(index.version),
            index.build,
            index.build_number,
            index.subdir or "noarch",
        ),
        noarch=index.noarch,
        depends=index.depends,
        constrains=index.constrains,
        sha256=bytes.fromhex(sha256) or None,
        size=path.stat().st_size,
        python_site_packages_path=index.python_site_packages_path,
    )
    channel = "" if "$" in url else url.rsplit("/", 2)[0]
    return rattler.RepoDataRecord(record, path.name, path.as_uri(), channel)
