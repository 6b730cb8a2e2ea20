"""This module writes what keeps an environment safe once it is activated."""

import configparser
import io
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from cudalock.files import write_atomically
from cudalock.formats.write import pip_files, shell
from cudalock.install.state import OWN_FOLDER, Layout
from cudalock.lockfile import HEADER, PREFIX, Environment, Variable

_ACTIVATE, _DEACTIVATE = OWN_FOLDER / "activate.sh", OWN_FOLDER / "deactivate.sh"
_HOOK = "  # cudalock"


def write_activation(layout: Layout, environment: Environment) -> None:
    prefix, constraints = layout.prefix, layout.prefix / OWN_FOLDER / "constraints.txt"
    # pip and uv split these settings at spaces.
    address = constraints.as_uri() if re.search(r"\s", str(constraints)) else str(constraints)
    texts = {
        constraints: pip_files.constraints(environment),
        # pip reads this even when the environment is not active.
        prefix / ("pip.ini" if layout.is_windows else "pip.conf"): _pip_settings(layout, address),
    }
    if environment.conda:
        pins = (f"{p.name} =={p.version} {p.build}" for p in environment.conda)
        texts[prefix / "conda-meta/pinned"] = pip_files.lines(pins)
    if not layout.is_windows:
        texts |= _scripts(prefix, environment, address)
    contents = {path: text.encode() for path, text in texts.items()}
    changed = {p: data for p, data in contents.items() if not p.exists() or p.read_bytes() != data}
    write_atomically(changed, durable=False)


def _pip_settings(layout: Layout, constraints: str) -> str:
    settings = configparser.RawConfigParser()
    settings.read(layout.prefix / ("pip.ini" if layout.is_windows else "pip.conf"), "utf-8")
    settings.read_dict({"install": {"constraint": constraints}})
    settings.write(text := io.StringIO())
    return text.getvalue()


def _scripts(prefix: Path, environment: Environment, constraints: str) -> dict[Path, str]:
    variables = [*environment.variables]
    variables += [Variable(name, (constraints,)) for name in ("PIP_CONSTRAINT", "UV_CONSTRAINT")]
    activate, deactivate = (f". {shlex.quote(str(prefix / p))}" for p in (_ACTIVATE, _DEACTIVATE))
    texts = {
        prefix / _ACTIVATE: HEADER + pip_files.lines((deactivate, *_setting(prefix, variables))),
        prefix / _DEACTIVATE: HEADER + pip_files.lines(_restoring(prefix, variables)),
    }
    script = prefix / "bin/activate"
    if (prefix / "conda-meta").is_dir():
        texts[prefix / "etc/conda/activate.d/zz-cudalock.sh"] = f"{activate}\n"
        texts[prefix / "etc/conda/deactivate.d/zz-cudalock.sh"] = f"{deactivate}\n"
        texts[script] = HEADER + _conda_activate(prefix)
    elif script.is_file():
        own = "".join(
            line for line in script.read_text("utf-8").splitlines(True) if _HOOK not in line
        )
        opening = "deactivate () {\n"
        texts[script] = own.replace(opening, f"{opening}    {deactivate}{_HOOK}\n", 1)
        texts[script] += f"{activate}{_HOOK}\n"
    return texts


def _own_value(prefix: Path, variable: Variable) -> str:
    return shlex.quote(variable.separator.join(variable.values).replace(PREFIX, str(prefix)))


def _setting(prefix: Path, variables: list[Variable]) -> Iterator[str]:
    for variable in variables:
        name, rest = variable.name, shell.value_of(replace(variable, values=()), "")
        yield f'_cudalock_{name}="${{{name}+=}}${{{name}-}}"'
        yield f'export {name}={_own_value(prefix, variable)}"{rest}"'


def _restoring(prefix: Path, variables: list[Variable]) -> Iterator[str]:
    """A saved value begins with = if the variable was set. Others may have changed PATH since."""
    for variable in variables:
        name, saved = variable.name, f"_cudalock_{variable.name}"
        if name == "PATH":
            own = _own_value(prefix, variable)
            yield f'case "$PATH" in *{own}:*) PATH="${{PATH%%{own}:*}}${{PATH#*{own}:}}";; esac'
        else:
            cases = f'=*) export {name}="${{{saved}#=}}";; "") unset {name};;'
            yield f'case "${{{saved}-none}}" in {cases} esac'
        yield f"unset {saved}"


def _conda_activate(prefix: Path) -> str:
    """This stands in for `conda activate`, since the user may have no conda."""

    def each_script(folder: str) -> str:
        scripts = f'"$CONDA_PREFIX"/etc/conda/{folder}/*.sh'
        return f'for _cudalock_script in {scripts}; do . "$_cudalock_script"; done'

    return pip_files.lines(
        (
            'if [ -n "${_cudalock_old_path-}" ]; then deactivate; fi',
            "deactivate () {",
            f"    {each_script('deactivate.d')}",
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
            each_script("activate.d"),
            "hash -r",
        )
    )
