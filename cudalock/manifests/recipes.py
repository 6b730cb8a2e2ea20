"""curated/recipes.toml says how the usual CUDA extensions are built from source."""

from functools import cache

from cudalock.manifests import store
from cudalock.manifests.schema import Row
from cudalock.model import numbers


class Recipe(Row, frozen=True):
    """The comments in curated/recipes.toml explain these keys."""

    names: tuple[str, ...] = ()
    source: str = ""
    framework: str = ""
    requires: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    oldest_gpu: str = ""
    only_from_git: bool = False
    kernels_since: str = ""

    def has_kernels_in(self, version: str) -> bool:
        """A version that is not known is taken to be a recent one."""
        return not version or numbers(version) >= numbers(self.kernels_since)

    def variables_for(self, gpus: tuple[str, ...]) -> dict[str, str]:
        """Return the variables of a build for these compute capabilities, or for the CPU."""
        if not gpus:
            # Whatever else a CPU build leaves out, it must not download a wheel.
            return {name: text for name, text in self.variables.items() if name.endswith("_BUILD")}
        lists = {
            "gpus": ";".join(gpu.replace(".", "") for gpu in gpus),
            "gpu_majors": ";".join(dict.fromkeys(f"{numbers(gpu)[0]}0" for gpu in gpus)),
        }
        # Most setup scripts leave their kernels out on a machine with no GPU, unless forced.
        usual = {
            "FORCE_CUDA": "1",
            "TORCH_CUDA_ARCH_LIST": ";".join(gpus) + "+PTX",
            "CUDAARCHS": "{gpus}",
        }
        return {name: value.format(**lists) for name, value in (usual | self.variables).items()}


class _Recipes(Row, frozen=True):
    schema: int
    recipe: tuple[Recipe, ...]


def all_recipes() -> tuple[Recipe, ...]:
    return store.read_curated("recipes", _Recipes).recipe


@cache
def _by_name() -> dict[str, Recipe]:
    return {name: row for row in all_recipes() for name in row.names}


def recipe_for(name: str, *, is_direct: bool = False) -> Recipe | None:
    """A package `is_direct` if it comes from a URL or a path, and not from an index."""
    recipe = _by_name().get(name)
    return recipe if recipe and (is_direct or not recipe.only_from_git) else None
