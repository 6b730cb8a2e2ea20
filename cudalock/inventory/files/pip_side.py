"""This module makes packages of PyPI entries: it finds their builds and what they bring."""

import re
from dataclasses import replace

from cudalock.classify import pins
from cudalock.classify.images import System
from cudalock.findings import Code, Severity, error, note, phrase, worded
from cudalock.formats.read.listing import Entry
from cudalock.inventory.files import implied_wheels, indexes, versions
from cudalock.inventory.files.builder import InventoryBuilder, may_be
from cudalock.inventory.files.channels import toolkit_entry
from cudalock.inventory.files.dependants import add_dependencies
from cudalock.manifests import demands
from cudalock.manifests.catalog import major_in_name
from cudalock.manifests.schema import Build, Framework
from cudalock.model import CPU, numbers


def add_wheels(builder: InventoryBuilder, system: System) -> None:
    catalog = builder.catalog
    add_dependencies(builder)
    for entry in builder.of("pypi"):
        _add_implied_frameworks(builder, entry)
    binary_packages = []
    for entry in builder.of("pypi"):
        framework = catalog.framework_named(entry.name)
        if framework and _is_left_to_conda(builder, entry, framework):
            del builder.entries["pypi", entry.name]
            continue
        builder.add(entry)
        if framework and (catalog.is_binary_package(entry.name) or _is_gpu_alias(entry, framework)):
            binary_packages.append((entry, framework))
    # Whether a framework that can do without CUDA uses it depends on the others.
    binary_packages.sort(key=lambda pair: (pair[1].runs_without_cuda, bool(pair[1].companion_of)))
    for entry, framework in binary_packages:
        if not (builder.excludes_wheels or builder.add_from_lock(entry)):
            _add_framework(builder, versions.settle(builder, entry, framework), framework, system)
    implied_wheels.add_toolkit_extras(builder)


def _is_gpu_alias(entry: Entry, framework: Framework) -> bool:
    return entry.name == f"{framework.pip}-gpu"


def _add_implied_frameworks(builder: InventoryBuilder, entry: Entry) -> None:
    """A companion brings its framework, and jax[cuda12] its plugin."""
    framework = builder.catalog.framework_of(entry.name)
    if framework is None or entry.completeness != "open" or builder.has_only_constraints:
        return
    if framework.companion_of:
        if builder.entry_of(framework.companion_of) is None:
            sources = None if entry.url else entry.sources
            builder.require(Entry("pypi", framework.companion_of, entry.place, sources=sources))
    elif "{major}" in framework.binary_package and entry.name == framework.name:
        for extra in sorted(extra for extra in entry.extras if extra.startswith("cuda")):
            major = major_in_name(f"-{extra}")
            about = {"name": entry.name, "extra": extra, "major": framework.majors[0]}
            if major or builder.assume(phrase("if-extra", **about)):
                name = framework.binary_name(major or framework.majors[0])
                extras = frozenset(() if "local" in extra else framework.extras)
                builder.require(replace(entry, name=name, extras=extras))


def _is_left_to_conda(builder: InventoryBuilder, entry: Entry, framework: Framework) -> bool:
    """pip keeps what conda has installed under the same name, if the version will do."""
    installed = builder.entry_of(framework.name, from_conda=True)
    is_same_name = entry.name == framework.name or (
        entry.is_installed and not framework.binary_package
    )
    if installed is None or not is_same_name:
        return False
    if may_be(installed, entry.specifier) and "+" not in entry.specifier:
        is_sure = not entry.specifier or len(numbers(installed.version)) >= 3
        return is_sure or not builder.assume(
            phrase("if-conda-differs", name=installed.name, entry=entry)
        )
    if entry.is_installed and may_be(installed, entry.specifier.partition("+")[0]):
        return True
    builder.report(
        entry, error(Code.FILE_COLLISION, "pip-over-conda", package=entry, found=installed)
    )
    builder.add(installed)
    return False


