"""This module renders the shell scripts that set an environment's variables, and restore them."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from cudalock.formats.write import shell
from cudalock.formats.write.pip_files import lines
from cudalock.lockfile import PREFIX, Variable
from cudalock.prefixes.activation import conda_variables
from cudalock.prefixes.state import OWN_FOLDER

SETTING, RESTORING = OWN_FOLDER / "activate.sh", OWN_FOLDER / "deactivate.sh"
_HOOK = "  # cudalock"
# uv has no settings for one environment, and UV_CONSTRAINT would also bind every other project and
# tool. So the constraints go only to `uv pip install`, and only if it names no other destination.
_UV_FUNCTION = """uv () {
    case " $* " in
        *" -p"*|*" --python"*|*" --system"*|*" -t"*|*" --target"*|*" --prefix"*) command uv "$@";;
        " pip install "*) UV_CONSTRAINT="$_cudalock_constraints ${UV_CONSTRAINT-}" command uv "$@";;
        *) command uv "$@";;
    esac
}"""


def sourcing(script: Path) -> str:
    return f". {shlex.quote(str(script))}"


def setting(prefix: Path, variables: Iterable[Variable], constraints: Path) -> str:
    wrapper = (
        # Only a program has a path. An alias or a function of the user's is left as it is.
        'case "$(command -v uv || true)" in /*)',
        f"    _cudalock_constraints={shlex.quote(constraints.as_uri())}",
        f"    eval {shlex.quote(_UV_FUNCTION)};;",
        "esac",
    )
    return lines((sourcing(prefix / RESTORING), *_exports(prefix, variables), *wrapper))


def restoring(prefix: Path, variables: Iterable[Variable]) -> str:
    unwrap = 'if [ -n "${_cudalock_constraints-}" ]; then unset -f uv; fi'
    return lines((*_restores(prefix, variables), unwrap, "unset _cudalock_constraints"))


def with_hooks(activate: str, prefix: Path) -> str:
    """Return a venv's bin/activate, with lines that run the two scripts."""
    own = "".join(line for line in activate.splitlines(keepends=True) if _HOOK not in line)
    opening = "deactivate () {\n"
    own = own.replace(opening, f"{opening}    {sourcing(prefix / RESTORING)}{_HOOK}\n", 1)
    return f"{own.rstrip()}\n{sourcing(prefix / SETTING)}{_HOOK}\n"


def for_conda_prefix(prefix: Path) -> str:
    """Return a script that stands in for `conda activate`, since the user may have no conda."""
    variables = [Variable(name, (value,)) for name, value in conda_variables(prefix).items()]
    return lines(
        (
            'if [ -n "${_cudalock_old_path-}" ]; then deactivate; fi',
            "deactivate () {",
            f"    {_each_script('deactivate.d')}",
            *(f"    {line}" for line in _restores(prefix, variables, "_cudalock_conda")),
            '    PATH="$_cudalock_old_path" CONDA_PREFIX="$_cudalock_old_prefix"',
            '    [ -n "$CONDA_PREFIX" ] || unset CONDA_PREFIX',
            "    unset _cudalock_old_path _cudalock_old_prefix _cudalock_script",
            "    unset -f deactivate",
            "    hash -r",
            "}",
            '_cudalock_old_path="$PATH" _cudalock_old_prefix="${CONDA_PREFIX-}"',
            f"export CONDA_PREFIX={shlex.quote(str(prefix))}",
            'export PATH="$CONDA_PREFIX/bin:$PATH"',
            "unset VIRTUAL_ENV",
            *_exports(prefix, variables, "_cudalock_conda"),
            _each_script("activate.d"),
            "hash -r",
        )
    )


def _each_script(folder: str) -> str:
    scripts = f'"$CONDA_PREFIX"/etc/conda/{folder}/*.sh'
    return f'for _cudalock_script in {scripts}; do . "$_cudalock_script"; done'


def _own_value(prefix: Path, variable: Variable) -> str:
    return shlex.quote(variable.separator.join(variable.values).replace(PREFIX, str(prefix)))


def _exports(
    prefix: Path, variables: Iterable[Variable], keeper: str = "_cudalock"
) -> Iterator[str]:
    """Save each variable and set it. A saved value begins with = if the variable was set."""
    for variable in variables:
        name, rest = variable.name, shell.value_of(replace(variable, values=()), "")
        yield f'{keeper}_{name}="${{{name}+=}}${{{name}-}}"'
        yield f'export {name}={_own_value(prefix, variable)}"{rest}"'


def _restores(
    prefix: Path, variables: Iterable[Variable], keeper: str = "_cudalock"
) -> Iterator[str]:
    for variable in variables:
        name, saved = variable.name, f"{keeper}_{variable.name}"
        if name == "PATH":
            # Others may have changed it since.
            own = _own_value(prefix, variable)
            yield f'case "$PATH" in *{own}:*) PATH="${{PATH%%{own}:*}}${{PATH#*{own}:}}";; esac'
        else:
            cases = f'=*) export {name}="${{{saved}#=}}";; "") unset {name};;'
            yield f'case "${{{saved}-none}}" in {cases} esac'
        yield f"unset {saved}"
