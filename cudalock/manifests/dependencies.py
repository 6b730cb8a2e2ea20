"""curated/dependencies.toml: what packages require, for judging files without an index."""

from functools import cache

from cudalock.manifests import store
from cudalock.manifests.schema import Row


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
    companions: dict[str, dict[str, str]]
    index_wheels: IndexWheels
    channel: Channel


@cache
def dependencies() -> Dependencies:
    return store.read_curated("dependencies", Dependencies)
