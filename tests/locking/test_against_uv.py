"""The real uv and cudalock lock the same files for the same project.

CUDALOCK_TEST_SEEDS gives the number of seeds, for a longer run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

from tests.support.uv_projects import UvProject

SEEDS = range(int(os.environ.get("CUDALOCK_TEST_SEEDS", "20")))


def locked_by_uv(world, generated):
    """Return each package's version and hashes, which a local file does not have."""
    command = [find_uv_bin(), "export", "--all-extras", "--no-emit-local", "--no-annotate"]
    command += [f"--group={name}" for name in generated.groups]
    settings = {"UV_CACHE_DIR": str(Path.home() / "uv"), "UV_PYTHON": sys.executable}
    # A variable would outrank the project's own default index.
    user = Path.home() / ".config/uv/uv.toml"
    user.parent.mkdir(parents=True)
    user.write_text(f'[[index]]\nurl = "{world.url}/simple"\ndefault = true')
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + generated.text
    found = {}
    for line in re.findall(r"(?m)^\w.*", done.stdout.replace("\\\n", "")):
        pin = Requirement(line.partition("--hash")[0].strip())
        if pin.marker is None or pin.marker.evaluate({"python_full_version": "3.11.0"}):
            found[pin.name] = str(pin.specifier).lstrip("="), re.findall(r"sha256:(\w+)", line)
    return found


@pytest.mark.parametrize("seed", SEEDS)
def test_the_same_pins_from_the_same_sources(empty_world, project, seed):
    generated = UvProject(empty_world, seed)
    expected = locked_by_uv(empty_world, generated)
    # Its pins would be preferred.
    Path("uv.lock").unlink()
    result = project.resolve()
    assert result.status == 0, result.text + generated.text
    (environment,) = project.environments
    assert sorted(environment.inputs["groups"]) == sorted(generated.groups)
    files = [package for package in environment.pypi if package.sha256]
    locked = {p.name: (p.version, [] if p.path else [p.sha256]) for p in files}
    assert locked == expected, generated.text
