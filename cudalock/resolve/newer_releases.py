"""Learning, for one run, of toolkit releases that are newer than the manifests."""

from cudalock.manifests.scrape.toolkits import metapackage_wheels, wheel_row
from cudalock.model import CPU, numbers
from cudalock.resolve.context import Context


def learn(context: Context) -> None:
    spec, catalog, repository = context.spec, context.catalog, context.repository
    if spec.cuda == CPU:
        return
    known = {release.version for release in catalog.releases}
    if spec.source == "conda":
        from cudalock.manifests.scrape.conda_toolkits import metapackage_rows

        rows = [
            row for row in metapackage_rows(catalog, context.channels) if row.release not in known
        ]
    else:
        rows = [
            wheel_row(catalog, repository, release, file)
            for release, file in metapackage_wheels(repository, context.default_index).items()
            if release not in known
        ]
    catalog.add_toolkit_rows(
        r for r in rows if len(numbers(r.release)) == 3 and "cudart" in r.components
    )
