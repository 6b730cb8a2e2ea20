"""This module queries conda channels and solves over them, with py-rattler."""

import copy
import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import rattler
from rattler.exceptions import InvalidChannelError, SolverError

from cudalock.errors import BadInput, TimedOut
from cudalock.indexes import settings
from cudalock.indexes.cache import Cache
from cudalock.indexes.conda.gateway import Gateway
from cudalock.indexes.conda.records import Record, to_record
from cudalock.indexes.http import Http
from cudalock.indexes.redaction import without_credentials
from cudalock.model import MACOS_VERSION, Target, numbers, series_of

_SOLVE_SECONDS = 60.0
# A spec that names no GPU rules out no package, so it is solved for one that meets any lower bound.
_ANY_LATER_GPU = "999.0"
# Any channel of one of these names is a mirror of the public one.
_PUBLIC = ("conda-forge", "bioconda", "nvidia", "pytorch", "rapidsai")
_log = logging.getLogger(__name__)


class NoCondaSolution(Exception):
    """The conda packages conflict. The message is the solver's own explanation."""


def channel_url(name: str, config: Mapping[str, Any]) -> str:
    """Return a channel's address under the user's .condarc, to pass to `Http.register`."""
    if "://" in os.path.expandvars(name):
        return name.rstrip("/")
    return settings.configured_channel(name, config) or _public_channel(name)


def _public_channel(name: str) -> str:
    try:
        return rattler.Channel(name).base_url.rstrip("/")
    except InvalidChannelError as error:
        raise BadInput(f"channels: {without_credentials(str(error))}") from None


def _stand_in(name: str, config: Mapping[str, Any]) -> str | None:
    """Return what a lock holds in place of an address that the user's settings give a channel."""
    if "://" in name or "$" in name or not settings.configured_channel(name, config):
        return None
    # A company's own channel may have the name of a stranger's public one.
    if name.partition("/")[0] in _PUBLIC or name in config.get("mirrored_channels", ()):
        return _public_channel(name)
    return f"${{CUDALOCK_CHANNEL_{re.sub(r'[^A-Z0-9]', '_', name.upper())}}}"


