"""PyPI entries as packages: which builds they are, and which wheels they bring."""

from dataclasses import replace

from msgspec import structs

from cudalock.findings import Code
from cudalock.formats.read.listing import Entry
from cudalock.inventory import Package, System
from cudalock.inventory.files import indexes, versions, wheels
from cudalock.inventory.files.survey import Survey, may_be
from cudalock.manifests import demands
from cudalock.manifests.catalog import major_in_name
from cudalock.manifests.dependencies import dependencies
from cudalock.manifests.schema import Build, Framework
from cudalock.model import CPU, numbers


def add_wheels(survey: Survey, system: System) -> None:
    catalog = survey.catalog
    for entry in survey.of("pypi"):
        _add_implied_frameworks(survey, entry)
    carriers = []
    for entry in survey.of("pypi"):
        framework = catalog.framework_named(entry.name)
        if framework and _is_left_to_conda(survey, entry, framework):
            del survey.entries["pypi", entry.name]
            continue
        indexes.check_index(survey, entry)
        survey.add(Package("pypi", entry.name, entry.version))
        if framework and (catalog.carries_build(entry.name) or _is_gpu_alias(entry, framework)):
            carriers.append((entry, framework))
    # Whether a framework that can do without CUDA uses it depends on the others.
    carriers.sort(key=lambda pair: (pair[1].runs_without_cuda, bool(pair[1].companion_of)))
    for entry, framework in carriers:
        if not survey.excludes_wheels:
            _add_framework(survey, versions.settle(survey, entry, framework), framework, system)
    wheels.add_toolkit_extras(survey)
    wheels.report_unknown(survey)


def _is_gpu_alias(entry: Entry, framework: Framework) -> bool:
    return entry.name == f"{framework.pip}-gpu"


def _add_implied_frameworks(survey: Survey, entry: Entry) -> None:
    """A companion brings its framework, and jax[cuda12] its plugin."""
    framework = survey.catalog.framework_of(entry.name)
    if framework is None or entry.coverage != "open" or survey.has_only_constraints:
        return
    if framework.companion_of:
        if survey.entry_of(framework.companion_of) is None:
            sources = None if entry.url else entry.sources
            survey.require(Entry("pypi", framework.companion_of, entry.place, sources=sources))
    elif "{major}" in framework.carrier and entry.name == framework.name:
        for extra in sorted(extra for extra in entry.extras if extra.startswith("cuda")):
            major = major_in_name(f"-{extra}")
            if major or survey.assume(f"{entry.name}[{extra}] means CUDA {framework.majors[0]}"):
                name = framework.carrier_name(major or framework.majors[0])
                extras = frozenset(() if "local" in extra else framework.extras)
                survey.require(replace(entry, name=name, extras=extras))


def _is_left_to_conda(survey: Survey, entry: Entry, framework: Framework) -> bool:
    """pip keeps what conda has installed under the same name, if the version will do."""
    installed = survey.conda_entry(framework)
    is_same_name = entry.name == framework.name or (entry.is_installed and not framework.carrier)
    if installed is None or not is_same_name:
        return False
    if may_be(installed, entry.specifier) and "+" not in entry.specifier:
        is_sure = not entry.specifier or len(numbers(installed.version)) >= 3
        return is_sure or not survey.assume(f"conda's {installed.name} is not {entry}")
    if entry.is_installed and may_be(installed, entry.specifier.partition("+")[0]):
        return True
    message = f"{entry} from pip overwrites the files of {installed}"
    survey.report(entry, Code.FILE_COLLISION, "error", message, "Keep one of the two.")
    survey.add(Package("conda", installed.name, installed.version))
    return False


