"""curated/dependencies.toml: what packages require, for judging files without an index."""

from functools import cache

from cudalock.manifests import store
from cudalock.manifests.schema import Row
from cudalock.model import numbers


class IndexPins(Row, frozen=True):
    version: str
    source: str
    requires: tuple[str, ...]


class IndexWheels(Row, frozen=True):
    declared_since: str
    components: tuple[str, ...]
    pins: tuple[IndexPins, ...]


class ChannelBuild(Row, frozen=True):
    version: str
    cuda: str
    cubins: tuple[str, ...]


class Channel(Row, frozen=True):
    """A conda channel that publishes one framework and its companions."""

    name: str
    framework: str
    selector: str
    selector_since: str
    rivals: tuple[str, ...]
    source: str
    builds: tuple[ChannelBuild, ...]


class Dependencies(Row, frozen=True):
    schema: int
    conda_libraries: tuple[str, ...]
    conda_compilers: tuple[str, ...]
    libraries: tuple[str, ...]
    conda_cpu: dict[str, str]
    conda_cuda: dict[str, str]
    major_only_since: dict[str, str]
    companions: dict[str, dict[str, str]]
    pythons: dict[str, dict[str, tuple[str, ...]]]
    index_wheels: IndexWheels
    channel: Channel

    def has_wheel(self, package: str, version: str, python: str) -> bool:
        """True also where it is not known."""
        rows = self.pythons.get(package, {}).items()
        spans = [span for since, span in rows if numbers(since) <= numbers(version)]
        if not (spans and spans[-1]):
            return True
        return numbers(spans[-1][0]) <= numbers(python)[:2] <= numbers(spans[-1][1])


@cache
def dependencies() -> Dependencies:
    return store.read_curated("dependencies", Dependencies)
