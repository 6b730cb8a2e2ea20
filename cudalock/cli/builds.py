"""This module defines the command `cudalock builds`."""

import click
from packaging.utils import canonicalize_name
from packaging.version import Version

from cudalock.cli.output import json_option, print_table, report
from cudalock.cli.toolkit import cuda_version
from cudalock.errors import BadInput, CudalockError
from cudalock.findings import Code, error
from cudalock.manifests.catalog import open_catalog
from cudalock.manifests.schema import Build
from cudalock.model import CPU, PLATFORMS


@click.command("builds", epilog="Example: cudalock builds torch --cuda 12.4")
@click.argument("framework")
@click.option("--cuda", help="Only the builds that can run on this toolkit.")
@click.option("--platform", type=click.Choice(PLATFORMS), default=PLATFORMS[0], show_default=True)
@json_option
def command(framework: str, cuda: str | None, platform: str, as_json: bool) -> None:
    """List the builds of FRAMEWORK that the manifests know."""
    from cudalock.rules.framework_builds import fit

    catalog, wanted = open_catalog(), cuda_version(cuda) if cuda else None
    known = catalog.framework_named(canonicalize_name(framework))
    if known is None:
        raise BadInput(
            f"{framework} is not a framework", f"Use one of: {', '.join(catalog.frameworks)}."
        )

    def is_wanted(build: Build) -> bool:
        if wanted is None or wanted == CPU:
            return wanted in (None, build.cuda)
        return any(not any(fit(catalog, build, r)) for r in catalog.releases_within(wanted))

    builds = [build for build in catalog.builds_of(known, platform) if is_wanted(build)]
    builds.sort(key=lambda build: Version(build.version), reverse=True)
    if not builds:
        where = f"CUDA {wanted} on {platform}" if wanted else platform
        raise CudalockError([error(Code.NO_BUILD, "none-listed", package=known.name, where=where)])
    if as_json:
        report([], as_json=True, builds=builds)
        return
    rows = [("package", "version", "index", "CUDA", "cuDNN", "GPUs")]
    for build in builds:
        gpus = " ".join((*build.cubins, *(f"{arch}+PTX" for arch in build.ptx)))
        rows.append((build.package, build.version, build.index, build.cuda, build.cudnn, gpus))
    print_table(rows)
