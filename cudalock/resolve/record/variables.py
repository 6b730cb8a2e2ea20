"""These are the variables that frameworks need to find the environment's libraries and tools."""

import re
from collections.abc import Iterator
from functools import partial

from cudalock.findings import Code, Finding, warning
from cudalock.indexes.pypi.interpreter import python_folder
from cudalock.inventory import Inventory, Provider
from cudalock.lockfile import LINKS_FOLDER, PREFIX, TOOLCHAIN_FOLDER, Variable
from cudalock.lockfile.names import HOME_FOLDER, library_patterns
from cudalock.lockfile.source_builds import SourceBuilds
from cudalock.manifests import demands, link_names
from cudalock.manifests.compilers import runs_nvcc
from cudalock.manifests.extensions import conventions
from cudalock.manifests.recipes import recipe_for
from cudalock.manifests.schema import Framework
from cudalock.rules import extension_fit


def _users(inventory: Inventory) -> Iterator[tuple[Framework, bool]]:
    """Yield each framework that runs on the GPU, and whether it is a wheel."""
    for package, build in inventory.builds:
        framework = inventory.catalog.framework_of(build.package)
        if framework and build.uses_cuda:
            yield framework, package.ecosystem == "pypi"


def _has_conda_library(inventory: Inventory) -> bool:
    return any(
        provider.package.ecosystem == "conda" and provider.component.library
        for provider, *_ in inventory.providers.values()
    )


def library_links(inventory: Inventory) -> list[str]:
    """Return patterns for the libraries in conda's lib that others must be able to find."""
    has_conda = any(package.ecosystem == "conda" for package in inventory.packages)
    if not (inventory.target.is_linux and has_conda):
        return []
    sonames = []
    if _has_conda_library(inventory):
        sonames += [row.files for row in link_names.conventions().libraries]
    if _links_supplied_library(inventory):
        # MKL opens Intel's OpenMP by name.
        sonames += [*conventions().supplied, "libiomp5"]
    return library_patterns(sonames)


def _needs_library_path(inventory: Inventory) -> list[str]:
    """A wheel knows at best where other wheels are; a conda package knows its prefix."""
    has_conda_library = _has_conda_library(inventory)
    return [
        framework.name
        for framework, is_wheel in _users(inventory)
        if is_wheel and (not framework.finds_wheels or (has_conda_library and framework.needs))
    ]


def _extensions_need_library_path(inventory: Inventory) -> bool:
    """An extension finds what its framework has loaded, and what its own run path leads to."""
    loaded = {
        build.package: {*demands.declared_ranges(inventory.catalog, build), *build.bundles}
        for package, build in inventory.gpu_builds
    }
    from_conda = {
        n for n, found in inventory.providers.items() if found[0].package.ecosystem == "conda"
    }
    for package, result in extension_fit.fits(inventory).items():
        if package.ecosystem != "pypi" or package.facts is None:
            continue
        for needs in result.needs:
            components = set(map(link_names.component_of, needs.cuda_sonames))
            components -= set().union(*(loaded.get(name, ()) for name in needs.frameworks))
            if components & from_conda or (components and not package.facts.finds_wheels):
                return True
    return False


def _links_supplied_library(inventory: Inventory) -> bool:
    """Wheels such as MKL's put their libraries in the environment's own lib folder."""
    results = (r for p, r in extension_fit.fits(inventory).items() if p.ecosystem == "pypi")
    sonames = {soname for result in results for needs in result.needs for soname in needs.sonames}
    return any(
        re.fullmatch(names, soname) for names in conventions().supplied for soname in sonames
    )


def unset_on_windows(inventory: Inventory) -> Iterator[Finding]:
    if (
        not inventory.target.is_linux
        and inventory.release
        and (names := _needs_library_path(inventory))
    ):
        yield warning(Code.UNCHECKED, "windows-dlls", required_by=names)


def _toolchain_variables(platform: str, includes: list[str]) -> Iterator[Variable]:
    """The toolchain's own libraries serve only the linker, and stay off the loader's path."""
    home = f"{PREFIX}/{TOOLCHAIN_FOLDER}"
    own = f"{home}/targets/{'x86_64' if platform == 'linux-64' else 'sbsa'}-linux"
    yield Variable("CUDA_HOME", (home,))
    yield Variable("PATH", (f"{home}/bin",), ":")
    yield Variable("CPATH", (f"{own}/include", *includes), ":")
    # The toolchain has only the runtime. The environment's other libraries are linked by name.
    links = f"{PREFIX}/{LINKS_FOLDER}"
    yield Variable("LIBRARY_PATH", (f"{own}/lib", links, f"{own}/lib/stubs"), ":")


def _wheel_nvcc_variables(tools: str, includes: set[str]) -> Iterator[Variable]:
    home = f"{PREFIX}/{HOME_FOLDER}"
    yield Variable("CUDA_HOME", (home,))
    yield Variable("PATH", (f"{home}/bin",), ":")
    if others := sorted(includes - {f"{tools}/include"}):
        yield Variable("CPATH", tuple(others), ":")
    # The static libraries are only in the wheels' own folder.
    yield Variable("LIBRARY_PATH", (f"{home}/lib64", f"{tools}/lib", f"{home}/stubs"), ":")


