"""This package is the command line, the only place that prints or sets an exit status."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pkgutil import iter_modules

import click

from cudalock.cli.output import report, verbose
from cudalock.errors import CudalockError
from cudalock.findings import Code, Finding
from cudalock.indexes.redaction import without_credentials

_HELPERS = {"memory", "defaults", "news", "output", "summary"}
_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def _be_verbose(context: click.Context, _: click.Parameter, is_given: bool) -> None:
    if is_given:
        context.with_resource(verbose())


_VERBOSE = click.Option(
    ["-v", "--verbose"],
    is_flag=True,
    expose_value=False,
    callback=_be_verbose,
    help="Log each step to standard error.",
)


def _with_verbose(command: click.Command) -> click.Command:
    if _VERBOSE not in command.params:
        command.params.append(_VERBOSE)
        for subcommand in getattr(command, "commands", {}).values():
            _with_verbose(subcommand)
    return command


class _Commands(click.Group):
    """Each module here but the helpers is a command, imported only when it runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({module.name for module in iter_modules(__path__)} - _HELPERS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return _with_verbose(import_module(f"{__name__}.{cmd_name}").command)


@click.group(
    cls=_Commands, params=[_VERBOSE], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="cudalock")
def cudalock() -> None:
    """Lock pip and conda environments in which every CUDA library appears once."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. With no arguments, this is the whole process."""
    _prepare_streams()
    status = 1
    if arguments is None:
        # Freeing every object would add a sixth to a warm resolve. Later handlers run before this.
        atexit.register(lambda: _end_process(status))
    try:
        status = _run(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except OSError:
        # Not even the error could be printed.
        status = 3
    if arguments is None and status in (3, _INTERRUPTED):
        # Threads may still be waiting on an index. A normal exit would join some of them, and
        # py-rattler's would abort the process if they woke up during it.
        _end_process(status)
    return status


def _end_process(status: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


def _prepare_streams() -> None:
    """Let a command read and print with a closed stream, or with a narrow encoding."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        stream = getattr(sys, name)
        if stream is None or stream.closed:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115, PTH123
            stream = getattr(sys, name)
        if mode == "w" and isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")


def _run(arguments: Sequence[str]) -> int:
    as_json = "--json" in arguments
    # A resolve makes many small objects and little garbage.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        return int(cudalock.main(arguments, "cudalock", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show(usage := io.StringIO())
        click.echo(without_credentials(usage.getvalue()), err=True, nl=False)
        if as_json:
            report([Finding(Code.USAGE, "error", error.format_message())], as_json=True)
        return 2
    except click.Abort:
        return _INTERRUPTED
    except CudalockError as error:
        report(error.findings, as_json=as_json)
        return error.exit_status
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        report(
            [Finding(Code.DISK, "error", message, "Check free space and permissions.")],
            as_json=as_json,
        )
        return 3
