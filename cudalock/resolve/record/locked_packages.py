"""This module lists the packages of a successful attempt as a lock does."""

from collections import defaultdict

from msgspec.structs import replace

from cudalock.indexes.redaction import without_credentials
from cudalock.lockfile import THE_SPEC, CondaPackage, PypiPackage
from cudalock.resolve.lock_entries import conda_entry, file_entry
from cudalock.resolve.pip.direct import UNSTATED
from cudalock.resolve.record.groups import memberships
from cudalock.resolve.solved import Solved
from cudalock.resolve.solver.model import Candidate
from cudalock.spec.model import is_path_url

_LARGE = 100 << 20


def _wheel_parents(solved: Solved, name: str) -> set[str]:
    return {
        THE_SPEC if not each.by or _is_virtual(solved, each.by) else each.by
        for each in solved.solution.requirements.get(name, ())
        if not each.is_constraint
    }


def _ranges(solved: Solved) -> dict[str, set[str]]:
    """Return the declared ranges that the solution meets, by the package that has them."""
    found: dict[str, set[str]] = defaultdict(set)
    for name, requirements in solved.solution.requirements.items():
        candidate = solved.solution.candidates.get(name)
        for each in requirements:
            is_declared = each.specifier and not (each.implied or each.reason)
            if is_declared and candidate and each.specifier.contains(candidate.version, True):
                found[each.by].add(f"{name} {each.specifier}")
    return found


def _is_virtual(solved: Solved, name: str) -> bool:
    local = solved.context.spec.local
    return name in local and local[name].is_virtual


def _stack_names(solved: Solved, ecosystem: str) -> set[str]:
    inventory = solved.inventory
    packages = [provider.package for found in inventory.providers.values() for provider in found]
    packages += [package for package, build in inventory.builds if build.uses_cuda]
    return {package.name for package in packages if package.ecosystem == ecosystem}


def pypi_packages(solved: Solved) -> tuple[PypiPackage, ...]:
    """List the wheels. A local package's path is still relative to the spec."""
    stack, finder = _stack_names(solved, "pypi"), solved.finder
    members, ranges = memberships(solved), _ranges(solved)

    def with_ranges(package: PypiPackage) -> PypiPackage:
        of_spec = [text.partition(" ") for text in sorted(ranges[""])]
        asked = ",".join(specifier for name, _, specifier in of_spec if name == package.name)
        return replace(package, requires=tuple(sorted(ranges[package.name])), asked=asked)

    def local_entry(candidate: Candidate) -> PypiPackage:
        assert candidate.file is not None
        name, local = candidate.name, solved.context.spec.local[candidate.name]
        version = "" if candidate.version is UNSTATED else str(candidate.version)
        return PypiPackage(
            *(name, version, candidate.file.name, ""),
            needed_by=tuple(sorted(_wheel_parents(solved, name))),
            sha256=candidate.file.sha256,
            extras=members[name].extras,
            path=local.path,
            is_editable=local.is_editable,
            is_project=local.is_project,
            groups=members[name].groups,
        )

    def entry(candidate: Candidate) -> PypiPackage:
        assert candidate.file is not None
        file = candidate.file
        needed_by = tuple(sorted(_wheel_parents(solved, candidate.name)))
        package = file_entry(solved.context, finder, candidate, needed_by)
        # triton moves with torch. A package such as vLLM moves far more often than the stack.
        is_large_part = (file.size or 0) > _LARGE and not stack.isdisjoint(needed_by)
        return replace(
            package,
            extras=members[candidate.name].extras,
            groups=members[candidate.name].groups,
            # By name, an installer would take the compiled wheel in place of a pure one.
            by_url=package.by_url or file.url in solved.provider.pure_wheels,
            requested=without_credentials(candidate.url)
            if candidate.url.startswith("git+")
            else "",
            in_stack=file.is_wheel and (candidate.name in stack or is_large_part),
        )

    return tuple(
        with_ranges(local_entry(each) if is_path_url(each.url) else entry(each))
        for each in solved.wheels
        if not _is_virtual(solved, each.name)
    )


def conda_packages(solved: Solved) -> tuple[CondaPackage, ...]:
    prefix = solved.prefix
    if prefix is None:
        return ()
    by_name = {record.name: record for record in prefix.records}
    parents: dict[str, set[str]] = defaultdict(set, {name: {THE_SPEC} for name in prefix.asked})
    provides: dict[str, dict[str, str]] = defaultdict(dict)
    for record in prefix.records:
        for dependency in record.dependencies:
            parents[dependency.name].add(record.name)
    wheels = {candidate.name for candidate in solved.wheels} | {THE_SPEC}
    for name, distribution in sorted(prefix.distributions.items()):
        provides[distribution.record.name][name] = str(distribution.version)
        parents[distribution.record.name] |= _wheel_parents(solved, name) & wheels
    # The stack's wheels are installed next, so Python and pip come in the same layer.
    stack: list[str] = [name for name in ("python", "pip") if name in by_name]
    for name in stack:
        stack += [
            d.name for d in by_name[name].dependencies if d.name in by_name and d.name not in stack
        ]
    stack += [
        *_stack_names(solved, "conda"),
        *(r.name for r in prefix.records if (r.size or 0) > _LARGE),
    ]
    return tuple(
        conda_entry(r, parents[r.name], provides[r.name], in_stack=r.name in stack, build=p.build)
        for r, p in zip(prefix.records, prefix.packages, strict=True)
    )
