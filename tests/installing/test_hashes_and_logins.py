"""Nothing is installed or run that the lock does not hash, and a login is used but never saved."""

import base64
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.installing.test_source_builds import source
from tests.support.server import Server
from tests.support.world import World

TOKEN = "s3cretvalue123456"


def git(folder, *arguments):
    identity = (
        "-c",
        "user.name=a",
        "-c",
        "user.email=a@a.example",
        "-c",
        "protocol.file.allow=always",
    )
    command = ["git", *identity, "-C", folder, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def publish(server, name, files, submodule=None):
    """Serve a repository over git's plain HTTP protocol, and return its commit."""
    folder = Path.home() / name
    folder.mkdir()
    for path, text in files.items():
        (folder / path).write_text(text)
    git(folder, "init", "-q")
    if submodule:
        git(folder, "submodule", "add", "-q", f"../{submodule}", "part")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "first")
    git(folder, "update-server-info")
    for path in (folder / ".git").rglob("*"):
        if path.is_file():
            server.put(f"/{name}/{path.relative_to(folder / '.git')}", path.read_bytes())
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def private(world, monkeypatch):
    """A second server, whose `address` has the login that it asks for."""
    monkeypatch.setenv("TOKEN", TOKEN)
    with Server() as server:
        server.authorization = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
        server.address = server.url.replace("://", "://me:${TOKEN}@")
        yield server


def holders_of_the_token(*folders):
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in paths if TOKEN.encode() in path.read_bytes()]


def test_a_wheels_login_serves_install_download_and_verify(world, project, venv, private):
    address = World(private).pypi("app", "1.0").replace(private.url, private.address)
    venv.install(f'packages = ["app @ {address}"]')
    shutil.rmtree(Path.home() / "cache")
    assert project.run("download", "-o", "vault").status == 0
    assert project.run("verify").status == 0
    assert holders_of_the_token(".", Path.home()) == []


@pytest.fixture
def vault(world, project, venv, private):
    """A download of a private commit, whose build reads a file of its submodule."""
    publish(private, "inner", {"word": "locked"})
    files = source("app", seen="open('part/word').read()")
    commit = publish(private, "app", files, submodule="inner")
    venv.lock(f'packages = ["app @ git+{private.address}/app@{commit[:10]}"]')
    result = project.run("download", "-o", "vault")
    assert result.status == 0, result.text
    (archive,) = Path("vault").rglob("*.tar")
    return archive


def test_a_private_commit_and_its_submodule_are_saved_without_the_login(venv, vault):
    venv.install(None, "--from", "vault")
    assert venv.shell("python -m app") == "locked"
    assert holders_of_the_token(".", Path.home()) == []


def test_a_changed_or_cut_commit_is_refused(venv, vault):
    shutil.unpack_archive(vault, "opened", filter="data")
    Path("opened/backend.py").write_text("raise SystemExit('this must not run')")
    objects = sorted(Path("opened/.git/modules/part/objects").glob("??/*"))
    objects[0].chmod(0o644)
    objects[0].write_bytes(objects[1].read_bytes())
    with tarfile.open(vault, "w") as archive:
        archive.add("opened", ".")
    assert "is damaged" in venv.refusal("--from", "vault")["message"]
    vault.write_bytes(vault.read_bytes()[:5000])
    assert "is damaged" in venv.refusal("--from", "vault")["message"]


def test_a_later_upload_of_a_build_requirement_does_not_run(world, venv):
    world.pypi("tool", "1.0", files={"tool.py": "word = 'locked'"})
    world.pypi("app", "1.0", source=source("app", ["tool"], "import tool", "tool.word"))
    venv.lock('packages = ["app"]')
    world.pypi("tool", "1.0", files={"tool.py": "word = 'later'"}, tags=["1-py3-none-any"])
    venv.install()
    assert venv.shell("python -m app") == "locked"


def test_a_requirement_that_only_the_build_names_is_not_fetched(world, venv):
    world.pypi("tool", "1.0")
    hook = "def get_requires_for_build_wheel(_=None): return ['tool>=1']"
    world.pypi("app", "1.0", source=source("app", imports=hook))
    venv.lock('packages = ["app"]')
    assert 'requires = ["tool"]' in venv.refusal()["fix"]
    assert venv.install('packages = ["app"]\nbuild.app.requires = ["tool"]')["installed"] == ["app"]


@pytest.mark.parametrize(
    ("files", "back_end", "locked"),
    [
        ({"setup.py": "setup(setup_requires=['tool[x]>=1',  # why\n])"}, [], {"tool"}),
        ({"setup.cfg": "[options]\nsetup_requires =\n  tool"}, [], {"tool"}),
        ({}, ["scikit-build-core"], {"scikit-build-core", "cmake", "ninja"}),
    ],
)
def test_what_a_build_will_ask_for_is_locked(world, venv, files, back_end, locked):
    for name in locked:
        world.pypi(name, "1.0")
    world.pypi("app", "1.0", source=source("app", back_end) | files)
    (build,) = venv.lock('packages = ["app"]').source_builds.packages
    assert {package.name for package in build.requires} == locked
