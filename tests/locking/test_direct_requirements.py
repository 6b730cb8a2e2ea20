"""Requirements by URL or from git, and packages whose code may be run."""

import hashlib
import subprocess
from pathlib import Path

import pytest

from tests.support.project import versions
from tests.support.secrets import leaks

BACKEND = """
import pathlib
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    info = pathlib.Path(folder, "coded-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Name: coded\\nVersion: 1.0\\nRequires-Dist: tqdm\\n")
    return info.name
"""
BUILD_SYSTEM = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"


def test_a_wheel_by_url_is_pinned_to_its_hash(world, project):
    url = world.pypi("app", "1.0", ["tqdm"], index="elsewhere")
    app, tqdm = project.lock(f'packages = ["app @ {url}"]').pypi
    body, _ = world.server.files[url.removeprefix(world.url)]
    assert (app.sha256, tqdm.name) == (hashlib.sha256(body).hexdigest(), "tqdm")
    assert f"app @ {url} \\\n    --hash=sha256:{app.sha256}" in project.read("requirements.txt")


def test_a_framework_by_url_meets_the_same_rules(world, project):
    url = world.pypi("torch", "2.6.0+cpu", cuda="cpu", index="elsewhere")
    result = project.resolve(f'packages = ["torch @ {url}"]\ncuda = "12.4"', "--json")
    assert (result.status, "cpu-build" in result.codes) == (1, True)


def test_a_local_path_cannot_be_locked(world, project):
    assert project.resolve('packages = ["app @ file:///wheels/app-1-py3-none-any.whl"]').status == 2


@pytest.fixture
def repository(monkeypatch, tmp_path):
    """A local repository that git reaches as https://git.example/app."""
    folder = tmp_path / "app"
    folder.mkdir()
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{tmp_path.as_uri()}/.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "https://git.example/")

    def git(*arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@git.example")
        return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True)

    def commit(version):
        text = f"[project]\nname = 'app'\nversion = '{version}'\ndependencies = ['tqdm']\n"
        (folder / "pyproject.toml").write_text(text)
        git("add", ".")
        git("commit", "-qm", version)
        return git("rev-parse", "HEAD").strip()

    git("init", "-qb", "main")
    return commit


def test_a_branch_is_pinned_to_its_commit_until_upgraded(world, project, repository):
    first = repository("1.0")
    project.lock('packages = ["app @ git+https://git.example/app@main"]')
    assert f"app @ git+https://git.example/app@{first}" in project.read("requirements-git.txt")
    assert "tqdm==4.66.0" in project.read("requirements.txt")
    second = repository("2.0")
    assert project.lock().pypi[0].url.endswith(first)
    assert project.lock(None, "-P", "app").pypi[0].url.endswith(second)


def test_another_branch_in_the_spec_moves_the_pin(world, project, repository):
    first = repository("1.0")
    repository("2.0")
    project.lock('packages = ["app @ git+https://git.example/app@main"]')
    moved = project.lock(f'packages = ["app @ git+https://git.example/app@{first[:8]}"]')
    assert moved.pypi[0].version == "1.0"


def test_package_code_runs_only_where_allowed(world, project):
    marker = Path("it-ran").absolute()
    backend = f"open({str(marker)!r}, 'w').close()\n{BACKEND}"
    world.pypi("coded", "1.0", source={"pyproject.toml": BUILD_SYSTEM, "backend.py": backend})
    assert project.resolve('packages = ["coded"]').status == 1
    assert not marker.exists()
    assert "tqdm" in versions(project.lock('packages = ["coded"]\nallow-build = ["coded"]').pypi)


@pytest.mark.parametrize(
    ("typed", "fetched", "locked"),
    [
        (
            "https://me:${V}@git.example",
            "https://me:a%2Fhunter2@git.example",
            "https://git.example",
        ),
        (
            "https://me:a/hunter2@git.example",
            "https://me:a%2Fhunter2@git.example",
            "https://git.example",
        ),
        ("ssh://git:hunter2@git.example", "ssh://git@git.example", "ssh://git@git.example"),
        ("https://git.example/${V}", "https://git.example/a/hunter2", "https://git.example/${V}"),
    ],
)
def test_git_gets_a_secret_and_the_lock_does_not(
    world, project, repository, monkeypatch, typed, fetched, locked
):
    commit = repository("1.0")
    monkeypatch.setenv("V", "a/hunter2")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", f"{fetched}/")
    # Should the address come out otherwise, git must not leave this machine.
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    for _ in range(2):
        result = project.resolve(f'packages = ["app @ git+{typed}/app@main"]', "-v")
        assert (result.status, leaks("hunter2", result.text)) == (0, []), result.text
        assert project.environments[0].pypi[0].url == f"git+{locked}/app@{commit}"
