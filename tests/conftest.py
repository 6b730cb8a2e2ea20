import os
import re

import pytest

from tests.support.project import Project
from tests.support.server import Server
from tests.support.world import CATALOG, World


def pytest_addoption(parser):
    parser.addoption("--update-snapshots", action="store_true", help="rewrite expected outputs")


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture(autouse=True)
def _isolated(request, monkeypatch, tmp_path_factory):
    """Offline tests see none of the user's settings, and default addresses lead to loopback."""
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    if any(request.node.get_closest_marker(name) for name in ("live", "heavy")):
        monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "live-cache"))
        return
    for name in os.environ:
        if re.match(
            r"(?i)PIP_|UV_(?!PYTHON)|CONDA|MAMBA|XDG_|NETRC|SSL_CLIENT|LD_LIB|\w+_proxy$", name
        ):
            monkeypatch.delenv(name)
    home, url = tmp_path_factory.mktemp("home"), request.getfixturevalue("server").url
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(home / "etc"))
    monkeypatch.setattr("cudalock.indexes.settings.SYSTEM_FOLDER", home / "etc")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_KEYRING_PROVIDER", "disabled")
    monkeypatch.setenv("PIP_INDEX_URL", f"{url}/simple")
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", url)
    monkeypatch.delenv("CUDALOCK_MANIFESTS", raising=False)
    # Otherwise the day would come when findings gain a note of the manifests' age.
    monkeypatch.setattr("cudalock.manifests.age.today", lambda: CATALOG.store.date)


@pytest.fixture
def empty_world(server):
    return World(server)


@pytest.fixture
def world(empty_world):
    """The packages of support/base_world.toml."""
    return empty_world.load_base()


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Project(capsys)
