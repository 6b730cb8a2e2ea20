"""This module reads a spec's [build.NAME] tables, which say how to build a package from source."""

from cudalock.spec import values
from cudalock.spec.model import BuildSettings
from cudalock.spec.table import Table

BUILD_KEYS = {
    "requires": {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]},
    "variables": {"type": "object", "additionalProperties": {"type": ["string", "number"]}},
}


def read_build(parent: Table, key: str) -> BuildSettings:
    table = parent.table(key).allow(BUILD_KEYS)
    given = {n: v for _, layer in table.layers("variables") for n, v in layer.items()}
    return BuildSettings(
        table.each("requires", values.requirement), {n: str(v) for n, v in given.items()}
    )
