"""This module takes an inventory of a lock."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cudalock.classify import pins, tags
from cudalock.classify.conda import conda_build
from cudalock.classify.images import image_system
from cudalock.errors import BadInput
from cudalock.indexes import settings
from cudalock.indexes.cache import Cache
from cudalock.indexes.pypi.interpreter import parse_requirement
from cudalock.indexes.redaction import without_credentials
from cudalock.inventory import Inventory, Package
from cudalock.linking.sources import Artifact, FactSources
from cudalock.lockfile import THE_SPEC, CondaPackage, Environment, PypiPackage, read_lock
from cudalock.lockfile.queries import LockedPackage
from cudalock.manifests.catalog import Catalog, major_in_name
from cudalock.manifests.schema import Build
from cudalock.model import CPU, Ecosystem, numbers
from cudalock.spec import find_spec, read_spec

if TYPE_CHECKING:
    from cudalock.indexes.http import Http


def environments(lock: Path, name: str | None) -> list[Environment]:
    found = read_lock(lock).environments
    chosen = [environment for environment in found if name in (None, environment.name)]
    if not chosen:
        names = ", ".join(environment.name for environment in found if environment.name)
        fix = f"It has {names}." if names else "It has only one, with no name."
        raise BadInput(f"{lock} has no environment {name}", fix)
    return chosen


def is_for_the_gpu(
    catalog: Catalog, environment: Environment, ecosystem: Ecosystem, name: str
) -> bool:
    """Tell whether the package holds a framework's code, and the lock means it to use the GPU."""
    framework = catalog.framework_by_any_name(ecosystem, name)
    if not (framework and environment.cuda):
        return False
    is_listed = framework.name in environment.frameworks
    if ecosystem == "conda":
        is_wanted = is_listed or framework.one_conda_build or not framework.is_often_for_the_cpu
        return is_wanted and name == framework.conda_binary_name
    is_wanted = is_listed or not framework.optional or bool(major_in_name(name))
    return is_wanted and catalog.is_binary_package(name)


def _frameworks_asked_for(catalog: Catalog, environment: Environment) -> set[str]:
    """Name the frameworks that the lock's spec names, under any key."""
    found = set(environment.frameworks)
    for locked in environment.packages:
        ecosystem = artifact_of_locked(locked).ecosystem
        framework = catalog.framework_by_any_name(ecosystem, locked.name)
        if framework and THE_SPEC in locked.needed_by:
            found.add(framework.name)
    return found


def artifact_of_locked(locked: LockedPackage) -> Artifact:
    ecosystem: Ecosystem = "conda" if isinstance(locked, CondaPackage) else "pypi"
    return Artifact(ecosystem, locked.name, locked.version, locked.sha256, locked.url)


def lock_inventory(
    catalog: Catalog,
    environment: Environment,
    paths_of: Callable[[LockedPackage], Iterable[str]] = lambda _: (),
    read_wheel: Callable[[PypiPackage, str], Build | None] = lambda *_: None,
    cache: Cache | None = None,
) -> Inventory:
    """Return an inventory whose packages are in the order of the lock's.

    Offline, only the manifests describe them. `read_wheel` is given each wheel of a framework that
    they do not know by its hash, with its variant. A `cache` has the link facts of other files.
    """
    sources = FactSources(catalog, environment.target.platform, cache)
    platform, major = environment.target.platform, next(iter(numbers(environment.cuda)), None)

    asked_for = _frameworks_asked_for(catalog, environment)

    def build_of(locked: LockedPackage) -> Build | None:
        pin = locked.name, locked.version
        if isinstance(locked, CondaPackage):
            facts = *pin, locked.build, locked.depends, paths_of(locked), major
            return conda_build(catalog, platform, *facts, (locked.cubins, locked.ptx))
        if (row := catalog.builds.get((*pin, platform))) and row.describes(locked.sha256):
            return row
        folders = tags.variants_in([locked.url] if locked.by_url else [])
        variant = tags.local_variant(locked.version) or next(iter(folders), "")
        return read_wheel(locked, variant) or pins.variant_build(catalog, *pin, platform, variant)

    def package_of(locked: LockedPackage) -> Package:
        ecosystem: Ecosystem = "conda" if isinstance(locked, CondaPackage) else "pypi"
        is_rebuilt = isinstance(locked, PypiPackage) and not locked.file.endswith(".whl")
        is_wanted = is_for_the_gpu(catalog, environment, ecosystem, locked.name)
        build = build_of(locked) if is_wanted and not is_rebuilt else None
        framework = catalog.framework_of(build.package) if build else None
        listed = framework is not None and framework.name in asked_for
        facts = sources.known(artifact_of_locked(locked))
        if facts and ecosystem == "pypi" and locked.name in environment.optional:
            facts = facts.as_optional()
        about = ecosystem, locked.name, locked.version, build, listed
        return Package(*about, is_rebuilt=is_rebuilt, facts=facts)

    packages = tuple(map(package_of, environment.packages))
    release = next(iter(catalog.releases_within(environment.cuda or "0")), None)
    system = image_system(catalog, environment.base_image)
    learned = tuple(lesson.requirement for lesson in environment.learned)
    is_for_the_cpu = environment.inputs.get("cuda") == CPU
    return Inventory(
        catalog,
        environment.target,
        packages,
        release,
        system,
        learned,
        is_for_the_cpu=is_for_the_cpu,
    )


def project_folder(lock: Path) -> Path:
    return (lock if lock.is_dir() else lock.parent).absolute().parent


def register_logins(
    http: "Http", chosen: Iterable[Environment], lock: Path, spec_path: Path | None = None
) -> None:
    """A lock holds no credentials. The user's own settings may, and so may the spec beside it."""
    from cudalock.indexes.pypi.repository import user_index

    home = project_folder(lock)
    http.register(user_index(home))
    for environment in chosen:
        if environment.index_url:
            http.register(environment.index_url)
        for name in {p.channel for p in environment.files if isinstance(p, CondaPackage)}:
            from cudalock.indexes.conda.channels import channel_url

            http.register(channel_url(name, settings.conda_settings()))
    # The lock may have been copied away from its spec.
    with suppress(BadInput):
        for spec in read_spec(find_spec(spec_path or home), Catalog()):
            indexes = *spec.package_indexes.values(), *spec.variant_indexes.values()
            others = *spec.extra_indexes, *spec.other_indexes, *spec.find_links, *spec.channels
            requirements = [*spec.packages, *spec.overrides]
            requirements += [text for texts in spec.groups.values() for text in texts]
            requirements += [text for build in spec.builds.values() for text in build.requires]
            links = [parse_requirement(text).url or "" for text in requirements if "://" in text]
            for address in (*indexes, *others, *links, spec.index_url or ""):
                if "://" in address and without_credentials(address) != address:
                    http.register(address)
