"""This module fetches the repodata of conda channels, and notices when a channel is sick."""

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import rattler
from rattler.exceptions import InvalidChannelError, InvalidUrlError

from cudalock.errors import BadInput, NetworkError, TimedOut
from cudalock.indexes import settings
from cudalock.indexes.cache import Cache
from cudalock.indexes.conda.client import Connection
from cudalock.indexes.http import Http

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Gateway:
    """This wraps py-rattler's gateway for one platform. An earlier lock used the `locked` ones."""

    def __init__(
        self,
        http: Http,
        cache: Cache,
        addresses: Collection[str],
        platform: str,
        locked: Collection[str],
    ) -> None:
        self._http, self._cache, self._platform, self._locked = http, cache, platform, locked
        try:
            self.connection = Connection(http, addresses)
            self._channels = {a: rattler.Channel(url) for a, url in self.connection.urls.items()}
            self._client = self.connection.client(settings.conda_ca_bundle())
        except (InvalidChannelError, InvalidUrlError, ValueError):
            raise BadInput(f"channels: not all of {', '.join(addresses)} are addresses") from None
        self.channels = list(self._channels.values())
        self.subdirs = [rattler.Subdir(platform), rattler.Subdir("noarch")]
        self._folder = self._writable(cache.folder / "conda")
        self._is_fresh, self._is_checked = http.refreshes_channels, http.offline
        self._unsharded: set[str] = set()
        self._connect()

    def _writable(self, folder: Path) -> Path:
        """Stand a temporary folder in for a read-only cache, which py-rattler cannot even read."""
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
        scratch = Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        for path in folder.rglob("*") if self._http.offline else ():
            if path.is_file():
                # copytree would also copy the folders' read-only modes.
                copy = scratch / path.relative_to(folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, copy)
                copy.chmod(0o600)
        return scratch

    def _connect(self) -> None:
        def config(*, sharded: bool) -> rattler.SourceConfig:
            online = "no-cache" if self._is_fresh else "cache-or-fetch"
            action: Any = "force-cache-only" if self._http.offline else online
            return rattler.SourceConfig(sharded_enabled=sharded, cache_action=action)

        self._gateway = rattler.Gateway(
            cache_dir=self._folder,
            default_config=config(sharded=True),
            per_channel_config={
                self._channels[address].base_url: config(sharded=False)
                for address in self._unsharded
            },
            client=self._client,
        )

    def ask_again(self) -> bool:
        """Stop using the cached repodata, and say whether it was in use."""
        if self._http.offline or self._is_fresh:
            return False
        self._is_fresh, self._is_checked = True, False
        self._connect()
        return True

    def run(self, work: Callable[[rattler.Gateway], Coroutine[Any, Any, T]]) -> T:
        if not self._is_checked:
            self._require_platform()
            self._is_checked = True
        return self._run(work)

    def _run(self, work: Callable[[rattler.Gateway], Coroutine[Any, Any, T]]) -> T:
        try:
            return self.connection.run(lambda: work(self._gateway))
        except TimedOut:
            raise
        except NetworkError as error:
            # Object storage answers 403 for the shards that a channel does not have.
            refusing = {a for a in self._channels if f"{a}/" in str(error)} - self._unsharded
            if error.status == 403 and "repodata_shards" in str(error) and refusing:
                self._unsharded |= refusing
                self._connect()
                return self._run(work)
            if "failed to parse" in str(error) and not self._http.offline:
                # py-rattler has cached the reply by the time that it reads it.
                for channel in self.channels:
                    self._gateway.clear_repodata_cache(channel, self.subdirs, clear_disk=True)
            raise

    def query(self, names: Sequence[str]) -> list[rattler.RepoDataRecord]:
        _log.debug("querying %s for %s", ", ".join(self._channels), ", ".join(names))
        return self.run(lambda gateway: self._query(gateway, names))

    async def _query(
        self, gateway: rattler.Gateway, names: Sequence[str]
    ) -> list[rattler.RepoDataRecord]:
        found = await gateway.query(
            self.channels, self.subdirs, names, recursive=False, channel_relations="disabled"
        )
        return [record for source in found for record in source]

    def _require_platform(self) -> None:
        """Refuse a platform's folder that has gone, which py-rattler would take for an empty one.

        A channel may hold only noarch packages. So a folder is missed only if no channel has
        one, or if this channel is known to have had one.
        """
        pythons = self._run(lambda gateway: self._query(gateway, ["python"]))
        serving = {url.rpartition("/")[0] for url in (record.url for record in pythons)}
        absent = []
        for address, url in self.connection.urls.items():
            folder = f"{address}/{self._platform}"
            is_known = self._cache.get("conda-folders", folder, bool)
            if f"{url}/{self._platform}" in serving or self._exists(address, folder):
                if not is_known:
                    self._cache.put("conda-folders", folder, True)
                continue
            absent.append(folder)
            if is_known or address in self._locked or len(absent) == len(self._channels):
                fix = "The channel or its mirror is incomplete. Try again later, or use another."
                raise NetworkError(f"{folder} has no repodata.json", fix, 404)

    def _exists(self, address: str, folder: str) -> bool:
        where = [self._channels[address]], self.subdirs[:1]
        if self._run(lambda gateway: gateway.names(*where, channel_relations="disabled")):
            return True
        try:
            self._http.get(f"{folder}/repodata.json")
        except NetworkError as error:
            # py-rattler may have a login of its own, so a refusal here proves nothing.
            if error.status not in (401, 403, 404):
                raise
            return error.status != 404
        return True