def _add_framework(survey: Survey, entry: Entry, framework: Framework, system: System) -> None:
    build, is_chosen = _build(survey, entry, framework)
    package = Package("pypi", entry.name, entry.version)
    if build is None:
        survey.add(package)
    elif build.cuda == CPU:
        survey.cpu_builds.append((survey.add(package), is_chosen))
    elif _uses_gpu(survey, entry, framework, build, system):
        lock = survey.environment.lock
        listed = framework.name in lock.frameworks if lock else entry.coverage == "open"
        package = replace(
            package, build=_as_installed(survey, entry, framework, build), listed=listed
        )
        survey.places.setdefault(build.package, entry.place)
        wheels.add_required(survey, entry, survey.add(package))


def _build(survey: Survey, entry: Entry, framework: Framework) -> tuple[Build | None, bool]:
    """The build, and whether the file chose its variant."""
    if not (entry.version or entry.url):
        return None, False
    build, why = None, "its source is not fetched"
    origin = indexes.origin_of(survey, entry, framework) if entry.version else indexes.Origin()
    if origin.variant:
        build = indexes.variant_build(survey, entry, origin.variant)
        why = "it is not a CUDA build that the manifests know"
    elif entry.version and (not entry.url or entry.url.startswith("http")):
        name = framework.pip if _is_gpu_alias(entry, framework) else entry.name
        build = indexes.pypi_build(survey.catalog, name, entry.version, survey.platform)
        why = f"the manifests do not have it for {survey.platform}"
        if build and survey.environment.lock and not indexes.describes(build, entry):
            build, why = None, "the lock's wheel is not the one that the manifests describe"
        elif build and origin.unknown_index:
            why = f"it can come from {origin.unknown_index}"
            build = build if survey.assume(f"pip takes PyPI's {entry}") else None
    if build is None and not survey.platform.startswith("osx"):
        message = f"the CUDA needs of {entry} are not checked: {why}"
        fix = "Check it once it is installed, with `cudalock doctor`."
        is_other_vendor = origin.variant and not origin.variant.startswith("cu")
        survey.report(entry, Code.UNCHECKED, "note" if is_other_vendor else "warning", message, fix)
    return build, bool(origin.variant)


def _uses_gpu(
    survey: Survey, entry: Entry, framework: Framework, build: Build, system: System
) -> bool:
    """TensorFlow's and CTranslate2's wheels also serve people who never use a GPU."""
    if not framework.runs_without_cuda:
        return True
    if lock := survey.environment.lock:
        is_wanted = framework.name in lock.frameworks or not framework.optional
        return is_wanted and lock.release != CPU
    if entry.extras & set(framework.extras) or _is_gpu_alias(entry, framework):
        return True
    if any(package.build and package.build.uses_cuda for package in survey.packages.values()):
        return not framework.optional or survey.assume(f"{entry.name} is to use the GPU")
    target = survey.environment.target
    if (
        {*wheels.provided(survey), *system.components} & build.needs.keys()
        or target.gpus
        or target.driver
    ):
        return True
    message = f"{entry} gets no CUDA libraries here, so it uses the CPU unless the machine has them"
    extras = (
        f"Write {entry.name}[{','.join(framework.extras)}], or lock"
        if build.extra_requires
        else "Lock"
    )
    fix = f"{extras} it with its libraries: `cudalock init --from`."
    survey.report(entry, Code.CPU_BUILD, "note", message, fix)
    return False


def _as_installed(survey: Survey, entry: Entry, framework: Framework, build: Build) -> Build:
    """The pins of an extra bind only where the extra is asked for, or evidently was."""
    since = dependencies().major_only_since.get(build.package)
    if since and numbers(build.version) >= numbers(since):
        return structs.replace(build, any_series=True)
    if entry.extras & set(framework.extras):
        return build
    if entry.extras and not build.extra_requires and entry.coverage == "open":
        # Such as numba-cuda[cu12]: what that brings is not in the manifests.
        return structs.replace(build, needs={})
    ranges = demands.component_ranges(survey.catalog, build.extra_requires)
    present = wheels.provided(survey)
    pins = ((name, demands.exact_pin(specifier)) for name, specifier in ranges.items())
    if all(pin in (None, present.get(name)) for name, pin in pins):
        return build
    return structs.replace(build, extra_requires=())
