"""A spec that is for a GPU gets the GPU build of the framework that it brings, or a warning.

Many packages depend on JAX or TensorFlow and say nothing of CUDA, so the first solution has the
build for the CPU. The search then runs again, as if the spec listed that framework.
"""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from cudalock.classify.tags import is_cuda_variant
from cudalock.findings import Code, Finding, note, warning
from cudalock.inventory import Package
from cudalock.manifests.extensions import shows_signs
from cudalock.manifests.schema import Framework
from cudalock.model import CPU
from cudalock.resolve.attempt import Attempt
from cudalock.resolve.context import Context
from cudalock.resolve.explanations import refusal
from cudalock.resolve.record.groups import memberships
from cudalock.resolve.relaxing import Outcome, best_outcome
from cudalock.resolve.solved import Solved
from cudalock.spec.model import Listed, Spec


def with_gpu_builds(context: Context, outcome: Outcome) -> tuple[Outcome, list[Finding]]:
    """Return the outcome that has those builds, if there is one, and what to say of it."""
    attempt = outcome.attempt
    if attempt is None or context.spec.cuda == CPU:
        return outcome, []
    brought = dict(_brought_without_a_build(attempt))
    if not brought:
        return outcome, list(_no_gpu_code(attempt))
    why = ""
    if spec := _as_listed(attempt.solved, context.spec, brought):
        other = best_outcome(dataclasses.replace(context, spec=spec))
        if other.attempt:
            added = spec.framework[len(context.spec.framework) :]
            return other, [note(Code.CPU_BUILD, "gpu-build-taken", package=each) for each in added]
        why = refusal.explain(other.search)[0].message.splitlines()[0]
    findings = []
    for framework, package in brought.items():
        about = {"package": package, "framework": framework.name, "why": why}
        if _is_cuda_build(attempt.solved, package):
            findings.append(warning(Code.CPU_BUILD, "unchecked-gpu-build", **about))
        else:
            findings.append(warning(Code.CPU_BUILD, "no-gpu-build", **about))
    return outcome, findings


def _brought_without_a_build(attempt: Attempt) -> Iterator[tuple[Framework, Package]]:
    """Yield the frameworks that ought to have been judged as GPU builds, and were not."""
    solved, context = attempt.solved, attempt.solved.context
    catalog = context.catalog
    with_builds = {catalog.framework_of(build.package) for _, build in solved.inventory.builds}
    lacks_gpu_code = context.wants_gpu and not _has_gpu_code(attempt)
    for package in solved.inventory.packages:
        if package.ecosystem == "conda":
            framework = catalog.conda_framework_of(package.name)
        else:
            framework = catalog.frameworks.get(package.name)
        if framework is None or framework in with_builds or context.listed(framework.name):
            continue
        is_named = context.asks_for(framework)
        # Most packages that depend on Numba want only its compiler for the CPU.
        if framework.any_cuda and not is_named:
            continue
        if lacks_gpu_code or (is_named and _is_cuda_build(solved, package)):
            yield framework, package


def _as_listed(solved: Solved, spec: Spec, brought: dict[Framework, Package]) -> Spec | None:
    """Return the spec with the frameworks listed, or None if that gives no GPU build."""
    is_from_conda = any(package.ecosystem == "conda" for package in brought.values())
    if is_from_conda and spec.source == "pip" and spec.framework:
        return None
    groups, entries = memberships(solved), []
    for framework, package in brought.items():
        if package.ecosystem == "conda":
            entries.append(Listed(framework.name))
        # Otherwise the GPU build is another distribution, which would overwrite this one's files.
        elif framework.distribution(0) == package.name:
            entries.append(Listed(framework.name, groups=groups[package.name].groups))
    if not entries:
        return None
    source = "conda" if is_from_conda else spec.source
    return replace(spec, framework=(*spec.framework, *entries), source=source)


def _is_cuda_build(solved: Solved, package: Package) -> bool:
    if solved.prefix is None or package.ecosystem != "conda":
        return False
    record = next(each for each in solved.prefix.records if each.name == package.name)
    return is_cuda_variant(record.build, record.depends)


def _has_gpu_code(attempt: Attempt) -> bool:
    solved, builds = attempt.solved, attempt.source_builds
    if any(build.uses_cuda for _, build in solved.inventory.builds):
        return True
    if any(facts.is_for_the_gpu for _, facts in solved.inventory.extensions):
        return True
    if builds and any(build.gpus for build in builds.packages):
        return True
    return bool(solved.prefix and solved.prefix.listed_cuda_records)


def _no_gpu_code(attempt: Attempt) -> Iterator[Finding]:
    solved, context = attempt.solved, attempt.solved.context
    if not context.wants_gpu or _has_gpu_code(attempt):
        return
    # The user's own code may be what uses the libraries or the compiler.
    if solved.inventory.providers or context.spec.compiler:
        return
    # Each of these has its own warning.
    if any(facts.unread for _, facts in solved.inventory.extensions) or solved.provider.pure_wheels:
        return
    if solved.prefix and any(solved.prefix.cpu_variants()):
        return
    # A compiler such as Taichi makes its kernels at run time, and reaches the driver by name.
    for package, facts in solved.inventory.extensions:
        if facts.opens_driver and package.name in context.named:
            return
    for candidate in solved.wheels:
        is_compiled = candidate.file and not candidate.file.name.endswith("-any.whl")
        topics = solved.provider.metadata(candidate).topics
        if is_compiled and candidate.name in context.named and shows_signs(candidate.name, topics):
            return
    yield warning(Code.CPU_BUILD, "no-gpu-code")
