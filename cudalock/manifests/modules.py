"""modules.jsonl says which much-used project holds each module, and each widely imported class."""

from functools import cache

from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Row
from cudalock.manifests.store import RowTable


class ProjectModules(Row, frozen=True):
    project: str
    # These are its outermost packages, such as "yaml" or "google.protobuf".
    modules: tuple[str, ...]
    # Several other projects import these classes from it.
    classes: tuple[str, ...] = ()


MODULES = RowTable("modules", ProjectModules, lambda row: (row.project,))


@cache
def _rows() -> list[ProjectModules]:
    """No module is in two rows."""
    return Catalog().store.rows(MODULES)


@cache
def _by_module() -> dict[str, str]:
    return {module: row.project for row in _rows() for module in row.modules}


def project_of(dotted_name: str) -> str:
    """Name the most downloaded project that has the module or one above it, or return ""."""
    while dotted_name and dotted_name not in _by_module():
        dotted_name = dotted_name.rpartition(".")[0]
    return _by_module().get(dotted_name, "")


def project_of_class(name: str) -> str:
    return next((row.project for row in _rows() if name in row.classes), "")


def modules_of(project: str) -> tuple[str, ...]:
    return next((row.modules for row in _rows() if row.project == project), ())
