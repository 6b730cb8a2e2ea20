"""This module writes the files that cudalock adds to an environment, beside its packages."""

from pathlib import Path

from cudalock.files import remove_leftovers, write_atomically
from cudalock.formats.write import pip_files
from cudalock.install import activate_scripts, settings_files
from cudalock.install.layout import Layout
from cudalock.install.settings_files import text_of
from cudalock.lockfile import HEADER, MARK, Environment
from cudalock.prefixes.state import OWN_FOLDER, State

_CONSTRAINTS = OWN_FOLDER / "constraints.txt"
# These keep git and backups out of a folder that holds nothing of the user's.
_MARKERS = {".gitignore": "*\n", "CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55\n"}


def write_own_files(layout: Layout, environment: Environment, state: State) -> None:
    """Write them, and list in the state those that hold nothing of anyone else's."""
    prefix = layout.prefix
    own = {prefix / _CONSTRAINTS: pip_files.constraints(environment)}
    if not layout.is_windows:
        own |= _activation_files(layout, environment)
    texts = own | _shared_files(layout, environment)
    if state.is_made_here:
        for name, text in _MARKERS.items():
            texts[prefix / name] = text_of(prefix / name) or text
    for folder in {path.parent for path in texts}:
        remove_leftovers(folder, is_alone=True)
    changed = {
        path: text.encode("utf-8", "surrogateescape")
        for path, text in texts.items()
        if not path.exists() or text_of(path) != text
    }
    write_atomically(changed, durable=False)
    state.own_files = sorted(path.relative_to(prefix).as_posix() for path in own)


def _activation_files(layout: Layout, environment: Environment) -> dict[Path, str]:
    prefix = layout.prefix
    setting = activate_scripts.setting(prefix, environment.variables, prefix / _CONSTRAINTS)
    texts = {
        prefix / activate_scripts.SETTING: HEADER + setting,
        prefix / activate_scripts.RESTORING: HEADER
        + activate_scripts.restoring(prefix, environment.variables),
    }
    if not layout.is_conda:
        return texts
    hooks = {"activate.d": activate_scripts.SETTING, "deactivate.d": activate_scripts.RESTORING}
    for folder, script in hooks.items():
        hook = prefix / "etc/conda" / folder / "zz-cudalock.sh"
        texts[hook] = activate_scripts.sourcing(prefix / script) + "\n"
    script = prefix / "bin/activate"
    is_anothers = script.is_symlink() or (script.exists() and MARK not in text_of(script))
    if not is_anothers:
        texts[script] = HEADER + activate_scripts.for_conda_prefix(prefix)
    return texts


def _shared_files(layout: Layout, environment: Environment) -> dict[Path, str]:
    """Return the new text of the files that may also hold lines of the user's."""
    prefix, texts = layout.prefix, {}
    # pip reads this even when the environment is not active, and for no other environment.
    pip_settings = prefix / ("pip.ini" if layout.is_windows else "pip.conf")
    texts[pip_settings] = settings_files.with_constraints(
        text_of(pip_settings), prefix / _CONSTRAINTS
    )
    pinned, history = prefix / "conda-meta/pinned", prefix / "conda-meta/history"
    if environment.conda or MARK in text_of(history):
        installed = {path.name.rsplit("-", 2)[0] for path in prefix.glob("conda-meta/*.json")}
        texts[pinned] = settings_files.with_pins(text_of(pinned), environment, installed)
        texts[history] = settings_files.with_request(text_of(history), environment)
    script = prefix / "bin/activate"
    if layout.is_venv and script.is_file():
        texts[script] = activate_scripts.with_hooks(text_of(script), prefix)
    # What a link leads to serves other environments too.
    return {path: text for path, text in texts.items() if not path.is_symlink()}
