"""This module defines the command `cudalock toolkit`."""

import click

from cudalock.cli.output import json_option, print_table, report
from cudalock.errors import BadInput
from cudalock.manifests.catalog import open_catalog
from cudalock.model import CPU


def cuda_version(text: str) -> str:
    from cudalock.spec import values
    from cudalock.spec.table import Invalid

    try:
        return values.cuda(text)
    except Invalid as problem:
        raise BadInput(str(problem), problem.fix) from None


@click.command("toolkit", epilog="Example: cudalock toolkit 12.4.1")
@click.argument("version")
@json_option
def command(version: str, as_json: bool) -> None:
    """Show the component versions of a toolkit release, or of each release of a series."""
    catalog, wanted = open_catalog(), cuda_version(version)
    releases = [] if wanted == CPU else catalog.releases_within(wanted)[::-1]
    if not releases:
        series = ", ".join(dict.fromkeys(release.series for release in reversed(catalog.releases)))
        fix = f"They have {series}. `cudalock manifests update` looks for newer ones."
        raise BadInput(
            f"the manifests of {catalog.store.date} have no toolkit release {wanted}", fix
        )
    if as_json:
        report([], as_json=True, releases=releases)
        return
    rows = [
        [component.title, *(release.components.get(name, "-") for release in releases)]
        for name, component in catalog.components.items()
        if any(name in release.components for release in releases)
    ]
    print_table([["CUDA", *(release.version for release in releases)], *rows])
    click.echo("Sources: " + "; ".join(dict.fromkeys(s for r in releases for s in r.sources)))
    report(catalog.disagreements(releases), as_json=False)
