"""The command line: the only place that prints or sets an exit status."""

import sys
from collections.abc import Sequence

import click

from cudalock.cli import builds, diff, manifests, resolve, sbom, toolkit, why
from cudalock.cli.output import report
from cudalock.errors import CudalockError
from cudalock.model import Finding

_INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cudalock")
def cudalock() -> None:
    """Lock pip and conda environments in which every CUDA library appears once."""


for module in (resolve, why, diff, sbom, toolkit, builds, manifests):
    cudalock.add_command(module.command)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    as_json = "--json" in arguments
    try:
        return int(cudalock.main(arguments, "cudalock", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        if as_json:
            report([Finding("usage", "error", error.format_message())], as_json=True)
        return 2
    except click.Abort:
        return _INTERRUPTED
    except CudalockError as error:
        report(error.findings, as_json=as_json)
        return error.exit_status
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        report(
            [Finding("disk", "error", message, "Check free space and permissions.")],
            as_json=as_json,
        )
        return 3
