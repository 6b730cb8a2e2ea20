"""A folder with a spec, and the command line run in it."""

import json
from dataclasses import dataclass
from pathlib import Path

from cudalock.cli import main
from cudalock.lockfile import read_lock


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.err + self.out

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def codes(self):
        return {finding["code"] for finding in self.json["findings"]}


class Project:
    def __init__(self, capsys):
        self._capsys = capsys
        self.folder = Path.cwd()

    def run(self, *arguments):
        status = main([str(argument) for argument in arguments])
        return Result(status, *self._capsys.readouterr())

    def write_spec(self, text):
        """Python is 3.11 unless the text begins with its own."""
        text = text if text.lstrip().startswith("python") else f'python = "3.11"\n{text}'
        (self.folder / "spec.toml").write_text(text, "utf-8")

    def resolve(self, spec=None, *options):
        if spec is not None:
            self.write_spec(spec)
        return self.run("resolve", *options)

    def lock(self, spec=None, *options):
        """The first environment of a resolve that must succeed."""
        result = self.resolve(spec, *options)
        assert result.status == 0, result.text
        return self.environments[0]

    @property
    def environments(self):
        return read_lock(self.folder / "lock").environments

    def read(self, name):
        return (self.folder / "lock" / name).read_text("utf-8")

    def contents(self):
        paths = (self.folder / "lock").rglob("*")
        return {p.relative_to(self.folder): p.read_bytes() for p in paths if p.is_file()}


def versions(packages):
    return {package.name: package.version for package in packages}