def _add_framework(
    builder: InventoryBuilder, entry: Entry, framework: Framework, system: System
) -> None:
    build = _build(builder, entry, framework) if entry.version or entry.url else None
    if build is None or build.cuda == CPU:
        builder.add(entry, build)
    elif _uses_gpu(builder, entry, framework, build, system):
        build = _as_installed(builder, entry, framework, build)
        implied_wheels.add_required(builder, entry, framework, build)
    else:
        builder.add(entry)


def _build(builder: InventoryBuilder, entry: Entry, framework: Framework) -> Build | None:
    catalog, platform = builder.catalog, builder.platform
    build, why = None, phrase("source-not-fetched")
    variant, feed = (
        indexes.variant_and_feed(builder, entry, framework) if entry.version else ("", "")
    )
    if variant:
        build = pins.variant_build(catalog, entry.name, entry.version, platform, variant)
        why = phrase("unknown-variant")
    elif entry.version and (not entry.url or entry.url.startswith("http")):
        name = framework.pip if _is_gpu_alias(entry, framework) else entry.name
        build = pins.pypi_build(catalog, name, entry.version, platform)
        why = phrase("unknown-release", platform=platform)
        if build and (major := re.search(r"cu(?:da)?-?(1\d)", feed)):
            # Someone who names the feed of one CUDA has chosen its build over PyPI's.
            if int(major[1]) != build.major:
                why = phrase("unknown-feed", feed=feed)
                builder.report(entry, note(Code.UNCHECKED, "unknown-build", package=entry, why=why))
                return None
        elif build and feed:
            why = phrase("unknown-feed", feed=feed)
            build = build if builder.assume(f"PyPI's {entry}", is_release=True) else None
    if build is None and not platform.startswith("osx"):
        # Newer manifests would help with neither another vendor's build nor so old a release.
        is_too_old = () < numbers(entry.version) < numbers(framework.since)
        is_out_of_scope = is_too_old or (variant and not variant.startswith("cu"))
        severity: Severity = "note" if is_out_of_scope else "warning"
        builder.report(
            entry, worded(severity, Code.UNCHECKED, "unknown-build", package=entry, why=why)
        )
    return build


def _uses_gpu(
    builder: InventoryBuilder, entry: Entry, framework: Framework, build: Build, system: System
) -> bool:
    """Tell whether a GPU is meant, since some wheels also serve people who never use one."""
    if not framework.runs_without_cuda:
        return True
    if entry.extras & set(framework.extras) or _is_gpu_alias(entry, framework):
        return True
    if any(package.build and package.build.uses_cuda for package in builder.packages.values()):
        # Beside torch, TensorFlow mostly reads data. A toolkit is a sign that it does more.
        if framework.optional and not (toolkit_entry(builder) or system.components):
            builder.likely_for_the_cpu.add(entry.name)
        return not framework.optional or builder.assume(phrase("if-for-the-gpu", name=entry.name))
    target, present = (
        builder.environment.target,
        {*builder.inventory().providers, *system.components},
    )
    if present & build.needs.keys() or target.gpus or target.driver:
        return True
    extras = ",".join(framework.extras)
    fix = phrase("write-extras", name=entry.name, extras=extras) if build.extra_requires else ""
    builder.report(entry, note(Code.CPU_BUILD, "no-libraries", package=entry, fix=fix))
    return False


def _as_installed(
    builder: InventoryBuilder, entry: Entry, framework: Framework, build: Build
) -> Build:
    """The pins of an extra bind only where the extra is asked for, or evidently was."""
    if entry.extras & set(framework.extras):
        return build
    if entry.extras and not build.extra_requires and entry.completeness == "open":
        # Such as numba-cuda[cu12]: what that brings is not in the manifests.
        return pins.without_extras(build, keeps_needs=False)
    ranges = demands.component_ranges(builder.catalog, build.extra_requires)
    present = {name: found[0].version for name, found in builder.inventory().providers.items()}
    is_met = all(demands.exact_pin(r) in (None, present.get(name)) for name, r in ranges.items())
    return build if is_met else pins.without_extras(build)
