"""These rules judge a source release by what its setup.py was seen to compile."""

from collections.abc import Iterator

from packaging.version import Version

from cudalock.findings import Code, Finding, error, phrase
from cudalock.implied import ImpliedRequirement, Strength
from cudalock.manifests.build_rows import BuildRow, Gencode, build_rows
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.recipes import recipe_for
from cudalock.manifests.schema import ToolkitRelease
from cudalock.model import Target
from cudalock.rules import hardware


def row_for(catalog: Catalog, name: str, version: Version) -> BuildRow | None:
    """Return the release's row, or that of the next measured one: age is no escape from a rule."""
    rows = build_rows(catalog, name)
    return next((row for row in rows if Version(row.version) >= version), None)


def gencode_of(
    catalog: Catalog, release: ToolkitRelease, name: str, version: Version
) -> Gencode | None:
    """Return None unless the release is known to choose its GPUs for itself."""
    row = row_for(catalog, name, version)
    return row.gencode_for(release.series) if row else None


def unfit(
    catalog: Catalog, release: ToolkitRelease, target: Target, name: str, version: Version
) -> Iterator[Finding]:
    """Judge the build of an index's sdist with the release's nvcc."""
    gencode = gencode_of(catalog, release, name, version)
    if gencode is None:
        return
    about = {"package": name, "version": version, "release": release}
    known = hardware.toolkit_arches(catalog, release)
    if rejected := [gpu for gpu in gencode.cubins if gpu.rstrip("af") not in known]:
        yield error(Code.COMPILER_MISMATCH, "gencode-rejected", found=rejected, **about)
    for gpu in target.gpus:
        if hardware.coverage(gpu, gencode.cubins, gencode.ptx) is None:
            values = {"component": "gpu", "required": gencode.cubins, "found": gpu}
            yield error(Code.GPU_UNSUPPORTED, "own-gencode", **values, **about)


def framework_bounds(
    catalog: Catalog, name: str, version: Version, framework: str, *, is_direct: bool
) -> Iterator[ImpliedRequirement]:
    """Yield the bounds on the framework whose headers the release is compiled against.

    A compile speaks for the older releases that insist on the same C++ standard. Any other release,
    and a checkout that may have been changed, is only likely to fail in the same way.
    """
    recipe = recipe_for(name, is_direct=is_direct)
    if recipe and not recipe.has_kernels_in(str(version)):
        return
    rows = build_rows(catalog, name)
    from_here = [row for row in rows if Version(row.version) >= version]
    compiled = [row for row in from_here or rows[-1:] if row.compiles_with]
    # The newest release's bound holds too, so that the search does not step back to escape it.
    nearest_and_newest = compiled[:1] + compiled[1:][-1:]
    for row in nearest_and_newest:
        if not row.fails_from:
            continue
        is_certain = bool(from_here) and row is compiled[0] and not is_direct
        yield ImpliedRequirement(
            package=name,
            name=framework,
            specifier=f"<{row.fails_from}",
            source="recipe",
            evidence=phrase("does-not-compile", row=row),
            strength=Strength.CERTAIN if is_certain else Strength.LIKELY,
        )
