"""Files that are far larger than they look, or that hold passwords."""

from pathlib import Path

import pytest

SECRET = "hunter2" * 40


def test_yaml_aliases_cannot_expand_past_the_size_limit(project):
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(9)]
    Path("e.yml").write_text("\n".join(["a0: &a0 [x]", *levels, "dependencies: *a9"]))
    result = project.run("check", "e.yml")
    assert (result.status, "aliases expand" in result.err) == (2, True)
    Path("e.yml").write_text("a: &a [numpy]\ndependencies: *a")
    assert project.run("check", "e.yml").status == 0


@pytest.mark.parametrize(
    "text",
    [
        f"numpy\nscipy\nbad line https://me:{SECRET}@host.example/x",
        f"@EXPLICIT\nhttps://me:{SECRET}@host.example/x",
        f"Package Version\nnumpy 2.0\nscipy 1.0\nhttps://me:{SECRET}@host.example/x",
    ],
    ids=["requirements", "explicit", "table"],
)
def test_a_long_line_is_scrubbed_before_it_is_cut(project, text):
    Path("file.txt").write_text(text)
    output = project.run("check", "file.txt", "--json").out
    assert ("host.example" in output, "hunter2" in output) == (True, False)


def test_init_leaves_passwords_out_of_overrides(project):
    override = "lib @ https://me:hunter2@host.example/lib-1.0-py3-none-any.whl"
    text = f'[project]\ndependencies = ["lib"]\n[tool.uv]\noverride-dependencies = ["{override}"]'
    Path("pyproject.toml").write_text(text)
    result = project.run("init", "--from", "pyproject.toml", "--json")
    assert "hunter2" not in result.text + Path("spec.toml").read_text()


def test_dependency_groups_follow_the_standard(project):
    groups = 'Gpu_Stack = ["torch == 2.1.2"]\nall = [{include-group = "gpu-stack"}, "numpy==2.1.3"]'
    Path("pyproject.toml").write_text(
        f'[dependency-groups]\n{groups}\nx = [{{include-group = "x"}}]'
    )
    findings = project.run("check", "pyproject.toml", "--json").json["findings"]
    (broken,) = (finding for finding in findings if finding["code"] == "abi-mismatch")
    assert (broken["line"], broken["required"], broken["required-by"]) == (3, "<2", ["torch"])
    assert any("the group x cannot be read" in finding["message"] for finding in findings)
