"""What a user should know about a lock that did resolve."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from cudalock.findings import Code, Finding
from cudalock.model import CPU
from cudalock.resolve.attempt import Attempt
from cudalock.resolve.context import Context
from cudalock.resolve.explanations.conflicts import uninstallable
from cudalock.resolve.record import variables

_MOST_NAMED = 4
_CUDA_IMAGE = re.compile(r"cuda|cudnn|^nvcr\.io/|[-:]gpu\b|[-:]cu1\d\d")


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def unmet_declarations(attempt: Attempt) -> list[str]:
    """Declared dependencies that the lock does not meet, and that pip would try to restore."""
    source, solution = attempt.source, attempt.solution
    applies = source.screen.shelf.interpreter.applies
    unmet = []
    for name, choice in solution.choices.items():
        extras = {extra for need in solution.needs[name] for extra in need.extras}
        for requirement in source.metadata(choice).requirements(extras):
            if not any(applies(requirement, extra) for extra in ("", *extras)):
                continue
            locked = solution.choices.get(canonicalize_name(requirement.name))
            if locked is None or not requirement.specifier.contains(
                locked.version, prereleases=True
            ):
                # An extra is not recorded in the environment, but its asker's metadata is.
                asked = any(need.by and need.extras for need in solution.needs[name])
                if applies(requirement) or asked:
                    unmet.append(f"{name}'s {requirement.name}{requirement.specifier}")
    return unmet


def cautions(context: Context, attempt: Attempt) -> list[Finding]:
    prefix = attempt.source.prefix
    found = [
        *attempt.findings,
        *(prefix.unchecked() if prefix else ()),
        *variables.unset_on_windows(attempt.inventory),
        *_files(context, attempt),
        *_unlisted_frameworks(context, attempt),
        *_base_image(context, attempt),
        *_linking_to_wheels(context, attempt),
    ]
    if unmet := unmet_declarations(attempt):
        message = f"the lock does not meet {_some(unmet)}, so `pip check` will complain"
        fix = "Install with the command that cudalock prints: it turns pip's own resolver off."
        found.append(Finding(Code.UNMET_DEPENDENCY, "warning", message, fix))
    return [_as_accepted(context, finding) for finding in found]


def _as_accepted(context: Context, finding: Finding) -> Finding:
    accepted = context.spec.acceptance(finding)
    if accepted is None:
        return finding
    message = f"{finding.message} (accepted: {accepted.reason})"
    return replace(finding, severity="note", message=message, fix="")


def _files(context: Context, attempt: Attempt) -> Iterator[Finding]:
    prefix = attempt.source.prefix
    files = {choice.name: choice.file for choice in attempt.wheels if choice.file}
    direct = {choice.name for choice in attempt.wheels if choice.url}
    undated = [name for name, file in files.items() if file.uploaded is None and name not in direct]
    undated += [record.name for record in (prefix.records if prefix else ()) if not record.is_dated]
    if undated and context.spec.exclude_newer:
        message = (
            f"the index gives no date for {_some(undated)}, so exclude-newer does not bind there"
        )
        yield Finding(Code.UNCHECKED, "warning", message)
    screen = attempt.source.screen
    sources = [name for name, file in files.items() if not file.is_wheel]
    for name in [name for name in sources if name not in direct]:
        offer = next(o for o in screen.shelf.offers(name, screen.release) if o.file == files[name])
        if offer.is_compiled:
            sources.remove(name)
            message = (
                f"{uninstallable(screen, name, offer).message}; it will be compiled from source"
            )
            fix = "Make sure that its compilers are installed, or change the target."
            yield Finding(Code.SOURCE_BUILD, "warning", message, fix, name)
    if sources:
        message = (
            f"{_some(sources)} will be built from source; build tools and results are not locked"
        )
        yield Finding(Code.SOURCE_BUILD, "note", message)
    for name, file in files.items():
        if file.yanked:
            message = f"{file.name} was yanked, and is used because it is pinned exactly"
            yield Finding(Code.YANKED, "warning", message, "Move to another release.", name)


def _unlisted_frameworks(context: Context, attempt: Attempt) -> Iterator[Finding]:
    screen = attempt.source.screen
    for need in attempt.source.demands.listed_packages() if context.spec.cuda != CPU else ():
        framework = context.catalog.framework_of(need.name)
        if framework and screen.gpu_framework(need.name, need.extras) is None:
            message = f"{need.name} is under `packages`, so it is not set up to use the GPU"
            fix = "If it should, move it to `framework`."
            yield Finding(Code.CPU_BUILD, "note", message, fix, need.name)


def _linking_to_wheels(context: Context, attempt: Attempt) -> Iterator[Finding]:
    inventory = attempt.inventory
    from_wheels = any(p.package.ecosystem == "pypi" for p in inventory.providers.get("cudart", ()))
    if context.spec.compiler and from_wheels and inventory.release and inventory.target.is_linux:
        message = "NVIDIA's wheels have no unversioned library names, so -lcublas finds nothing"
        fix = f"Link by soname, as in -l:libcublas.so.{inventory.release.major}."
        yield Finding(Code.COMPILER_MISMATCH, "note", message, fix)


def _base_image(context: Context, attempt: Attempt) -> Iterator[Finding]:
    image = context.spec.base_image
    if image and attempt.inventory.providers and _CUDA_IMAGE.search(image.lower()):
        message = f"the base image {image} brings its own CUDA, which can shadow the lock's"
        fix = "Use a plain base: the lock brings the libraries, and the host brings the driver."
        yield Finding(Code.DUPLICATE_LIBRARY, "warning", message, fix)
