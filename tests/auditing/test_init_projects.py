"""`init` on projects: their own sources, their locks, and their pyproject.toml."""

import sys
import tomllib
from pathlib import Path

import pytest

COMMIT = "0123456789abcdef0123456789abcdef01234567"
GIT = "https://git.example/team/mylib.git"
WHEEL = "https://files.example/mylib-1.0-py3-none-any.whl"
PROJECT = '[project]\nname = "app"\ndependencies = ["mylib[fast]>=1"]\n'
PIXI = '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]\n'
UV_LOCK = """
version = 1
[[package]]
name = "app"
source = { virtual = "." }
dependencies = [{ name = "mylib" }]
[[package]]
name = "mylib"
version = "1.0"
source = """
POETRY_LOCK = '[[package]]\nname = "mylib"\nversion = "1.0"\nsource = '
PYLOCK = 'lock-version = "1.0"\ncreated-by = "x"\n[[packages]]\nname = "mylib"\n'
PIXI_LOCK = """
version: 6
environments: {{default: {{packages: {{linux-64: [pypi: "{0}"]}}}}}}
packages: [{{pypi: "{0}", name: mylib, version: "1.0"}}]
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")


def converted(project, name, files):
    write(files)
    result = project.run("init", "--from", name, "--json")
    assert result.status == 0, result.text
    return tomllib.loads(Path("spec.toml").read_text("utf-8")), result


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("r.txt", "mylib>=1\n./libs/mylib", "mylib @ ./old/libs/mylib"),
        ("r.txt", "-e libs/mylib[fast]", "-e mylib[fast] @ ./old/libs/mylib"),
        ("r.txt", f"-e git+{GIT}@v1#egg=mylib", f"mylib @ git+{GIT}@v1"),
        (
            "r.txt",
            "libs/mylib-1.0-py3-none-any.whl",
            "mylib @ ./old/libs/mylib-1.0-py3-none-any.whl",
        ),
        ("e.yml", "dependencies: [pip: [-e ./libs/mylib]]", "-e mylib @ ./old/libs/mylib"),
        (
            "Dockerfile",
            "FROM python:3.11\nRUN pip install ./libs/mylib",
            "mylib @ ./old/libs/mylib",
        ),
        (
            "pyproject.toml",
            PROJECT + '[tool.uv.sources]\nmylib = { path = "libs/mylib", editable = true }',
            "-e mylib[fast] @ ./old/libs/mylib",
        ),
        (
            "pyproject.toml",
            PROJECT + '[tool.uv]\nsources.mylib.workspace = true\nworkspace.members = ["libs/*"]',
            "-e mylib[fast] @ ./old/libs/mylib",
        ),
        (
            "pyproject.toml",
            PROJECT
            + f'[tool.uv.sources]\nmylib = {{ git = "{GIT}", tag = "v1", subdirectory = "s" }}',
            f"mylib[fast] @ git+{GIT}@v1#subdirectory=s",
        ),
        (
            "pyproject.toml",
            '[tool.poetry.dependencies]\nmylib = { git = "git@git.example:a/b.git", rev = "v1" }',
            "mylib @ git+ssh://git@git.example/a/b.git@v1",
        ),
        ("uv.lock", UV_LOCK + '{ editable = "libs/mylib" }', "-e mylib @ ./old/libs/mylib"),
        ("uv.lock", UV_LOCK + f'{{ url = "{WHEEL}" }}', f"mylib @ {WHEEL}"),
        (
            "uv.lock",
            UV_LOCK + f'{{ git = "{GIT}?tag=v1#{COMMIT}" }}',
            f"mylib @ git+{GIT}@{COMMIT}",
        ),
        (
            "poetry.lock",
            POETRY_LOCK + '{ type = "directory", url = "libs/mylib" }',
            "mylib @ ./old/libs/mylib",
        ),
        (
            "poetry.lock",
            POETRY_LOCK + f'{{ type = "git", url = "{GIT}", resolved_reference = "{COMMIT}" }}',
            f"mylib @ git+{GIT}@{COMMIT}",
        ),
        ("pylock.toml", PYLOCK + 'directory.path = "libs/mylib"', "mylib @ ./old/libs/mylib"),
        (
            "pylock.toml",
            PYLOCK + f'vcs = {{ type = "git", url = "{GIT}", commit-id = "{COMMIT}" }}',
            f"mylib @ git+{GIT}@{COMMIT}",
        ),
        ("pixi.lock", PIXI_LOCK.format(f"direct+{WHEEL}"), f"mylib @ {WHEEL}"),
        ("pixi.lock", PIXI_LOCK.format(WHEEL), f"mylib @ {WHEEL}"),
        ("pixi.lock", PIXI_LOCK.format("./libs/mylib"), "mylib @ ./old/libs/mylib"),
        ("pixi.lock", PIXI_LOCK.format(f"git+{GIT}#{COMMIT}"), f"mylib @ git+{GIT}@{COMMIT}"),
        (
            "pixi.toml",
            PIXI + '[pypi-dependencies]\nmylib = { path = "libs/mylib" }',
            "mylib @ ./old/libs/mylib",
        ),
        (
            "list.txt",
            "Package Version Editable project location\nmylib 1.0 {folder}/old/libs/mylib",
            "-e mylib @ ./old/libs/mylib",
        ),
    ],
)
def test_a_name_keeps_its_source(project, name, text, expected):
    text = text.replace("{folder}", str(project.folder))
    files = {f"old/{name}": text, "old/libs/mylib/pyproject.toml": '[project]\nname = "MyLib"'}
    assert converted(project, f"old/{name}", files)[0]["packages"] == [expected]


def test_a_member_that_is_not_found_is_kept_from_the_index(project):
    text = PROJECT.replace('["', '["six", "') + "[tool.uv.sources]\nmylib.workspace = true"
    spec, result = converted(project, "pyproject.toml", {"pyproject.toml": text})
    assert (spec["packages"], spec["exclude"]) == (["six"], ["mylib"])
    assert "not-carried" in result.codes


def test_a_framework_keeps_its_url(project):
    url = "https://files.example/torch-2.4.0%2Bcu118-cp310-cp310-linux_x86_64.whl"
    spec, _ = converted(project, "r.txt", {"r.txt": url})
    assert (spec["python"], spec["cuda"]) == ("3.10", "11.8")
    assert (spec["framework"], spec["packages"]) == (["torch"], [f"torch @ {url}"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.txt", "six\nmylib @ git+ssh://me:hunter2@git.example/mylib.git"),
        ("r.txt", "six\n-e git+ssh://me:hunter2@git.example/mylib.git#egg=mylib"),
        ("r.txt", "six\ngit+ssh://me:hunter2@git.example/mylib.git"),
        ("uv.lock", UV_LOCK + f'{{ git = "ssh://me:hunter2@git.example/mylib.git#{COMMIT}" }}'),
        (
            "pyproject.toml",
            PROJECT + '[tool.uv.sources]\nmylib.git = "ssh://me:hunter2@git.example/m"',
        ),
    ],
)
def test_an_ssh_password_is_neither_written_nor_shown(project, name, text):
    spec, result = converted(project, name, {name: text})
    assert "git+ssh://me@git.example" in f"{spec}{result.text}"
    assert "hunter2" not in f"{spec}{result.text}"


def test_a_uv_lock_gives_what_was_asked_for(project):
    text = """
