"""Dry runs, upgrades into a range, `tree`, and edits that meet trouble."""

import subprocess
import sys
from pathlib import Path

import pytest
import tomli

from cudalock.model import numbers
from tests.support.project import versions

APP = '[project]\nname = "app"\nrequires-python = ">=3.11"\n'


@pytest.fixture
def locked(empty_world, project):
    """Lock a and b at 1.0, and then publish newer ones."""
    for version in ("1.0", "2.0", "3.0"):
        empty_world.pypi("a", version, ["b"])
        empty_world.pypi("b", version)
        if version == "1.0":
            project.lock('packages = ["a"]')
    return project


def test_a_dry_run_names_the_changes_and_writes_nothing(locked):
    before = locked.contents()
    assert locked.resolve(None, "--dry-run").out == "No pin would change.\n"
    assert "a: 1.0 -> 3.0" in locked.resolve(None, "--dry-run", "-U").out
    changes = locked.resolve(None, "--dry-run", "-P", "b", "--json").json["changes"]
    assert ([each["subject"] for each in changes], locked.contents()) == (["b"], before)
    assert "b: none -> 3.0" in locked.resolve(None, "--dry-run", "-o", "first").out
    assert not Path("first").exists()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["A==2.0"], ("2.0", "1.0")),
        (["b<3"], ("1.0", "2.0")),
        (["b>1", "b<3", "a"], ("3.0", "2.0")),
    ],
)
def test_a_package_moves_into_a_range(locked, given, expected):
    pins = versions(locked.lock(None, *(f"-P{text}" for text in given)).pypi)
    assert (pins["a"], pins["b"]) == expected
    assert locked.resolve(None, "--check").status == 0
    assert locked.lock(None, "-U").pypi[1].version == "3.0"


@pytest.mark.parametrize(
    ("given", "status"), [("b==9", 1), ("b=2", 2), ("b @ https://a.example/b", 2)]
)
def test_a_range_that_cannot_be_met_changes_nothing(locked, given, status):
    before = locked.contents()
    result = locked.resolve(None, "-P", given)
    assert (result.status, locked.contents()) == (status, before)
    assert "--upgrade-package" in result.text


def test_a_framework_moves_down_with_its_cuda(world, project):
    newest = project.lock('framework = ["torch", "torchvision"]')
    older = project.lock(None, "-P", "torch<2.6")
    assert numbers(older.frameworks["torch"]) < (2, 6) <= numbers(newest.frameworks["torch"])
    assert older.frameworks["torchvision"] != newest.frameworks["torchvision"]


def test_a_conda_package_moves_into_a_range(empty_world, project):
    empty_world.conda("python", "3.11.1")
    for version in ("1.0", "2.0", "3.0"):
        empty_world.conda("tool", version)
    project.lock('conda-packages = ["tool"]')
    assert versions(project.lock(None, "-P", "tool==2.0").conda)["tool"] == "2.0"


def test_the_tree(empty_world, project):
    for name, needs in {"a": ["c"], "b": ["c"], "c": ["d"], "d": ["c"], "lint": []}.items():
        empty_world.pypi(name, "1.0", needs)
    lists = 'dependencies = ["a", "b"]\n[dependency-groups]\ndev = ["lint"]\n[tool.cudalock]\n'
    Path("pyproject.toml").write_text(APP + lists)
    project.lock()
    assert project.run("tree").out.splitlines()[:-1] == [
        *("a 1.0", "  c 1.0", "    d 1.0", "      c 1.0 (*)"),
        *("b 1.0", "  c 1.0 (*)", "lint 1.0 (group dev)"),
    ]
    inverted = project.run("tree", "--invert", "--package", "C", "--depth", "1")
    assert inverted.out == "c 1.0\n  a 1.0\n  b 1.0\n  d 1.0\n"
    first = project.run("tree", "--json").json["environments"][0]["packages"][0]
    assert (first["name"], first["packages"][0]["packages"][0]["name"]) == ("a", "d")
    assert project.run("tree", "--package", "absent").status == 1


