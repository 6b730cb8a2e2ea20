"""The packages of a successful attempt, as a lock lists them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cudalock.indexes.http import without_credentials
from cudalock.lockfile import THE_SPEC, CondaPackage, PypiPackage
from cudalock.model import numbers
from cudalock.resolve.attempt import Attempt
from cudalock.resolve.context import Context
from cudalock.resolve.pip.solver import Choice

if TYPE_CHECKING:
    from cudalock.indexes.conda.records import Record

_LARGE = 100 << 20
INSTALLER = "micromamba"


def _wheel_parents(attempt: Attempt, name: str) -> set[str]:
    return {
        need.by or THE_SPEC for need in attempt.solution.needs.get(name, ()) if not need.is_bound
    }


def _stack_names(attempt: Attempt, ecosystem: str) -> set[str]:
    inventory = attempt.inventory
    packages = [provider.package for found in inventory.providers.values() for provider in found]
    packages += [package for package, build in inventory.builds if build.uses_cuda]
    return {package.name for package in packages if package.ecosystem == ecosystem}


def pypi_packages(context: Context, attempt: Attempt) -> tuple[PypiPackage, ...]:
    stack, shelf = _stack_names(attempt, "pypi"), attempt.source.screen.shelf

    def entry(choice: Choice) -> PypiPackage:
        assert choice.file is not None
        file = context.repository.with_hash(choice.file)
        return PypiPackage(
            *(choice.name, str(choice.version), file.name, file.url),
            needed_by=tuple(sorted(_wheel_parents(attempt, choice.name))),
            sha256=file.sha256,
            size=file.size,
            by_url=bool(choice.url) or shelf.is_off_default_index(choice.name, file),
            requested=without_credentials(choice.url) if choice.url.startswith("git+") else "",
            in_stack=file.is_wheel and (choice.name in stack or (file.size or 0) > _LARGE),
        )

    return tuple(map(entry, attempt.wheels))


def _conda_entry(
    record: "Record", needed_by: Iterable[str], provides: dict[str, str], *, in_stack: bool
) -> CondaPackage:
    return CondaPackage(
        *(record.name, record.version, record.build, record.channel, record.subdir, record.url),
        *(tuple(sorted(needed_by)), record.sha256, record.md5, record.size, record.depends),
        provides,
        in_stack,
    )


def conda_packages(attempt: Attempt) -> tuple[CondaPackage, ...]:
    prefix = attempt.source.prefix
    if prefix is None:
        return ()
    by_name = {record.name: record for record in prefix.records}
    parents: dict[str, set[str]] = defaultdict(set, {name: {THE_SPEC} for name in prefix.asked})
    provides: dict[str, dict[str, str]] = defaultdict(dict)
    for record in prefix.records:
        for dependency in record.dependencies:
            parents[dependency.name].add(record.name)
    wheels = {choice.name for choice in attempt.wheels} | {THE_SPEC}
    for name, distribution in sorted(prefix.distributions.items()):
        provides[distribution.record.name][name] = str(distribution.version)
        parents[distribution.record.name] |= _wheel_parents(attempt, name) & wheels
    # The stack's wheels are installed next, so Python and pip come in the same layer.
    stack: list[str] = [name for name in ("python", "pip") if name in by_name]
    for name in stack:
        stack += [
            d.name for d in by_name[name].dependencies if d.name in by_name and d.name not in stack
        ]
    stack += [
        *_stack_names(attempt, "conda"),
        *(r.name for r in prefix.records if (r.size or 0) > _LARGE),
    ]
    return tuple(
        _conda_entry(r, parents[r.name], provides[r.name], in_stack=r.name in stack)
        for r in prefix.records
    )


def installer(context: Context) -> CondaPackage | None:
    """The channels' self-contained micromamba, which a Dockerfile can unpack with tar alone."""
    if not (context.spec.uses_conda and context.spec.target.is_linux):
        return None
    kept = context.preferences.conda.get(INSTALLER)
    usable = [
        record
        for record in context.channels.records(INSTALLER)
        if record.url.endswith(".tar.bz2") and record.sha256 and numbers(record.version) >= (2,)
        if record.version.replace(".", "").isdigit()
        if all(dependency.name.startswith("__") for dependency in record.dependencies)
    ]
    usable.sort(key=lambda r: ((r.version, r.build) == kept, numbers(r.version), r.build, r.url))
    return _conda_entry(usable[-1], (), {}, in_stack=False) if usable else None
