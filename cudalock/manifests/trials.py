"""curated/trials.toml holds what `prove` runs beyond imports, and the failures that it excuses."""

from functools import cache

from cudalock.manifests import store
from cudalock.manifests.schema import Row


class FirstUse(Row, frozen=True):
    package: str
    statement: str
    # It applies only if these distributions are installed too.
    beside: tuple[str, ...] = ()
    suspect: str = ""
    needs_cuda: bool = False


class Excuse(Row, frozen=True):
    needs: str
    pattern: str
    only_without_driver: bool = False


class CuratedTrials(Row, frozen=True):
    schema: int
    first_use: tuple[FirstUse, ...]
    excuse: tuple[Excuse, ...]


@cache
def curated_trials() -> CuratedTrials:
    return store.read_curated("trials", CuratedTrials)
