"""This module assembles one environment of a lock from a successful attempt."""

from collections.abc import Iterable, Iterator

from packaging.version import Version

from cudalock.indexes.redaction import without_credentials
from cudalock.inventory import Inventory, Provider
from cudalock.lockfile import Environment, FrameworkCheck, LockedComponent, Variable
from cudalock.lockfile.source_builds import SourceBuilds
from cudalock.manifests.capabilities import capabilities_for
from cudalock.manifests.extensions import debian_package
from cudalock.model import numbers
from cudalock.resolve import lock_entries
from cudalock.resolve.attempt import Attempt
from cudalock.resolve.context import Context
from cudalock.resolve.pip.dependency_reader import described
from cudalock.resolve.record import constraints, locked_packages, warnings
from cudalock.resolve.record.conda_gpus import within_arch_bounds
from cudalock.resolve.record.variables import (
    library_links,
    nvcc_folder,
    unversioned_links,
    variables,
)
from cudalock.resolve.solved import Solved
from cudalock.rules import extension_fit
from cudalock.rules.support import support
from cudalock.spec.model import Spec, is_path_url


def assemble(attempt: Attempt) -> Environment:
    solved = attempt.solved
    context, spec, inventory = solved.context, solved.context.spec, solved.inventory
    builds = attempt.source_builds or SourceBuilds()
    compiled = [build.name for build in builds.packages if build.gpus]
    release = inventory.release if inventory.uses_cuda or compiled or builds.toolchain else None
    pypi, conda = locked_packages.pypi_packages(solved), locked_packages.conda_packages(solved)
    installed = {p.name for p in pypi} | {name for package in conda for name in package.provides}
    from_source = any(not package.file.endswith(".whl") for package in pypi)
    compiles_at_run_time = not installed.isdisjoint(context.catalog.naming.need_c_compiler)
    channels = (*spec.channels, *(package.channel for package in conda))
    system = sorted(
        {name for names in warnings.system_libraries(solved).values() for name in names}
    )
    nvcc = nvcc_folder(inventory, builds, compiler=spec.compiler)
    has_nvcc = bool(nvcc) or builds.keeps_toolchain
    return Environment(
        target=spec.target,
        inputs=spec.inputs(),
        name=spec.name,
        cuda=release.version if release else "",
        frameworks={name: str(version) for name, version in attempt.frameworks.items()},
        support=within_arch_bounds(support(inventory, builds.packages), conda),
        index_url=_index_for_installers(context),
        channels=tuple(dict.fromkeys(map(without_credentials, channels))),
        base_image=spec.base_image or "",
        no_deps=bool(warnings.unmet_declarations(solved)) or any(p.is_git for p in pypi),
        needs_c_compiler=spec.compiler or from_source or compiles_at_run_time or bool(nvcc),
        bans=tuple(constraints.bans(inventory, release, installed)),
        bounds=tuple(constraints.bounds(inventory, release, installed, context.repository.cache)),
        framework_checks=tuple(_framework_checks(context, inventory)),
        system_libraries=tuple(system),
        system_packages=tuple(sorted(set(map(debian_package, system)) - {""})),
        executable_stack=tuple(p.name for p in extension_fit.with_executable_stack(inventory)),
        extensions=(*(p.name for p, found in inventory.extensions if found.uses_cuda), *compiled),
        variables=_with_own(variables(inventory, builds, compiler=spec.compiler), spec),
        library_links=tuple(library_links(inventory)),
        unversioned_links=tuple(unversioned_links(inventory, for_nvcc=has_nvcc)),
        nvcc_folder=nvcc,
        driver_capabilities=_driver_capabilities(inventory),
        findings=tuple(warnings.lock_findings(attempt)),
        components=tuple(
            _component(solved, p) for found in inventory.providers.values() for p in found
        ),
        installer=lock_entries.installer(context) if spec.uses_conda else None,
        source_builds=attempt.source_builds,
        conda=conda,
        pypi=pypi,
    )


def _driver_capabilities(inventory: Inventory) -> tuple[str, ...]:
    needs = (each for _, facts in inventory.extensions for each in facts.all_needs())
    sonames = {soname for each in needs for soname in each.sonames}
    return tuple(capabilities_for([package.name for package in inventory.packages], sonames))


def _index_for_installers(context: Context) -> str:
    """The files of a folder in the project, or of a flat list, are each named by themselves."""
    url = context.spec.index_url
    if not url or is_path_url(url) or url in context.spec.flat_indexes:
        return ""
    return context.default_index


def _with_own(needed: Iterable[Variable], spec: Spec) -> tuple[Variable, ...]:
    """Add the spec's variables. The folders that the lock needs stay at the front of a path."""
    found = {variable.name: variable for variable in needed}
    for name, typed in spec.variables.items():
        value = typed.removesuffix(f":${name}")
        if name in found and found[name].separator:
            found[name] = Variable(name, (*found[name].values, value), found[name].separator)
        else:
            found[name] = Variable(name, (value,), "" if value == typed else ":")
    return tuple(found.values())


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
