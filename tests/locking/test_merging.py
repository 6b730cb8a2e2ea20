"""A lock in git: merges, reviews and checkouts."""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest

from tests.support.project import versions

# Edits at the two ends are far enough apart for git to merge the spec itself.
SPEC = 'python = "3.11"\npackages = [\n{}\n"numpy",\n\n\n"tqdm",\n{}\n]\n{}\n'


def git(*arguments, check=True):
    identity = ("-c", "user.name=test", "-c", "user.email=test@git.example")
    done = subprocess.run(["git", *identity, *arguments], capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout


def commit():
    git("add", "-A")
    git("commit", "-qm", "Lock")


@pytest.fixture(autouse=True)
def _repository(world, project, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(project.folder.parent))
    git("init", "-qb", "main")
    world.pypi("left", "1.0")
    world.pypi("right", "1.0")


def branches(project, rest="", theirs=lambda: None, ours=lambda: None):
    """Each branch adds a package, and then does as it is told."""
    project.lock(SPEC.format("", "", rest))
    commit()
    git("branch", "side")
    for branch, entries, more in (
        ("side", ('"left",', ""), theirs),
        ("main", ("", '"right",'), ours),
    ):
        git("checkout", "-q", branch)
        project.lock(SPEC.format(*entries, rest))
        more()
        commit()


def conflict(project, command="merge"):
    git(command, "side", check=False)
    assert "\n<<<<<<< " in project.read("cudalock.lock")


def repaired(project):
    locked = versions(project.lock().pypi)
    assert project.run("resolve", "--check").status == 0
    assert not [path for path, data in project.contents().items() if b"<<<<<<<" in data]
    return locked


def upgraded_apart(world, project, spec, first, second):
    """Upgrade one package on each of two branches, and merge them."""
    project.lock(spec)
    commit()
    git("branch", "side")
    for branch, (name, publish) in (("side", first), ("main", second)):
        git("checkout", "-q", branch)
        publish()
        project.lock(None, "-P", name)
        commit()
    git("merge", "side", "-m", "Merge")


@pytest.mark.parametrize("rest", ["", 'framework = "torch"', "[environments.a]\n[environments.b]"])
def test_upgrades_of_neighbours_merge_cleanly(world, project, rest):
    moves = [(name, partial(world.pypi, name, "2.0")) for name in ("left", "lift")]
    world.pypi("lift", "1.0")
    upgraded_apart(world, project, f'packages = ["left", "lift"]\n{rest}', *moves)
    assert project.resolve(None, "--check").status == 0
    assert versions(project.environments[0].pypi).items() >= {"left": "2.0", "lift": "2.0"}.items()


def test_upgrades_of_conda_packages_merge_cleanly(world, project):
    moves = [(name, partial(world.conda, name, "9.0")) for name in ("ffmpeg", "fftw")]
    world.conda("fftw", "3.0")
    upgraded_apart(world, project, 'conda-packages = ["ffmpeg", "fftw"]', *moves)
    assert project.resolve(None, "--check").status == 0


@pytest.mark.parametrize("key", ["packages", "conda-packages"])
def test_a_clean_merge_of_upgrades_that_exclude_each_other_is_caught(world, project, key):
    if key == "packages":
        publish, needs = world.pypi, lambda text: {"requires": [text]}
    else:
        publish, needs = world.conda, lambda text: {"depends": [text.replace("<", " <")]}
    publish("app", "1.0", **needs("base"))
    publish("base", "1.0")
    base = "base", partial(publish, "base", "2.0")
    app = "app", partial(publish, "app", "2.0", **needs("base<2"))
    upgraded_apart(world, project, f'{key} = ["app"]', base, app)
    for command in (["resolve", "--check"], ["install"]):
        assert "app 2.0 needs base" in project.run(*command).err
    locked = versions(project.lock().packages)
    assert (locked["app"], locked["base"]) != ("2.0", "2.0")


@pytest.mark.parametrize("has_git", [True, False])
@pytest.mark.parametrize(
    ("setting", "command", "rest"),
    [
        ("merge.conflictStyle=merge", "merge", ""),
        ("merge.conflictStyle=diff3", "merge", 'framework = "torch"'),
        ("merge.conflictStyle=merge", "rebase", 'conda-packages = ["ffmpeg"]'),
        ("core.autocrlf=true", "merge", "[environments.a]\n[environments.b]"),
    ],
)
def test_both_sides_keep_their_pins(world, project, setting, command, rest, has_git):
    git("config", *setting.split("="))
    branches(project, rest)
    conflict(project, command)
    for name in ("left", "right", "tqdm"):
        world.pypi(name, "9.0")
    if not has_git:
        shutil.rmtree(".git")
    assert repaired(project).items() >= {"left": "1.0", "right": "1.0", "tqdm": "4.66.0"}.items()


@pytest.mark.parametrize("side", ["ours", "theirs"])
@pytest.mark.parametrize("version", ["4.0", "5.0"])
def test_the_side_that_moved_a_pin_wins(world, project, side, version):
    def move():
        world.pypi("tqdm", version)
        spec = Path("spec.toml").read_text()
        project.lock(spec.replace('"tqdm"', f'"tqdm=={version}"'))
        project.lock(spec)

    branches(project, **{side: move})
    conflict(project)
    assert repaired(project)["tqdm"] == version


@pytest.mark.parametrize(("theirs", "ours"), [("5.9", "5.10"), ("5.0rc2", "5.0")])
def test_where_both_moved_a_pin_the_newer_wins(world, project, theirs, ours):
    def move(version):
        world.pypi("tqdm", version)
        spec = Path("spec.toml").read_text()
        project.lock(spec.replace('"tqdm"', f'"tqdm=={version}"'))
        project.lock(spec)

    branches(project, theirs=lambda: move(theirs), ours=lambda: move(ours))
    conflict(project)
    world.pypi("tqdm", "9.0")
    assert repaired(project)["tqdm"] == ours


@pytest.mark.parametrize("side", ["ours", "theirs"])
def test_a_framework_that_one_side_moved_takes_its_cuda_along(project, side):
    def move():
        spec = Path("spec.toml").read_text()
        project.lock(f'{spec}cuda = "12.4"')
        project.lock(spec)

    branches(project, 'framework = "torch"', **{side: move})
    conflict(project)
    assert (repaired(project)["torch"], project.environments[0].cuda) == ("2.6.0", "12.4.1")


@pytest.mark.parametrize(
    "command", [["resolve", "--check"], ["diff"], ["why", "tqdm"], ["install"]]
)
def test_other_commands_point_to_resolve(project, command):
    branches(project)
    conflict(project)
    result = project.run(*command)
    assert result.status != 0
    assert "`cudalock resolve`" in result.text and "--upgrade" not in result.text


def test_a_conflict_in_the_spec_is_left_to_the_user(project):
    project.lock('packages = ["tqdm"]')
    before = project.contents()
    result = project.resolve('<<<<<<< HEAD\npackages = ["a"]\n=======\n>>>>>>> side\n')
    assert (result.status, "conflict markers" in result.text) == (2, True)
    assert project.contents() == before


def test_markers_that_were_half_removed(project):
    branches(project)
    conflict(project)
    path = Path("lock/cudalock.lock")
    path.write_text(path.read_text().replace("=======\n", "", 1))
    commit()
    assert "cannot be told apart" in project.resolve().text
    assert versions(project.lock(None, "--upgrade").pypi).keys() >= {"left", "right"}


@pytest.fixture
def reviewed(project):
    project.lock('packages = ["numpy<2"]')
    commit()
    git("tag", "v1")
    project.lock('packages = ["numpy>=2", "tqdm"]')
    return project


@pytest.mark.parametrize(
    "arguments", [[], ["v1"], ["main", "lock"], ["HEAD", "lock/cudalock.lock"]]
)
def test_diff_takes_a_revision(reviewed, arguments):
    lines = reviewed.run("diff", *arguments).out.splitlines()
    assert lines[-2:] == ["numpy: 1.26.4 -> 2.1.3", "tqdm: none -> 4.66.0"]


def test_diff_from_another_folder(reviewed, monkeypatch):
    commit()
    monkeypatch.chdir(reviewed.folder.parent)
    lock = reviewed.folder / "lock"
    assert "same files" in reviewed.run("diff", "HEAD", lock).out
    assert "tqdm" in reviewed.run("diff", "HEAD~1", lock).out


def test_diff_prints_markdown(reviewed):
    head, rule, *rows = reviewed.run("diff", "--markdown").out.splitlines()
    assert (head, rule) == ("| What | Before | After |", "| --- | --- | --- |")
    assert rows[-2:] == ["| numpy | 1.26.4 | 2.1.3 |", "| tqdm | none | 4.66.0 |"]


def test_markdown_names_the_environment(project):
    project.lock('packages = ["tqdm"]\n[environments.old]')
    commit()
    assert project.run("add", "left").status == 0
    assert "| old | left | none | 1.0 |" in project.run("diff", "--markdown").out


@pytest.mark.parametrize("revision", ["absent", "HEAD~5", "--output=x", "v1..main", "v1:lock"])
def test_diff_refuses_what_is_no_revision(reviewed, revision):
    result = reviewed.run("diff", "--", revision)
    assert (result.status, "neither a lock nor a git revision" in result.text) == (2, True)
    assert not list(Path().rglob("x*"))


def test_diff_names_the_revision_whose_lock_is_damaged(reviewed):
    Path("lock/cudalock.lock").write_text(reviewed.read("cudalock.lock") + "[")
    commit()
    reviewed.lock(None, "--upgrade")
    result = reviewed.run("diff", "main")
    assert (result.status, "main:lock/cudalock.lock" in result.text) == (2, True), result.text
    assert "--upgrade" not in result.text


def test_diff_without_git(reviewed, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    result = reviewed.run("diff")
    assert (result.status, "git is needed" in result.text) == (2, True), result.text


def test_rendered_files_are_marked_as_generated(project):
    project.lock('packages = ["tqdm"]\n[environments.a]\n[environments.b]\nconda-packages="ffmpeg"')
    paths = [str(path) for path in project.contents()]
    answers = git("check-attr", "linguist-generated", *paths).splitlines()
    shown = {line.partition(":")[0] for line in answers if not line.endswith(": set")}
    assert shown == {"lock/cudalock.lock", "lock/.gitattributes"}


def test_the_users_attributes_are_kept(project):
    project.lock('packages = ["tqdm"]')
    Path("lock/.gitattributes").write_text("* -diff\n")
    assert project.run("resolve", "--check").status == 0
    project.lock('packages = ["numpy"]')
    assert project.read(".gitattributes") == "* -diff\n"


@pytest.mark.parametrize("options", [[], ["--upgrade"]])
def test_a_checkout_with_crlf_is_not_rewritten(project, options):
    project.lock('framework = "torch"\nconda-packages = ["ffmpeg"]')
    commit()
    shutil.rmtree("lock")
    Path("spec.toml").unlink()
    git("-c", "core.autocrlf=true", "checkout", "--", ".")
    before = project.contents()
    assert all(b"\r\n" in data for data in before.values())
    assert project.run("resolve", "--check").status == 0
    project.lock(None, *options)
    assert project.contents() == before
    assert "same files" in project.run("diff").out
