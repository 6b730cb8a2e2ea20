"""This module assembles one environment of a lock from a successful attempt."""

from collections.abc import Iterator

from packaging.version import Version

from cudalock.indexes.redaction import without_credentials
from cudalock.inventory import Inventory, Provider
from cudalock.lockfile import Environment, FrameworkCheck, LockedComponent
from cudalock.lockfile.source_builds import SourceBuilds
from cudalock.model import numbers
from cudalock.resolve.attempt import Attempt
from cudalock.resolve.context import Context
from cudalock.resolve.explanations.conflicts import described
from cudalock.resolve.record import constraints, entries, warnings
from cudalock.resolve.record.variables import library_links, variables
from cudalock.resolve.solved import Solved
from cudalock.rules import extension_links, extensions
from cudalock.rules.support import support


def assemble(attempt: Attempt) -> Environment:
    solved = attempt.solved
    context, spec, inventory = solved.context, solved.context.spec, solved.inventory
    builds = attempt.source_builds or SourceBuilds()
    compiled = [build.name for build in builds.packages if build.gpus]
    release = inventory.release if inventory.uses_cuda or compiled or builds.toolchain else None
    pypi, conda = entries.pypi_packages(solved), entries.conda_packages(solved)
    installed = {p.name for p in pypi} | {name for package in conda for name in package.provides}
    from_source = any(not package.file.endswith(".whl") for package in pypi)
    compiles_at_run_time = not installed.isdisjoint(context.catalog.naming.need_c_compiler)
    channels = (*spec.channels, *(package.channel for package in conda))
    system = sorted(
        {name for names in warnings.system_libraries(solved).values() for name in names}
    )
    return Environment(
        target=spec.target,
        inputs=spec.inputs(),
        name=spec.name,
        cuda=release.version if release else "",
        frameworks={name: str(version) for name, version in attempt.frameworks.items()},
        support=support(inventory, builds.packages),
        index_url=context.default_index if spec.index_url else "",
        channels=tuple(dict.fromkeys(map(without_credentials, channels))),
        base_image=spec.base_image or "",
        no_deps=bool(warnings.unmet_declarations(solved)) or any(p.is_git for p in pypi),
        needs_c_compiler=spec.compiler or from_source or compiles_at_run_time,
        bans=tuple(constraints.bans(inventory, release, installed)),
        bounds=tuple(constraints.bounds(inventory, release, installed, context.repository.cache)),
        framework_checks=tuple(_framework_checks(context, inventory)),
        system_libraries=tuple(system),
        system_packages=tuple(sorted(set(map(extension_links.debian_package, system)) - {""})),
        executable_stack=tuple(p.name for p in extensions.with_executable_stack(inventory)),
        extensions=(*(p.name for p, found in inventory.extensions if found.uses_cuda), *compiled),
        variables=tuple(variables(inventory, release, builds, compiler=spec.compiler)),
        library_links=tuple(library_links(inventory)),
        findings=tuple(warnings.lock_findings(attempt)),
        components=tuple(
            _component(solved, p) for found in inventory.providers.values() for p in found
        ),
        installer=entries.installer(context) if spec.uses_conda else None,
        source_builds=attempt.source_builds,
        conda=conda,
        pypi=pypi,
    )


def _component(solved: Solved, provider: Provider) -> LockedComponent:
    component, package = provider.component, provider.package
    return LockedComponent(
        *(component.name, component.title, package.ecosystem, package.name, provider.version),
        note="bundled" if provider.is_bundled else _why_off_release(solved, provider),
    )


def _why_off_release(solved: Solved, provider: Provider) -> str:
    release, package = solved.release, provider.package
    own = release.components.get(provider.component.name) if release else None
    if not own or not provider.version or numbers(own) == numbers(provider.version):
        return ""
    if package.ecosystem == "pypi":
        requirements = solved.solution.requirements[package.name]
        causes = [described(r) for r in requirements if not r.specifier.contains(own, True)]
    else:
        assert solved.prefix is not None
        causes = [
            f"{record.name} {record.version} needs {text}"
            for record in solved.prefix.records
            for text, dependency in zip(record.depends, record.dependencies, strict=True)
            if dependency.name == package.name and not dependency.admits(own)
        ]
    return f"the release has {own}; {causes[0] if causes else 'the index has no such file'}"


def _framework_checks(context: Context, inventory: Inventory) -> Iterator[FrameworkCheck]:
    catalog = context.catalog
    if inventory.release is None:
        listed = {entry.name for entry in context.spec.framework}
        for package in inventory.packages:
            framework = catalog.framework_by_any_name(package.ecosystem, package.name)
            if framework and framework.name in listed:
                yield FrameworkCheck(framework.name, package.name)
        return
    for package, build in inventory.builds:
        framework = catalog.framework_of(build.package)
        assert framework is not None
        if Version(build.version) >= Version(framework.imports_without_driver_since):
            yield FrameworkCheck(framework.name, package.name, build.uses_cuda)
