"""This module reads what `--upgrade-package` is given: a name, with a range or without."""

import re
from collections.abc import Iterable, Iterator, Mapping

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from cudalock.errors import BadInput
from cudalock.findings import Code
from cudalock.implied import ImpliedRequirement
from cudalock.indexes.redaction import without_credentials
from cudalock.lockfile import CondaPackage, Environment, queries
from cudalock.manifests.catalog import Catalog
from cudalock.model import Ecosystem


def ranges_by_name(texts: Iterable[str]) -> dict[str, str]:
    """Return each package's range, which is empty for a name alone."""
    ranges: dict[str, str] = {}
    for text in texts:
        name, specifier = _parsed(text.strip())
        ranges[name] = str(specifier & ranges.get(name, ""))
    return ranges


def _parsed(text: str) -> tuple[str, SpecifierSet]:
    # conda has names that no requirement can, such as _openmp_mutex.
    if re.fullmatch(r"[\w.-]+", text):
        return canonicalize_name(text), SpecifierSet()
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.url or requirement.marker:
        message = without_credentials(f"--upgrade-package: {text!r} is not a name with a range")
        raise BadInput(message, 'Write it like "torch" or "torch==2.9.1".', Code.USAGE)
    return canonicalize_name(requirement.name), requirement.specifier


def bounds(
    catalog: Catalog, ranges: Mapping[str, str], earlier: Environment | None, evidence: str
) -> Iterator[ImpliedRequirement]:
    """Yield the ranges as bounds for this search alone. The lock keeps only the pins."""
    for name, specifier in ranges.items():
        if not specifier:
            continue
        for ecosystem, locked_name in _locked_as(catalog, name, earlier) or [("pypi", name)]:
            yield ImpliedRequirement(
                package="",
                name=locked_name,
                specifier=specifier,
                ecosystem=ecosystem,
                source="option",
                evidence=evidence,
            )


def _locked_as(
    catalog: Catalog, name: str, earlier: Environment | None
) -> list[tuple[Ecosystem, str]]:
    """A framework or a component may be locked under another name, as cupy is."""
    if earlier is None:
        return []
    packages, framework = queries.named(earlier, name), catalog.framework_named(name)
    if framework and not packages:
        packages += [p for p in earlier.pypi if catalog.framework_named(p.name) == framework]
        packages += [p for p in earlier.conda if p.name == framework.conda]
    return [("conda" if isinstance(p, CondaPackage) else "pypi", p.name) for p in packages]
