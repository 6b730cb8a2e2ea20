"""This module reads toolkit releases from NVIDIA's redistrib JSON."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from cudalock.errors import BadInput, NetworkError
from cudalock.indexes.http import Http
from cudalock.manifests import toolkits
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import ToolkitRow

_REDIST_FILE = re.compile(r"redistrib_(\d+\.\d+\.\d+)\.json")


def redist_rows(catalog: Catalog, http: Http, location: str) -> Iterator[ToolkitRow]:
    """`location` is a folder, or the URL of a folder listing or of one file."""
    names = {key: c.name for c in catalog.components.values() for key in c.redist}
    for name, text in _redist_files(http, location):
        try:
            entries = json.loads(text)
            versions = {names[key]: entries[key]["version"] for key in entries if key in names}
        except (ValueError, KeyError, TypeError):
            raise BadInput(f"{name} is not a redistrib manifest") from None
        # Before 12.2 only the file's name gives the release. Other products list no runtime.
        if "cudart" in versions:
            yield ToolkitRow(_REDIST_FILE.findall(name)[0], toolkits.REDIST, versions)


def _redist_files(http: Http, location: str) -> list[tuple[str, bytes]]:
    if "://" not in location:
        paths = [Path(location), *sorted(Path(location).rglob("redistrib_*.json"))]
        found = [(p.name, p.read_bytes()) for p in paths if _REDIST_FILE.fullmatch(p.name)]
        if not found:
            raise BadInput(f"{location} holds no redistrib_X.Y.Z.json")
        return found
    url = http.register(location)
    if _REDIST_FILE.search(url):
        return [(url, http.get(url).body)]
    listing = http.get(url).body.decode(errors="replace")
    names = sorted({match[0] for match in _REDIST_FILE.finditer(listing)})
    if not names:
        raise NetworkError(f"{url} lists no redistrib_X.Y.Z.json")
    return [(name, http.get(f"{url.rstrip('/')}/{name}").body) for name in names]