version = 1
manifest.overrides = [{ name = "numpy", specifier = "<2" }]
[[package]]
name = "app"
source = { editable = "." }
dependencies = [{ name = "rich", extra = ["jupyter"] }, { name = "torch" }]
metadata.requires-dist = [
  { name = "rich", extras = ["jupyter"], specifier = ">=13" },
  { name = "torch", specifier = ">=2.4" },
]
[[package]]
name = "rich"
version = "13.9.4"
dependencies = [{ name = "mdurl" }]
[[package]]
name = "mdurl"
version = "0.1.2"
[[package]]
name = "torch"
version = "2.5.1"
"""
    spec, _ = converted(project, "uv.lock", {"uv.lock": text})
    assert (spec["framework"], spec.get("cuda")) == (["torch>=2.4"], None)
    assert (spec["packages"], spec["overrides"]) == (["rich[jupyter]>=13"], ["numpy<2"])


_POETRY = """
package = [
  { name = "rich", version = "13.9.4", dependencies = { mdurl = "*" } },
  { name = "mdurl", version = "0.1.2" },
  { name = "hen", version = "1", dependencies = { egg = "*" } },
  { name = "egg", version = "1", dependencies = { hen = "*" } },
]
"""


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"poetry.lock": _POETRY}, ["rich==13.9.4", "hen==1"]),
        (
            {"poetry.lock": _POETRY, "pyproject.toml": '[tool.poetry.dependencies]\nrich = "^13"'},
            ["rich<14,>=13"],
        ),
        (
            {
                "r.txt": "# This file is autogenerated by pip-compile\nmdurl==0.1.2\n  # via rich\n"
                "rich==13.9.4\n  # via\n  #   -r r.in\n  #   typer\n"
            },
            ["rich==13.9.4"],
        ),
    ],
)
def test_other_locks_lose_their_transitive_pins(project, files, expected):
    assert converted(project, next(iter(files)), files)[0]["packages"] == expected


_APP = """# Ours.
[project]
name = "app"
requires-python = ">=3.12"
optional-dependencies = { cpu = ["torch"], gpu = ["torch"] }"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_table_is_appended(project, nvidia_smi, line_end):
    nvidia_smi("echo '535.161.08, NVIDIA L20, 8.9'")
    path, old = Path("pyproject.toml"), _APP.replace("\n", line_end).encode()
    path.write_bytes(old)
    assert project.run("init", "--pyproject").status == 0
    new = path.read_bytes()
    table = tomllib.loads(new.decode())["tool"]["cudalock"]
    assert new.startswith(old) and new.count(b"\n") == new.count(line_end.encode())
    assert (table["python"], table["extras"]) == ("3.12", ["gpu"])
    assert table["machine"]["driver"] == "535.161.08"
    for again in (["--pyproject"], []):
        assert project.run("init", *again, "--json").codes == {"file-in-the-way"}
    assert (path.read_bytes(), Path("spec.toml").exists()) == (new, False)


@pytest.mark.parametrize("answer", [True, False])
def test_a_terminal_is_asked(project, nvidia_smi, monkeypatch, answer):
    write({"pyproject.toml": _APP})
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("click.confirm", lambda *_, **__: answer)
    assert project.run("init").status == 0
    assert ("tool.cudalock" in Path("pyproject.toml").read_text("utf-8")) == answer
    assert Path("spec.toml").exists() != answer


def test_with_no_terminal_nothing_hides_the_project(project, nvidia_smi):
    write({"pyproject.toml": _APP})
    assert project.run("init", "--json").json["spec"] == "pyproject.toml"
    assert not Path("spec.toml").exists()
