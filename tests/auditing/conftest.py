import os

import pytest


@pytest.fixture
def nvidia_smi(tmp_path_factory, monkeypatch):
    """Puts a shell script of that name on PATH, alone."""
    folder = tmp_path_factory.mktemp("bin")
    path = os.environ["PATH"]
    monkeypatch.setenv("PATH", str(folder))

    def install(script):
        (folder / "nvidia-smi").write_text(f"#!/bin/sh\nPATH='{path}'\n{script}\n", "utf-8")
        (folder / "nvidia-smi").chmod(0o755)

    return install
