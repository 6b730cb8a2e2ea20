"""Querying and solving conda channels with py-rattler."""

import asyncio
import os
import re
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeVar

import rattler
from rattler.exceptions import FetchRepoDataError, GatewayError, InvalidChannelError, SolverError

from cudalock.errors import BadInput, NetworkError
from cudalock.indexes import settings
from cudalock.indexes.cache import Cache
from cudalock.indexes.conda.client import make_client
from cudalock.indexes.conda.records import Record, to_record
from cudalock.indexes.http import Http, without_credentials
from cudalock.model import MACOS_VERSION, Target

T = TypeVar("T")

_SOLVE_TIMEOUT = timedelta(seconds=60)


class NoCondaSolution(Exception):
    """Holds the solver's own explanation."""


def channel_url(name: str, config: Mapping[str, Any]) -> str:
    """A channel's address under the user's .condarc."""
    name = os.path.expandvars(name)
    if "://" in name:
        return name.rstrip("/")
    if mirrors := (config.get("mirrored_channels") or {}).get(name):
        return os.path.expandvars(str(mirrors[0])).rstrip("/")
    custom = config.get("custom_channels") or {}
    base = custom.get(name) or custom.get(name.partition("/")[0]) or config.get("channel_alias")
    if base:
        return f"{os.path.expandvars(base).rstrip('/')}/{name}"
    return rattler.Channel(name).base_url.rstrip("/")


class Channels:
    def __init__(
        self,
        names: Sequence[str],
        target: Target,
        cutoff: datetime | None,
        http: Http,
        cache: Cache,
    ) -> None:
        config = settings.conda_settings()
        self._target, self._cutoff = target, cutoff
        self._subdirs = [rattler.Subdir(target.platform), rattler.Subdir("noarch")]
        self._addresses = {
            without_credentials(name): http.register(channel_url(name, config)) for name in names
        }
        self._names = {url: name for name, url in self._addresses.items()}
        try:
            self._channels = [rattler.Channel(url) for url in self._addresses.values()]
        except InvalidChannelError as error:
            raise BadInput(f"channels: {without_credentials(str(error))}") from None
        self._gateway = rattler.Gateway(
            cache_dir=cache.folder / "conda",
            default_config=rattler.SourceConfig(
                cache_action="force-cache-only" if http.offline else "cache-or-fetch"
            ),
            client=make_client(http, self._names, settings.conda_ca_bundle()),
        )
        self._records: dict[str, list[Record]] = {}
        self._solutions: dict[object, list[Record] | str] = {}

    def records(self, name: str) -> list[Record]:
        """Every build of a package, in every channel, that is not past the cutoff."""
        if name not in self._records:
            self._records[name] = [
                self._record(record)
                for record in self._query([name])
                if not (self._cutoff and record.timestamp and record.timestamp > self._cutoff)
            ]
        return self._records[name]

    def solve(
        self,
        specs: Sequence[str],
        constraints: Sequence[str] = (),
        cuda: str | None = None,
        keep: Iterable[tuple[str, str, str]] = (),
    ) -> list[Record]:
        """`keep` holds the (name, version, build) that are preferred over newer ones."""
        key = tuple(specs), tuple(constraints), cuda, frozenset(keep)
        if key not in self._solutions:
            try:
                self._solutions[key] = self._solve(*key)
            except SolverError as error:
                self._solutions[key] = without_credentials(str(error))
        solution = self._solutions[key]
        if isinstance(solution, str):
            raise NoCondaSolution(solution)
        return solution

    def _solve(
        self,
        specs: Sequence[str],
        constraints: Sequence[str],
        cuda: str | None,
        keep: frozenset[tuple[str, str, str]],
    ) -> list[Record]:
        kept = {
            record.name.normalized: record
            for record in reversed(self._query(sorted(name for name, _, _ in keep)) if keep else [])
            if (record.name.normalized, str(record.version), str(record.build)) in keep
            if not (self._cutoff and record.timestamp and record.timestamp > self._cutoff)
        }
        solving = rattler.solve(
            self._channels,
            [self._match_spec(spec) for spec in specs],
            gateway=self._gateway,
            platforms=self._subdirs,
            locked_packages=list(kept.values()),
            virtual_packages=self._virtual_packages(cuda),
            timeout=_SOLVE_TIMEOUT,
            # With strict priority, one channel's CPU builds would hide another's CUDA builds.
            channel_priority=rattler.ChannelPriority.Flexible,
            exclude_newer=self._cutoff,
            constraints=[rattler.MatchSpec(spec) for spec in constraints],
            channel_relations="disabled",
            timestamp_policy="allow-missing",
        )
        return sorted(map(self._record, _run(solving)), key=lambda record: record.name)

    def _match_spec(self, spec: str) -> rattler.MatchSpec:
        channel, separator, rest = spec.rpartition("::")
        address = self._addresses.get(without_credentials(channel), channel)
        return rattler.MatchSpec(f"{address}{separator}{rest}")

    def _query(self, names: Sequence[str]) -> list[rattler.RepoDataRecord]:
        query = self._gateway.query(
            self._channels, self._subdirs, names, recursive=False, channel_relations="disabled"
        )
        return [record for source in _run(query) for record in source]

    def _record(self, source: rattler.RepoDataRecord) -> Record:
        address = without_credentials(source.url).rsplit("/", 2)[0]
        return to_record(source, self._names.get(address, address))

    def _virtual_packages(self, cuda: str | None) -> list[rattler.GenericVirtualPackage]:
        target = self._target
        machine = {"linux-aarch64": "aarch64", "osx-arm64": "arm64"}.get(target.platform, "x86_64")
        versions = {
            # 4.18 is the kernel of the distributions that have the default glibc.
            "linux": {"__unix": "0", "__linux": "4.18", "__glibc": target.glibc},
            "osx": {"__unix": "0", "__osx": ".".join(map(str, MACOS_VERSION))},
            "win": {"__win": "10"},
        }[target.platform.partition("-")[0]]
        rows = [(name, version, "0") for name, version in versions.items()]
        rows += [("__archspec", "1", machine), *([("__cuda", cuda, "0")] if cuda else [])]
        return [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
            )
            for name, version, build in rows
        ]


def _run(work: Coroutine[Any, Any, T]) -> T:
    try:
        return asyncio.run(work)
    except (GatewayError, FetchRepoDataError) as error:
        cause = re.sub(r"\s+", " ", without_credentials(str(error)))
        fix = "Check the channel's address and your connection; --offline needs a full cache."
        raise NetworkError(f"a conda channel could not be read: {cause}", fix) from None
