"""This module merges what several sources say about toolkit releases."""

from collections import defaultdict
from collections.abc import Iterable

from cudalock.manifests.schema import ToolkitRelease, ToolkitRow
from cudalock.model import numbers

REDIST = "NVIDIA redistrib JSON"
WHEEL_METAPACKAGE = "PyPI cuda-toolkit"
CONDA_METAPACKAGES = "conda-forge cuda-libraries and cuda-toolkit"
CONDA_MONOLITH = "conda-forge cudatoolkit"
# Most trusted first; curated rows come after all of these.
_TRUST = (REDIST, WHEEL_METAPACKAGE, CONDA_METAPACKAGES, CONDA_MONOLITH)


def release_label(version: str) -> str:
    """PyPI spells some releases with a fourth part: 12.8.2.0 is 12.8.2."""
    return ".".join(map(str, numbers(version)[:3]))


def merge(rows: Iterable[ToolkitRow]) -> tuple[ToolkitRelease, ...]:
    """Return the releases, newest first."""
    by_release = defaultdict(list)
    for row in sorted(rows, key=_trust):
        by_release[row.release].append(row)
    versions = sorted(by_release, key=numbers, reverse=True)
    return tuple(_release(version, by_release[version]) for version in versions)


def _trust(row: ToolkitRow) -> int:
    return _TRUST.index(row.source) if row.source in _TRUST else len(_TRUST)


def _release(version: str, rows: list[ToolkitRow]) -> ToolkitRelease:
    claims: dict[str, dict[str, str]] = defaultdict(dict)
    for row in rows:
        for component, claimed in row.components.items():
            claims[component][row.source] = claimed
    return ToolkitRelease(
        version,
        components={name: next(iter(said.values())) for name, said in sorted(claims.items())},
        sources=tuple(row.source for row in rows),
        disagreements={name: said for name, said in claims.items() if len(set(said.values())) > 1},
        open_ended=tuple(name for row in rows for name in row.open_ended),
    )
