"""This module works out how each of a solution's sdists, commits and folders is built."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.errors import NetworkError, Unsatisfiable
from cudalock.findings import Code, Finding, error, note, warning
from cudalock.inventory import Package
from cudalock.lockfile import PypiPackage
from cudalock.lockfile.source_builds import SourceBuild, SourceBuilds
from cudalock.manifests.build_rows import Gencode, build_rows
from cudalock.manifests.compilers import included_libraries, runs_nvcc
from cudalock.manifests.recipes import Recipe, recipe_for
from cudalock.model import numbers
from cudalock.resolve import lock_entries
from cudalock.resolve.context import OutOfBudget
from cudalock.resolve.solved import Solved
from cudalock.resolve.solver.model import Candidate
from cudalock.resolve.source_builds.build_requirements import build_requirements
from cudalock.rules import candidates, hardware, source_builds
from cudalock.spec.model import BuildSettings

# torch's own headers include these, and conda's torch comes without them.
_FRAMEWORK_HEADERS = ("cublas", "cusolver", "cusparse")


@dataclass
class PlannedBuilds:
    builds: SourceBuilds | None = None
    findings: list[Finding] = field(default_factory=list)


def plan(solved: Solved) -> PlannedBuilds:
    context, release, result = solved.context, solved.release, PlannedBuilds()
    spec = context.spec
    due = [
        each
        for each in solved.wheels
        if each.needs_build and not (each.name in spec.local and spec.local[each.name].is_virtual)
    ]
    builds = [_build(solved, each, result.findings) for each in _in_order(solved, due)]
    recipes = [recipe for each in due if (recipe := _recipe(each))]
    lacks_nvcc = list(candidates.missing_compiler(solved.inventory, context.spec.source == "pip"))
    nvcc_users = [each for each in solved.inventory.packages if runs_nvcc(each.name)]
    wants_nvcc = spec.compiler or bool(nvcc_users)
    keeps = bool(lacks_nvcc) and wants_nvcc and (spec.source == "pip" or not spec.compiler)
    compiled = [build.name for build in builds if build.gpus]
    records = []
    if release and spec.target.is_linux and (compiled or keeps):
        from cudalock.resolve.source_builds.toolchain import toolchain

        libraries = [name for recipe in recipes for name in recipe.libraries]
        if spec.source == "conda":
            libraries += _FRAMEWORK_HEADERS
            libraries += [name for each in nvcc_users for name in included_libraries(each.name)]
        context.progress("Locking a toolchain")
        try:
            records = toolchain(context, release, libraries, _conda_libraries(solved))
        except NetworkError:
            # A lock of wheels alone must not need a conda channel, unless the spec asks for one.
            if builds or spec.compiler or spec.uses_conda or context.repository.slow_index():
                raise
        if not (records or compiled or spec.compiler):
            about = {"package": nvcc_users[0], "required": release.series}
            result.findings.append(warning(Code.COMPILER_MISMATCH, "no-nvcc-for", **about))
    if spec.compiler and not (keeps and records):
        result.findings += lacks_nvcc
    if release and compiled and not records:
        about = {"package": compiled[0], "names": compiled, "required": release.series}
        result.findings.append(warning(Code.SOURCE_BUILD, "no-toolchain", **about))
    if builds or records:
        tools = tuple(lock_entries.conda_entry(each, (), {}, in_stack=False) for each in records)
        installer = lock_entries.installer(context) if records else None
        result.builds = SourceBuilds(tools, keeps and bool(records), installer, tuple(builds))
    return result


def _conda_libraries(solved: Solved) -> list[Package]:
    """Return the CUDA libraries from conda, whose headers are in packages of their own."""
    providers = (each for found in solved.inventory.providers.values() for each in found)
    packages = (each.package for each in providers if each.component.kind != "tool")
    return [package for package in dict.fromkeys(packages) if package.ecosystem == "conda"]


def _recipe(candidate: Candidate) -> Recipe | None:
    return recipe_for(candidate.name, is_direct=bool(candidate.url))


def _in_order(solved: Solved, due: list[Candidate]) -> Iterator[Candidate]:
    """A build may import what its package depends on, so that is built first."""
    waiting = {each.name: each for each in due}

    def visit(name: str) -> Iterator[Candidate]:
        if candidate := waiting.pop(name, None):
            for requirement in solved.provider.dependencies(candidate, frozenset()):
                yield from visit(requirement.name)
            yield candidate

    for name in sorted(waiting):
        yield from visit(name)


def _build(solved: Solved, candidate: Candidate, findings: list[Finding]) -> SourceBuild:
    context, name, recipe = solved.context, candidate.name, _recipe(candidate)
    metadata, settings = solved.provider.metadata(candidate), context.spec.builds.get(name)
    if not (candidate.url or metadata.build_requires) and candidate.file:
        # The spec has declared its dependencies, so the sdist has not been read yet.
        metadata = context.repository.metadata(name, candidate.file)
    declared = {canonicalize_name(re.split(r"[^\w.-]", t)[0]) for t in metadata.build_requires}
    frameworks = {*metadata.builds_against, *declared} & context.catalog.frameworks.keys()
    if solved.release is None:
        has_kernels = False
    elif recipe:
        has_kernels = recipe.has_kernels_in(str(candidate.version))
    else:
        has_kernels = "cuda" in metadata.builds_against
    if recipe and recipe.framework:
        frameworks.add(recipe.framework)
    in_environment = bool(has_kernels or settings or frameworks & solved.solution.candidates.keys())
    recipe, settings = recipe or Recipe(), settings or BuildSettings()
    texts = [*metadata.build_requires, *recipe.requires, *settings.requires]
    local = context.spec.local.get(name)
    texts += _asked_for_later(texts, is_editable=bool(local and local.is_editable))
    # torch compiles one file at a time without it.
    if has_kernels and "torch" in metadata.builds_against:
        texts.append("ninja")
    if metadata.has_native_source and not (in_environment or _is_announced(solved, candidate)):
        about = {"package": name, "version": candidate.version}
        findings.append(warning(Code.SOURCE_BUILD, "native-source", **about))
    try:
        requires = build_requirements(solved, name, texts)
        if _lacks_wheel(requires):
            requires = build_requirements(solved, name, [*texts, "wheel"])
    except OutOfBudget:
        raise
    except Unsatisfiable as failure:
        if in_environment:
            raise
        findings.append(note(Code.SOURCE_BUILD, "not-locked", package=name, why=failure))
        return SourceBuild(name)
    gpus = _gpus(solved, name, recipe, findings) if has_kernels else ()
    code = _own_gencode(solved, candidate, recipe, gpus, findings)
    if in_environment:
        shown = code.cubins or gpus
        findings.append(note(Code.SOURCE_BUILD, "in-environment", package=name, gpus=shown))
    variables = recipe.variables_for(gpus) | settings.variables
    return SourceBuild(name, requires, in_environment, gpus, variables, code.cubins, code.ptx)


def _is_announced(solved: Solved, candidate: Candidate) -> bool:
    """The user has named a URL or folder, and is told when other machines have a compiled wheel."""
    if candidate.url:
        return True
    releases = solved.finder.releases(candidate.name, solved.release)
    return next(each for each in releases if each.file == candidate.file).is_compiled


def _own_gencode(
    solved: Solved,
    candidate: Candidate,
    recipe: Recipe,
    gpus: tuple[str, ...],
    findings: list[Finding],
) -> Gencode:
    """Return what the build compiles if it does not simply follow `gpus`, and else nothing."""
    context, release, name = solved.context, solved.release, candidate.name
    rows = build_rows(context.catalog, name)
    if not (release and gpus and rows):
        return Gencode()
    if candidate.url or candidate.version > Version(rows[-1].version):
        if rows[-1].gencode:
            findings.append(note(Code.UNCHECKED, "unmeasured-build", package=name, component="gpu"))
        return Gencode()
    about = name, candidate.version
    findings += source_builds.unfit(context.catalog, release, context.spec.target, *about)
    code = source_builds.gencode_of(context.catalog, release, *about) or Gencode()
    if not any("{gpu_majors}" in value for value in recipe.variables.values()):
        return code
    # Its variable chooses among the targets that it has.
    majors = {numbers(gpu)[0] for gpu in gpus}
    chosen = tuple(cubin for cubin in code.cubins if numbers(cubin)[0] in majors)
    return Gencode(chosen, tuple(ptx for ptx in code.ptx if ptx in chosen))


def _asked_for_later(requirements: list[str], *, is_editable: bool) -> list[str]:
    """Return what these build back ends may ask for once they run, when no index is at hand."""
    names = {canonicalize_name(re.split(r"[^\w.-]", text)[0]) for text in requirements}
    later = []
    if "scikit-build-core" in names:
        later += ["cmake", "ninja"]
    if "meson-python" in names:
        later += ["ninja", 'patchelf; sys_platform == "linux"']
    if is_editable and names & {"hatchling", "pdm-backend"}:
        later.append("editables")
    return later


def _lacks_wheel(requires: Sequence[PypiPackage]) -> bool:
    """setuptools has built wheels by itself only since 70.1, and a cutoff can give an older one."""
    versions = {each.name: numbers(each.version) for each in requires}
    return "setuptools" in versions and versions["setuptools"] < (70, 1) and "wheel" not in versions


def _gpus(solved: Solved, name: str, recipe: Recipe, findings: list[Finding]) -> tuple[str, ...]:
    """These are the spec's, or else those that the framework, or the toolkit, is compiled for."""
    assert solved.release is not None
    stated, oldest = solved.context.spec.target.gpus, numbers(recipe.oldest_gpu)
    for gpu in (gpu for gpu in stated if numbers(gpu) < oldest):
        about = {"package": name, "component": "gpu", "required": recipe.oldest_gpu, "found": gpu}
        findings.append(error(Code.GPU_UNSUPPORTED, "oldest-gpu", **about))
    arches = hardware.toolkit_arches(solved.context.catalog, solved.release)
    cubins = next((build.cubins for _, build in solved.inventory.builds if build.cubins), ())
    usual = [
        gpu for gpu in cubins or arches if gpu in arches and (cubins or gpu.endswith((".0", "7.5")))
    ]
    # nvcc may be older than the GPU, which then runs the PTX of the newest that it knows.
    known = [gpu if gpu in arches else arches[-1] for gpu in stated]
    return tuple(dict.fromkeys(known or (gpu for gpu in usual if numbers(gpu) >= oldest)))
