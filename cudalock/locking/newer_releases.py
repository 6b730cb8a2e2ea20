"""Learning, for one run, of toolkit releases that are newer than the manifests."""

from cudalock.locking.context import Context
from cudalock.model import CPU, numbers
from cudalock.scrape.toolkits import metapackage_wheels, wheel_row


def learn(context: Context) -> None:
    spec, catalog, repository = context.spec, context.catalog, context.repository
    if spec.cuda == CPU:
        return
    known = {release.version for release in catalog.releases}
    if spec.source == "conda":
        from cudalock.scrape.conda_toolkits import metapackage_rows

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
