"""This module fits the shared rules' findings to someone who has a file and no spec."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from cudalock.findings import Code, Finding, phrase
from cudalock.inventory import Inventory
from cudalock.manifests.catalog import Catalog
from cudalock.rules.framework_builds import OTHER_CUDA, PTXAS

_FEWEST_TO_FOLD = 3
# On one line, a finding with the second code says all that one with the first would.
_REPEATS = {
    (Code.RELEASE_SKEW, Code.COMPANION_MISMATCH),
    (Code.PTX_ONLY, Code.GPU_UNSUPPORTED),
    (Code.MIXED_CUDA_MAJORS, Code.MIXED_CUDA_MAJORS),
    (Code.DRIVER_TOO_OLD, Code.DRIVER_TOO_OLD),
}


def fix_for(finding: Finding, inventory: Inventory) -> str:
    code, release = finding.code, inventory.release
    framework = inventory.catalog.framework_of(finding.package)
    about = {"finding": finding, "release": release, "platform": inventory.target.platform}
    main = _deciding_framework(inventory)
    about |= {"framework": framework.name if framework else main, "main": main}
    if code == Code.FILE_COLLISION:
        return phrase("reinstall-one")
    if code == Code.MISSING_LIBRARY and finding.required == PTXAS:
        return phrase("add-ptxas")
    if finding.component == "glibc":
        return phrase("compare-glibc")
    if finding.fix:
        return finding.fix
    is_for_a_newer_driver = code == Code.COMPILER_MISMATCH and finding.component == "driver"
    if code == Code.DRIVER_TOO_OLD or is_for_a_newer_driver:
        return phrase("newer-driver", **about)
    if code == Code.MISSING_LIBRARY:
        return phrase("use-needed-version" if finding.found else "add-libraries", **about)
    if release and framework and code in OTHER_CUDA:
        builds = inventory.catalog.builds_of(framework, inventory.target.platform)
        exists = framework.companion_of or any(b.major == release.major for b in builds)
        is_possible = exists or framework.name == main
        return phrase("use-build-for-release" if is_possible else "use-other-framework", **about)
    package = inventory.by_name.get(("pypi", finding.package))
    is_library = inventory.catalog.wheel_component(finding.package)
    if release and code in OTHER_CUDA and package and not is_library:
        return phrase("use-extension-for-release", **about)
    if release and code in (*OTHER_CUDA, Code.COMPILER_MISMATCH):
        return phrase("use-release-version", **about)
    if code in (Code.GPU_UNSUPPORTED, Code.PTX_ONLY):
        return phrase("use-build-for-gpu", **about)
    return phrase("ask-doctor")


def _deciding_framework(inventory: Inventory) -> str:
    catalog = inventory.catalog
    builds = sorted((build for _, build in inventory.gpu_builds), key=lambda b: not b.requires)
    frameworks = filter(None, (catalog.framework_of(build.package) for build in builds))
    first = next(frameworks, catalog.default_framework)
    return first.companion_of or first.name


def _without_repeats(catalog: Catalog, findings: Iterable[Finding]) -> list[Finding]:
    def repeats(one: Finding, other: Finding) -> bool:
        is_on_its_line = (one.file, one.line) == (other.file, other.line)
        is_about_it = one.code != other.code or one.package in ("", other.package)
        is_as_grave = other.severity in (one.severity, "error")
        is_repeat = (one.code, other.code) in _REPEATS and is_about_it
        # A build for another major also wants that major's version of each toolkit library.
        if (one.code, other.code) == (Code.MISSING_LIBRARY, Code.MIXED_CUDA_MAJORS):
            component = catalog.components.get(one.component)
            is_toolkits = component is not None and component.kind != "independent"
            is_repeat = is_toolkits and bool(one.found) and one.package == other.package
        return is_repeat and is_on_its_line and is_as_grave

    kept = list(findings)
    for finding in list(kept):
        if any(other is not finding and repeats(finding, other) for other in kept):
            kept.remove(finding)
    return kept


def condensed(catalog: Catalog, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Fold findings that are alike, since a dozen wheels of the wrong CUDA are one fault."""
    groups: dict[object, list[Finding]] = {}
    for finding in _without_repeats(catalog, findings):
        is_alike = finding.package and finding.code != Code.UNCHECKED
        key = (finding.code, finding.severity, finding.fix) if is_alike else finding
        groups.setdefault(key, []).append(finding)
    for first, *others in groups.values():
        names = dict.fromkeys(other.package for other in others if other.package != first.package)
        if not names and first.code == Code.MISSING_LIBRARY:
            names = dict.fromkeys(
                f.required if ".so" in f.required else catalog.components[f.component].title
                for f in others
                if f.component
            )
        if len(names) < _FEWEST_TO_FOLD - 1:
            yield from (first, *others)
        else:
            yield replace(first, message=phrase("likewise", finding=first, names=names))
