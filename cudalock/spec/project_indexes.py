"""This module carries a project's indexes into its spec, whose own keys win over them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import VariantIndex
from cudalock.spec import values
from cudalock.spec.cutoffs import cutoff_or_none
from cudalock.spec.model import MAIN_INDEX, Spec, path_url
from cudalock.spec.pyproject import ProjectFile, absolute
from cudalock.spec.pyproject_tables import UvIndex
from cudalock.spec.table import Invalid

_VARIANT = re.compile(r"/(cu\d{3}|cpu)$")


class ProjectIndexes:
    """`decided` are the keys that the spec's own [index] has."""

    def __init__(self, spec: Spec, catalog: Catalog, decided: Mapping[str, str]) -> None:
        self._spec, self._catalog, self._decided = spec, catalog, decided

    def added(self, project: ProjectFile | None, chosen: Mapping[str, UvIndex]) -> Spec:
        """`chosen` has the index that a source names for each package."""
        # The framework's own index decides the CUDA, and its companions follow.
        for name in sorted(chosen, key=lambda name: (not self._is_framework(name), name)):
            if name not in self._spec.package_indexes:
                self._bind(name, chosen[name])
        for file in dict.fromkeys((project, project.workspace.root)) if project else ():
            for index in file.indexes:
                if index.default or not index.explicit:
                    self._share(index)
        return self._spec

    def _is_framework(self, name: str) -> bool:
        row = self._catalog.variant_index_of(name)
        return row is not None and name == row.packages[0]

    def _bind(self, name: str, index: UvIndex) -> None:
        url = self._address(index) if index.url else MAIN_INDEX
        row = self._catalog.variant_index_of(name)
        if row and _VARIANT.search(url) and not index.is_flat:
            if self._is_framework(name) or is_copy_of(row, url):
                self._take_variant(row, url)
            if row.name in self._decided:
                return
            if self._spec.variant_indexes.get(row.name) == url:
                self._spec = replace(self._spec, only_variants=(*self._spec.only_variants, name))
                return
        self._spec = replace(self._spec, package_indexes=self._spec.package_indexes | {name: url})

    def _share(self, index: UvIndex) -> None:
        url = self._address(index)
        for row in self._catalog.indexes.variant_index:
            if _VARIANT.search(url) and is_copy_of(row, url) and not index.is_flat:
                self._take_variant(row, url)
        spec = self._spec
        if index.is_find_links:
            self._spec = replace(spec, find_links=_with(spec.find_links, url))
        elif index.default:
            self._spec = replace(spec, index_url=spec.index_url or url)
        elif index.is_unordered:
            self._spec = replace(spec, other_indexes=_with(spec.other_indexes, url))
        else:
            self._spec = replace(spec, extra_indexes=_with(spec.extra_indexes, url))

    def _take_variant(self, row: VariantIndex, url: str) -> None:
        spec = self._spec
        if row.name not in self._decided:
            spec = replace(spec, variant_indexes={row.name: url} | spec.variant_indexes)
        self._spec = replace(spec, cuda=spec.cuda or values.cuda(url.rpartition("/")[2]))

    def _address(self, index: UvIndex) -> str:
        """Return the index's address, and note in the spec what else is said of it."""
        spec = self._spec
        try:
            url = values.location(_typed_address(index, Path(spec.folder)))
            if index.exclude_newer is not None:
                cutoffs = spec.index_cutoffs | {url: cutoff_or_none(index.exclude_newer)}
                spec = replace(spec, index_cutoffs=cutoffs)
        except Invalid as problem:
            raise Invalid(f"the index {index.name or index.url} {problem}", problem.fix) from None
        if index.is_flat and not index.is_find_links:
            spec = replace(spec, flat_indexes=_with(spec.flat_indexes, url))
        self._spec = spec
        return url


def _with(urls: tuple[str, ...], url: str) -> tuple[str, ...]:
    return urls if url in urls else (*urls, url)


def is_copy_of(row: VariantIndex, url: str) -> bool:
    """Other vendors have folders such as `cpu` too, so the rest of the address must fit."""
    if re.search(row.other_projects, url):
        return False
    usual_path = re.search(r"/whl(/nightly|/test)?/(cu\d+|cpu)\b", url)
    return bool(usual_path) or row.packages[0] in url.lower()


def _typed_address(index: UvIndex, spec_folder: Path) -> str:
    if "://" in index.url or index.url.startswith("$"):
        return _with_login(index)
    typed = Path(index.url.removeprefix("file:").replace("\\", "/"))
    if typed.is_absolute():
        return typed.as_uri()
    path = absolute(Path(index.folder, typed))
    return path_url(Path(os.path.relpath(path, spec_folder)).as_posix())


def _with_login(index: UvIndex) -> str:
    """Refer to the variables that uv takes the index's login from, if they are set."""
    stem = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', index.name.upper())}"
    names = [f"{stem}_USERNAME", f"{stem}_PASSWORD"]
    login = [f"${{{name}}}" if name in os.environ else "" for name in names]
    if not any(login) or "@" in index.url:
        return index.url
    return index.url.replace("://", f"://{':'.join(login)}@", 1)
