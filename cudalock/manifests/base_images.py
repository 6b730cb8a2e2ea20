"""curated/base-images.toml says what the usual base images hold besides CUDA."""

import re
from collections.abc import Collection
from functools import cache

from cudalock.manifests import store
from cudalock.manifests.schema import Row


class BaseImage(Row, frozen=True):
    pattern: str
    has: tuple[str, ...] = ()


class BaseImages(Row, frozen=True):
    """The comments in curated/base-images.toml explain these keys."""

    schema: int
    source: str
    images: tuple[BaseImage, ...]
    glibc: dict[str, str]
    python: dict[str, str]
    met_by: dict[str, str]
    recommends: dict[str, tuple[str, ...]]


@cache
def base_images() -> BaseImages:
    return store.read_curated("base-images", BaseImages)


def glibc_of(image: str) -> str:
    """Return the glibc that the image's name implies, or ""."""
    return _by_name(base_images().glibc, image)


def python_of(image: str) -> str:
    """Return the version of the python3 that apt installs there, or ""."""
    return _by_name(base_images().python, image)


def _by_name(table: dict[str, str], image: str) -> str:
    for pattern, value in table.items():
        if re.search(pattern, image.partition("@")[0]):
            return value
    return ""


def lacks(image: str, system_packages: Collection[str], need: str) -> bool:
    """Tell whether the image is known not to meet a need, even with these packages added."""
    known, name = base_images(), image.partition("@")[0]
    row = next((row for row in known.images if re.fullmatch(row.pattern, name)), None)
    if row is None or need in row.has or need not in known.met_by:
        return False
    return not any(re.fullmatch(known.met_by[need], package) for package in system_packages)
