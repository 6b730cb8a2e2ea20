"""Every way of installing a lock gives the same packages."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.installing.conftest import PYTHON
from tests.installing.test_hashes_and_logins import publish
from tests.installing.test_source_builds import source

WITHOUT_GROUPS = {"torch", "tqdm", "plain", "commit", "mylib", "kernels"}


@pytest.fixture
def locked(world, project, venv):
    """A lock with each kind of step, and a group with a build and a framework of its own."""
    for name, imports in (("plain", ""), ("kernels", "import torch"), ("extra", "import torch")):
        world.pypi(name, "1.0", source=source(name, ["torch"] if imports else [], imports))
    world.pypi("tool", "1.0")
    commit = publish(world.server, "commit", source("commit"))
    Path("mylib").mkdir()
    for name, text in source("mylib").items():
        Path("mylib", name).write_text(text)
    dependencies = ["torch==2.6.0", "tqdm", "plain", "kernels"]
    dependencies.append(f"commit @ git+{world.url}/commit@{commit[:10]}")
    Path("pyproject.toml").write_text(
        f'[project]\nname = "app"\nversion = "1"\ndependencies = {dependencies}\n'
        '[dependency-groups]\nmore = ["extra", "torchvision"]\n[tool.uv]\npackage = false\n'
        f'[tool.cudalock]\npython = "{PYTHON}"\npackages = ["./mylib"]\n'
        f'index.url = "{world.url}/simple"\n'
        'build.kernels.requires = ["tool"]\nbuild.extra.requires = ["tool"]\n'
    )
    return project.lock()


def packages(venv):
    return {name: v for name, v in venv.versions.items() if name != "setuptools"}


def shell(script):
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def in_this_folder(script, venv):
    """Return an image's commands as they would run with the project's folder for its root."""
    root = venv.prefix.parent
    for path in ("/opt/scratch", "/wheels", "/src"):
        script = re.sub(rf"(?<![\w/]){path}\b", f"{root}/image{path}", script)
    script = script.replace("/opt/env", str(venv.prefix)).replace("/lock/", f"{root}/lock/")
    python = f'python{PYTHON}() {{ {sys.executable} "$@"; }}'
    sources = f"mkdir -p {root}/image/src; cp -r mylib {root}/image/src"
    return f"apt-get() {{ false; }}; useradd() {{ :; }}; {python}; {sources}\n{script}"


def dockerfile_script(text):
    """Keep the RUN and ENV instructions, but for the one that installs Debian's packages."""
    lines = []
    for line in text.replace("\\\n", " ").splitlines():
        word, _, rest = line.partition(" ")
        if word == "ENV":
            lines.append(f"export {rest}")
        elif word == "RUN" and "apt-get" not in rest:
            lines.append(f"({re.sub(r'--mount=[^ ]+', '', rest)})")
    return "\n".join(lines)


def test_the_images_and_the_printed_commands_agree_with_install(project, venv, locked):
    report = venv.install()
    expected = packages(venv)
    assert {name for name in expected if not name.startswith("nvidia")} == WITHOUT_GROUPS
    assert "torchvision" not in report["imported"]
    venv.install(None, "--group", "more")
    with_group = packages(venv)
    assert with_group.keys() - expected.keys() == {"extra", "torchvision", "numpy"}

    post = project.read("apptainer.def").partition("%post\n")[2].partition("\n%")[0]
    assert "/tmp" not in post
    post = "\n".join(line for line in post.splitlines() if "apt-get" not in line)
    for script in (post, dockerfile_script(project.read("Dockerfile"))):
        shutil.rmtree(venv.prefix)
        shell(in_this_folder(script, venv))
        assert packages(venv) == expected

    shutil.rmtree(venv.prefix)
    commands = project.resolve(None, "--json").json["environments"][0]["install"]
    shell("\n".join((f"{sys.executable} -m venv .venv", ". .venv/bin/activate", *commands)))
    assert packages(venv) == with_group


def test_pylock_agrees_with_install(world, project, venv):
    world.pypi("plain", "1.0", source=source("plain"))
    venv.install(f'framework = "torch"\npackages = ["plain"]\nindex.url = "{world.url}/simple"')
    expected = packages(venv)
    shutil.rmtree(venv.prefix)
    venv.make_by_hand()
    shell(f"{find_uv_bin()} pip install -p .venv -r lock/pylock.toml")
    assert packages(venv) == expected


def test_one_group_alone(project, venv, locked):
    venv.install(None, "--only-group", "more")
    names = {name for name in venv.versions if not name.startswith("nvidia")}
    assert names == {"extra", "torchvision", "torch", "numpy"}
    assert "It has more" in venv.refusal("--only-group", "dev")["fix"]


def test_an_images_build_fails_unless_what_was_asked_for_imports(world, project, venv):
    world.pypi("app", "1.0", files={"app.py": "import absent"})
    venv.install('packages = ["app", "tqdm"]', "--no-check")
    (check,) = re.findall(r"(?m)^RUN (python /lock/.*)", project.read("Dockerfile"))
    printed = venv.shell(f"{check.replace('/lock/', 'lock/')}; echo status $?")
    assert ("app does not import" in printed, printed.endswith("status 1")) == (True, True)