@pytest.mark.parametrize(
    "array",
    [
        '[\n  "a"\n  # "old"\n]',
        '[\n  "a"  # Why.\n  # "old"\n]',
        '[\n  "a"\n  , "b"\n]',
        "['''a'''  # Why.\n]",
        "[\n  # Why.\n]",
    ],
)
@pytest.mark.parametrize(
    "layout",
    [
        '[tool.cudalock]\npython = "3.11"\n[project]\nname = "app"\ndependencies = @\n',
        'project.name = "app"\nproject.dependencies = @\ntool.cudalock.python = "3.11"\n',
        'project = {\n  name = "app",\n  dependencies = @,\n}\ntool.cudalock = { python = "3.11" }',
    ],
)
def test_any_layout_takes_an_entry(empty_world, project, layout, array):
    for name in "abcd":
        empty_world.pypi(name, "1.0")
    text = layout.replace("@", array)
    Path("pyproject.toml").write_text(text)
    assert project.run("add", "c").status == project.run("add", "--optional", "x", "d").status == 0
    expected, new = tomli.loads(text), Path("pyproject.toml").read_text()
    expected["project"]["dependencies"].append("c")
    expected["project"]["optional-dependencies"] = {"x": ["d"]}
    assert (tomli.loads(new), new.count("#")) == (expected, text.count("#"))


def test_an_edit_that_would_come_out_wrong_is_refused(locked, monkeypatch):
    monkeypatch.setattr("tomlkit.dumps", lambda _: 'python = "3.11"\npackages = ["b"]')
    before = Path("spec.toml").read_text()
    result = locked.run("add", "b")
    assert (result.status, "by hand" in result.err, Path("spec.toml").read_text()) == (
        2,
        True,
        before,
    )


def test_dev_and_optional(empty_world, project):
    for name in ("lint", "timm"):
        empty_world.pypi(name, "1.0")
    Path("pyproject.toml").write_text(f"{APP}[tool.cudalock]\n")
    assert project.run("add", "--dev", "lint").status == 0
    assert "vision, which is not locked" in project.run("add", "--optional", "vision", "timm").err
    Path("pyproject.toml").write_text(
        Path("pyproject.toml").read_text().replace("cudalock]", "cudalock]\nextras = 'vision'")
    )
    assert [(p.name, p.groups) for p in project.lock().pypi] == [("lint", ("dev",)), ("timm", ())]
    assert project.run("remove", "--optional", "Vision", "timm").status == 0
    assert project.run("remove", "--dev", "lint").status == 0
    assert project.environments[0].pypi == ()


def test_adds_at_the_same_time_all_count(empty_world, project):
    for name in "abcd":
        empty_world.pypi(name, "1.0")
    project.write_spec('packages = ["a"]')
    runs = [subprocess.Popen([sys.executable, "-m", "cudalock", "add", name]) for name in "bcd"]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert set(versions(project.environments[0].pypi)) == set("abcd")
    assert project.resolve(None, "--check").status == 0


def test_a_full_disk_leaves_the_spec_and_the_lock(locked, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = locked.contents(), Path("spec.toml").read_bytes(), sorted(Path().iterdir())
    monkeypatch.setattr("os.fsync", full)
    assert locked.run("add", "b>=2").status == 3
    assert (locked.contents(), Path("spec.toml").read_bytes(), sorted(Path().iterdir())) == before


def test_a_save_in_an_editor_meanwhile_is_not_lost(locked, server):
    server.before_reply = lambda _: locked.write_spec('packages = ["a"]  # Mine.')
    assert (locked.run("add", "b>=2").status, "Mine" in Path("spec.toml").read_text()) == (2, True)


def test_a_linked_spec_keeps_its_link_and_mode_beside_its_lock(locked):
    Path("spec.toml").rename("real.toml").chmod(0o600)
    Path("spec.toml").symlink_to("real.toml")
    assert locked.run("add", "b", "-o", ".").status == 0
    assert (Path("spec.toml").is_symlink(), Path("real.toml").stat().st_mode & 0o777) == (
        True,
        0o600,
    )
    assert '"b"' in Path("real.toml").read_text()
