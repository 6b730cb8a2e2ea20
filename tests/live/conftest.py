import hashlib
import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import requests


@pytest.fixture(autouse=True)
def _no_outside_constraints(monkeypatch):
    monkeypatch.setenv("PIP_CONSTRAINT", os.devnull)


class Installers:
    def __init__(self, project):
        self._project = project
        self.prefix = project.folder / "env"
        self.python = f'python = "{sys.version_info.major}.{sys.version_info.minor}"\n'
        self.tools = Path(sys.executable).parent

    def shell(self, script, *, succeeds=True):
        """Run with the prefix active, and give all that was printed."""
        activate = f'PATH="{self.prefix}/bin:$PATH"; [ ! -f lock/env.sh ] || . lock/env.sh'
        command = ["bash", "-ec", f"{activate}\n{script}"]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert (done.returncode == 0) == succeeds, done.stdout
        return done.stdout

    def venv(self):
        subprocess.run([sys.executable, "-m", "venv", self.prefix], check=True)

    def pip(self):
        self.venv()
        self.shell("pip install --no-compile --require-hashes -r lock/requirements.txt; pip check")

    def micromamba(self, file, *, succeeds=True):
        """The lock names a micromamba, so the machine needs none."""
        environment = self._project.environments[0]
        archive = requests.get(environment.installer.url, timeout=120).content
        assert hashlib.sha256(archive).hexdigest() == environment.installer.sha256
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extract("bin/micromamba", "mamba", filter="data")
        series = ".".join(environment.cuda.split(".")[:2])
        create = f"mamba/bin/micromamba create -y -r mamba -p {self.prefix} -f lock/{file}"
        variables = f"CONDA_OVERRIDE_CUDA={series} CONDA_PKGS_DIRS=$PWD/mamba/pkgs"
        return self.shell(f"{variables} {create}", succeeds=succeeds)

    def copies(self, library):
        return {
            path.resolve()
            for path in self.prefix.rglob(f"{library}.so*")
            if "stubs" not in path.parts
        }


@pytest.fixture
def installers(project):
    return Installers(project)
