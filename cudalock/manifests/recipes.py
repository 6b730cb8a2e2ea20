"""curated/recipes.toml says how the usual CUDA extensions are built from source."""

from functools import cache

from cudalock.manifests import store
from cudalock.manifests.schema import Row


class Recipe(Row, frozen=True):
    """The comments in curated/recipes.toml explain these keys."""

    names: tuple[str, ...] = ()
    source: str = ""
    framework: str = ""
    requires: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    oldest_gpu: str = ""
    compiles_later: bool = False
    only_from_git: bool = False


class _Recipes(Row, frozen=True):
    schema: int
    recipe: tuple[Recipe, ...]


@cache
def _by_name() -> dict[str, Recipe]:
    rows = store.read_curated("recipes", _Recipes).recipe
    return {name: row for row in rows for name in row.names}


def recipe_for(name: str, *, is_direct: bool = False) -> Recipe | None:
    """A package `is_direct` if it comes from a URL or a path, and not from an index."""
    recipe = _by_name().get(name)
    return recipe if recipe and (is_direct or not recipe.only_from_git) else None