class Channels:
    """These are the channels of one target, in order. `locked` holds an earlier lock's keys."""

    def __init__(
        self,
        names: Sequence[str],
        target: Target,
        cutoff: datetime | None,
        http: Http,
        cache: Cache,
        *,
        locked: Collection[str] = (),
    ) -> None:
        config = settings.conda_settings()
        self._target, self._cutoff, self._deadline = target, cutoff, http.deadline
        self._addresses = {
            without_credentials(name): http.register(channel_url(name, config)) for name in names
        }
        self._names = {url: name for name, url in self._addresses.items()}
        self._stand_ins = {name: _stand_in(name, config) for name in self._addresses}
        in_use = [
            address
            for name, address in self._addresses.items()
            if any(key.startswith(f"{name}/{target.platform}/") for key in locked)
        ]
        self._gateway = Gateway(http, cache, list(self._names), target.platform, in_use)
        self._connection = self._gateway.connection
        self._records: dict[str, list[Record]] = {}
        self._solutions: dict[object, list[Record] | str] = {}

    def on_machine(self, target: Target) -> "Channels":
        """Return these channels for another machine of the platform, without loading them again."""
        other = copy.copy(self)
        other._target = target
        return other

    def ask_again(self) -> bool:
        """Fetch the channels anew if they may have come from the cache, and say if they will be."""
        if not self._gateway.ask_again():
            return False
        # The channels of other machines share these.
        self._records.clear()
        self._solutions.clear()
        return True

    def records(self, name: str) -> list[Record]:
        """Return every build of a package, in every channel, that is not past the cutoff."""
        self.read([name])
        return self._records[name]

    def read(self, names: Iterable[str]) -> None:
        """Fetch the records of several packages at once."""
        found: dict[str, list[Record]] = {name: [] for name in names if name not in self._records}
        for record in self._gateway.query(list(found)) if found else ():
            if not (self._cutoff and record.timestamp and record.timestamp > self._cutoff):
                found[record.name.normalized].append(self._record(record))
        self._records |= found

    def solve(
        self,
        specs: Sequence[str],
        constraints: Sequence[str] = (),
        cuda: str | None = None,
        keep: Iterable[tuple[str, str, str]] = (),
    ) -> list[Record]:
        """Solve the specs, preferring each (name, version, build) of `keep` to newer ones."""
        question = tuple(specs), tuple(constraints), cuda, frozenset(keep)
        if self._target.gpus:
            # conda defines __cuda_arch as the lowest compute capability among the machine's GPUs.
            solution = self._answer(*question, series_of(min(self._target.gpus, key=numbers)))
        else:
            solution = self._answer(*question, _ANY_LATER_GPU)
            if cuda and isinstance(solution, str):
                # A package with an upper bound too is solved for the GPU that its range starts at.
                wanted = re.findall(r"__cuda_arch [>=]*(\d+(?:\.\d+)?)", solution)
                for gpu in sorted(set(wanted), key=numbers):
                    if not isinstance(found := self._answer(*question, gpu), str):
                        return found
        if isinstance(solution, str):
            raise NoCondaSolution(solution)
        return solution

    def _answer(self, *question: Any) -> list[Record] | str:
        """Return the solution of `_solve`, or the solver's account of why there is none."""
        key = self._target, question
        if key not in self._solutions:
            try:
                self._solutions[key] = self._solve(*question)
            except SolverError as error:
                if "has been cancelled" in str(error):
                    message = f"the conda solver ran out of time on {', '.join(self._names)}"
                    fix = "Give the conda packages narrower versions, or raise --budget."
                    raise TimedOut(message, fix) from None
                self._solutions[key] = self._connection.redact(str(error))
        return self._solutions[key]

    def _solve(
        self,
        specs: Sequence[str],
        constraints: Sequence[str],
        cuda: str | None,
        keep: frozenset[tuple[str, str, str]],
        gpu: str,
    ) -> list[Record]:
        _log.debug("solving %s with %d constraints", ", ".join(specs), len(constraints))
        named = self._gateway.query(sorted(name for name, _, _ in keep)) if keep else []
        kept = {
            record.name.normalized: record
            for record in reversed(named)
            if (record.name.normalized, str(record.version), str(record.build)) in keep
            if not (self._cutoff and record.timestamp and record.timestamp > self._cutoff)
        }
        solved = self._gateway.run(
            lambda gateway: rattler.solve(
                self._gateway.channels,
                [self._match_spec(spec) for spec in specs],
                gateway=gateway,
                platforms=self._gateway.subdirs,
                locked_packages=list(kept.values()),
                virtual_packages=self._virtual_packages(cuda, gpu),
                # py-rattler takes a zero for no limit.
                timeout=timedelta(seconds=max(1e-6, min(_SOLVE_SECONDS, self._deadline.left))),
                # With strict priority, one channel's CPU builds would hide another's CUDA builds.
                channel_priority=rattler.ChannelPriority.Flexible,
                exclude_newer=self._cutoff,
                constraints=[rattler.MatchSpec(spec) for spec in constraints],
                channel_relations="disabled",
                timestamp_policy="allow-missing",
            )
        )
        return sorted(map(self._record, solved), key=lambda record: record.name)

    def _match_spec(self, spec: str) -> rattler.MatchSpec:
        channel, separator, rest = spec.rpartition("::")
        address = self._addresses.get(without_credentials(channel.strip()), "")
        return rattler.MatchSpec(f"{self._connection.urls.get(address, channel)}{separator}{rest}")

    def _record(self, source: rattler.RepoDataRecord) -> Record:
        url = self._connection.public(source.url)
        # A channel may keep its packages in another place than its repodata.
        address = self._connection.public(f"{(source.channel or '').rstrip('/')}/").rstrip("/")
        if address not in self._names:
            address = url.rsplit("/", 2)[0]
        name = self._names.get(address, address)
        locked_url = url
        if stand_in := self._stand_ins.get(name):
            locked_url = f"{stand_in}/{source.subdir}/{url.rpartition('/')[2]}"
        return to_record(source, name, url, locked_url)

    def _virtual_packages(self, cuda: str | None, gpu: str) -> list[rattler.GenericVirtualPackage]:
        target = self._target
        machine = {"linux-aarch64": "aarch64", "osx-arm64": "arm64"}.get(target.platform, "x86_64")
        versions = {
            # 4.18 is the kernel of the distributions that have the default glibc.
            "linux": {"__unix": "0", "__linux": "4.18", "__glibc": target.glibc},
            "osx": {"__unix": "0", "__osx": ".".join(map(str, MACOS_VERSION))},
            "win": {"__win": "10"},
        }[target.platform.partition("-")[0]]
        rows = [(name, version, "0") for name, version in versions.items()]
        rows.append(("__archspec", "1", machine))
        if cuda:
            rows += [("__cuda", cuda, "0"), ("__cuda_arch", gpu, "0")]
        return [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
            )
            for name, version, build in rows
        ]
