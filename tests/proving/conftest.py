import json
import platform
import sys
from pathlib import Path

import pytest

from cudalock.host import Host
from tests.support.project import versions

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class Lab:
    """A project, and an index of made-up packages that really run."""

    def __init__(self, project, world):
        self.project, self.world, self.folder = project, world, project.folder

    def publish(self, name, version, code="", requires=(), *, year=2024, more=None, **details):
        """`more` holds the source of other modules of the package, by their names."""
        module = name.replace("-", "_")
        files = {f"{module}/{part}.py": text for part, text in (more or {}).items()}
        files |= {f"{module}/__init__.py": code} | details.pop("files", {})
        details.setdefault("upload-time", year and f"{year}-01-01T00:00:00Z")
        self.world.pypi(name, version, requires, files=files, **details)

    def with_conda_python(self):
        """Its python is a script that starts this one, with the prefix's packages."""
        script = f"""#!/bin/sh
export PYTHONPATH="$(dirname "$0")/../lib/python3.11/site-packages"
exec {Path(sys.executable).resolve()} "$@"
"""
        files = {"bin/python": script, "lib/python3.11/site-packages/README": ""}
        self.world.conda("python", "3.11.9", files=files)
        self.world.conda("pip", "24.0")
        self.world.conda("micromamba", "2.0.0")

    def write_spec(self, text):
        self.project.write_spec(f'python = "{PYTHON}"\n{text}')

    def prove(self, spec=None, *options):
        if spec is not None:
            self.write_spec(spec)
        return self.project.run("prove", "--json", *options)

    def proven(self, spec=None, *options):
        """The pins of a proof that must succeed."""
        result = self.prove(spec, *options)
        assert result.status == 0, result.text
        self.report = json.loads(result.out)
        return self.pins

    def refusal(self, spec=None, *options):
        result = self.prove(spec, *options)
        assert result.status == 1, result.text
        return next(each for each in result.json["findings"] if each["severity"] == "error")

    @property
    def pins(self):
        return versions(self.project.environments[0].packages)

    @property
    def findings(self):
        """The codes and severities of the last proof, less the note about the tests' own index."""
        found = self.report["findings"]
        return [
            (each["code"], each["severity"]) for each in found if each["code"] != "own-settings"
        ]

    @property
    def tries(self):
        return [each["change"] for each in self.report["proofs"][0]["tried"] if each["ran"]]


@pytest.fixture
def lab(project, empty_world, monkeypatch):
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("these tests install locks for linux-64")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setenv("UV_PYTHON_SEARCH_PATH", str(Path(sys.executable).resolve().parent))
    monkeypatch.setattr("cudalock.prove.flow.read_host", lambda: Host("linux-64", "2.36"))
    return Lab(project, empty_world)