def _home(inventory: Inventory, provider: Provider) -> str:
    """Return the folder that holds the provider's lib, include and bin."""
    if provider.package.ecosystem == "conda" or inventory.release is None:
        return PREFIX
    site = f"{PREFIX}/lib/{python_folder(inventory.target.python)}/site-packages"
    if provider.is_bundled:
        return f"{site}/{provider.package.name}"
    for row in inventory.catalog.providers_of(provider.component.name):
        if (row.package, row.version) == (provider.package.name, provider.version) and row.folder:
            return f"{site}/{row.folder.removesuffix('/lib')}"
    return f"{site}/{provider.component.wheel_folder(inventory.release.major)}"


def _has_nvcc_user(inventory: Inventory) -> bool:
    return any(runs_nvcc(package.name) for package in inventory.packages)


def nvcc_folder(inventory: Inventory, builds: SourceBuilds, *, compiler: bool) -> str:
    """Return the folder of the wheels' nvcc within the prefix, or "" if nothing runs that."""
    nvcc = inventory.by_name.get(("pypi", inventory.catalog.components["nvcc"].wheel))
    if nvcc is None or builds.keeps_toolchain or not inventory.target.is_linux:
        return ""
    # These frameworks bring the wheel for its ptxas. Whatever else brings it means to run nvcc.
    is_for_ptxas = any(each.xla or "nvcc" in each.needs for each, _ in _users(inventory))
    if is_for_ptxas and not (compiler or _has_nvcc_user(inventory)):
        return ""
    provider = next(each for each in inventory.providers["nvcc"] if each.package == nvcc)
    return _home(inventory, provider).removeprefix(PREFIX).lstrip("/")


def _opens_unversioned(inventory: Inventory) -> bool:
    """Tell whether a package opens a CUDA library by a name such as libcublas.so."""
    needs = (each for _, facts in inventory.extensions for each in facts.all_needs())
    sonames = (soname for each in needs for soname in each.cuda_sonames)
    return inventory.target.is_linux and any(soname.endswith(".so") for soname in sonames)


def unversioned_links(inventory: Inventory, *, for_nvcc: bool) -> list[str]:
    """Return patterns for the libraries that are linked or opened by a name with no version."""
    if not (for_nvcc or _opens_unversioned(inventory)):
        return []
    patterns = set()
    for provider, *_ in inventory.providers.values():
        if not provider.component.library or provider.is_bundled:
            continue
        folder = _home(inventory, provider).removeprefix(PREFIX).lstrip("/")
        if folder:
            patterns.add(f"{folder}/lib/lib*.so.*")
        else:
            patterns.add(f"lib/{provider.component.library}*.so.*")
    return sorted(patterns)


def variables(inventory: Inventory, builds: SourceBuilds, *, compiler: bool) -> Iterator[Variable]:
    if not inventory.target.is_linux:
        return
    if extension_fit.with_executable_stack(inventory):
        yield Variable("GLIBC_TUNABLES", ("glibc.rtld.execstack=2",), ":")
    providers = {name: found[0] for name, found in inventory.providers.items()}
    home = partial(_home, inventory)
    nvcc = providers.get("nvcc")
    folders = {f"{PREFIX}/lib"} if _links_supplied_library(inventory) else set()
    # A build keeps no run path, and where no framework is imported first, nothing else loads these.
    is_built = any(getattr(recipe_for(build.name), "libraries", ()) for build in builds.packages)
    if is_built or _needs_library_path(inventory) or _extensions_need_library_path(inventory):
        folders |= {f"{home(p)}/lib" for p in providers.values() if p.component.library}
    if f"{PREFIX}/lib" in folders and library_links(inventory):
        # conda's whole lib would also replace OpenSSL and the like in every other program.
        folders = folders - {f"{PREFIX}/lib"} | {f"{PREFIX}/{LINKS_FOLDER}"}
    if _opens_unversioned(inventory):
        folders.add(f"{PREFIX}/{LINKS_FOLDER}")
    if folders:
        yield Variable("LD_LIBRARY_PATH", tuple(sorted(folders)), ":")
    includes = {f"{home(p)}/include" for p in providers.values() if p.component.library}
    if builds.keeps_toolchain:
        yield from _toolchain_variables(inventory.target.platform, sorted(includes))
    if nvcc is None:
        return
    tools = home(nvcc)
    xla_needs_telling = any(
        framework.xla and not (is_wheel and framework.finds_wheels and tools != PREFIX)
        for framework, is_wheel in _users(inventory)
    )
    if xla_needs_telling:
        yield Variable("XLA_FLAGS", (f"--xla_gpu_cuda_data_dir={tools}",), " ")
    if builds.keeps_toolchain:
        return
    if nvcc_folder(inventory, builds, compiler=compiler):
        yield from _wheel_nvcc_variables(tools, includes)
    elif tools != PREFIX and (xla_needs_telling or compiler):
        yield Variable("PATH", (f"{tools}/bin",), ":")
    elif tools == PREFIX and (compiler or _has_nvcc_user(inventory)):
        yield Variable("CUDA_HOME", (tools,))
