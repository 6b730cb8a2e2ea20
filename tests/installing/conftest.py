import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from cudalock.host import Host

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_DATED = ("installed.json", "RECORD", "direct_url.json")


@pytest.fixture(autouse=True)
def _no_pip(request, monkeypatch):
    """Unpacking pip into each venv would take most of these tests' time."""
    if "with_pip" not in request.fixturenames:
        monkeypatch.setattr("cudalock.install.pythons.bundled_pip", lambda _: None)


@pytest.fixture
def with_pip():
    """A test that asks for this gets pip in its venvs, as users do."""


@pytest.fixture(autouse=True)
def host(monkeypatch):
    """Tests describe their own host, whatever driver the computer has."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("these tests install locks for linux-64")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("UV_PYTHON_SEARCH_PATH", str(Path(sys.executable).resolve().parent))

    def describe(glibc="2.36", **details):
        described = Host("linux-64", glibc, **details)
        monkeypatch.setattr("cudalock.install.flow.read_host", lambda: described)

    describe()
    return describe


class Installed:
    def __init__(self, project):
        self._project = project
        self.prefix = project.folder / ".venv"
        self.site = self.prefix / f"lib/python{PYTHON}/site-packages"

    def lock(self, spec):
        return self._project.lock(f'python = "{PYTHON}"\n{spec}')

    def install(self, spec=None, *options):
        """The report of an install that must succeed."""
        if spec is not None:
            self.lock(spec)
        result = self._project.run("install", "--json", *options)
        assert result.status == 0, result.text
        return result.json

    def refusal(self, *options):
        result = self._project.run("install", "--json", *options)
        assert result.status != 0, result.text
        return next(each for each in result.json["findings"] if each["severity"] == "error")

    @property
    def tree(self):
        """What each path holds, less the records of when and from where it came."""
        found = {}
        for path in self.prefix.rglob("*"):
            name = path.relative_to(self.prefix).as_posix()
            if path.is_symlink():
                found[name] = path.readlink()
            elif path.is_dir() or path.name in _DATED or path.suffix == ".pyc":
                found[name] = None
            else:
                found[name] = path.read_bytes(), path.stat().st_mode
        return found

    def make_by_hand(self, *wheels):
        """Make a venv as its user would, with these wheels in it."""
        uv = find_uv_bin()
        subprocess.run([uv, "venv", "-q", "-p", PYTHON, self.prefix], check=True)
        if wheels:
            subprocess.run([uv, "pip", "install", "-q", "-p", self.prefix, *wheels], check=True)

    def run(self, *arguments, folder=None, **variables):
        command = [sys.executable, "-m", "cudalock", "run", *map(str, arguments)]
        variables = os.environ | variables
        return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)

    @property
    def versions(self):
        pins = (path.stem.split("-") for path in self.site.glob("*.dist-info"))
        return {name.replace("_", "-"): version for name, version in pins if name != "pip"}

    def shell(self, script):
        """Run with the environment activated, and give all that was printed."""
        command = ["bash", "-c", f'. "$0/bin/activate"\n{script}', self.prefix]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return done.stdout.strip()


@pytest.fixture
def venv(project):
    return Installed(project)
