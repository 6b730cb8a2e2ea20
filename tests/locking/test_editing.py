"""`add` and `remove`, on specs as people save them."""

import tomllib
from pathlib import Path

import pytest

from tests.support.project import versions

PYTHON = 'python = "3.11"\n'
APP = '[project]\nname = "app"\nrequires-python = ">=3.11"\n'
TABLE = "\n[tool.cudalock]\n"
TEAM = f'{PYTHON}packages = ["numpy"]\n\n[environments.laptop]\n\n[environments.cluster]\n'
LIBRARY = '[project]\nname = "mylib"\nversion = "1.0"\ndependencies = ["tqdm"]\n'
SAVED = {
    "plain": lambda text: text.encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
}
# Each has the arguments, the text before `add`, and the text after it.
EDITS = {
    "one line": (
        "tqdm",
        f'# Ours.\n{PYTHON}packages = ["numpy"]  # Why.\n',
        f'# Ours.\n{PYTHON}packages = ["numpy", "tqdm"]  # Why.\n',
    ),
    "several lines": (
        "tqdm",
        f"{PYTHON}packages = [\n  # Maths.\n  'numpy',  # Arrays.\n]\n",
        f"{PYTHON}packages = [\n  # Maths.\n  'numpy',  # Arrays.\n  \"tqdm\",\n]\n",
    ),
    "no last line end": (
        "tqdm",
        f'{PYTHON}packages = ["numpy"]',
        f'{PYTHON}packages = ["numpy", "tqdm"]',
    ),
    "a new list goes above the tables": (
        "tqdm",
        f'{PYTHON}framework = "torch"\n\n# The cluster.\n[machine]\ndriver = 535\n',
        f'{PYTHON}framework = "torch"\npackages = ["tqdm"]\n\n'
        "# The cluster.\n[machine]\ndriver = 535\n",
    ),
    "a new list beside dotted keys": (
        "tqdm",
        f'{PYTHON}framework = "torch"\nmachine.driver = 535\n',
        f'{PYTHON}framework = "torch"\nmachine.driver = 535\npackages = ["tqdm"]\n',
    ),
    "a framework": (
        "torch",
        f'{PYTHON}packages = ["tqdm"]\n',
        f'{PYTHON}packages = ["tqdm"]\nframework = ["torch"]\n',
    ),
    "conda, with the key as it is spelt": (
        "--conda ffmpeg",
        f'{PYTHON}conda_packages = ["numpy"]\n',
        f'{PYTHON}conda_packages = ["numpy", "ffmpeg"]\n',
    ),
    "an environment": ("--environment cluster tqdm", TEAM, f'{TEAM}add-packages = ["tqdm"]\n'),
    "an environment above another": (
        "--environment laptop tqdm",
        TEAM,
        TEAM.replace("laptop]\n", 'laptop]\nadd-packages = ["tqdm"]\n'),
    ),
    "an environment's own list": (
        "--environment cluster tqdm",
        f"{TEAM}packages = []\nframework = 'torch'\n",
        f"{TEAM}packages = [\"tqdm\"]\nframework = 'torch'\n",
    ),
    "conda in an environment": (
        "--environment cluster --conda ffmpeg",
        TEAM,
        f'{TEAM}add-conda-packages = ["ffmpeg"]\n',
    ),
    "an inline environment": (
        "--environment old tqdm",
        f'{PYTHON}environments = {{ old = {{ packages = ["numpy"] }} }}\n',
        f'{PYTHON}environments = {{ old = {{ packages = ["numpy", "tqdm"] }} }}\n',
    ),
    "a project": (
        "tqdm",
        f'{APP}dependencies = [\n    "numpy",\n]\n{TABLE}',
        f'{APP}dependencies = [\n    "numpy",\n    "tqdm",\n]\n{TABLE}',
    ),
    "a project's framework": (
        "torch",
        f"{APP}dependencies = []\n{TABLE}",
        f'{APP}dependencies = ["torch"]\n{TABLE}',
    ),
    "a group": (
        "--group dev tqdm",
        f'{APP}[dependency-groups]\nDev = [{{ include-group = "a" }}]\na = []\n{TABLE}',
        f'{APP}[dependency-groups]\nDev = [{{ include-group = "a" }}, "tqdm"]\na = []\n{TABLE}',
    ),
    "uv's older group": (
        "--group dev tqdm",
        f'{APP}[tool.uv]\ndev-dependencies = ["numpy"]\n{TABLE}',
        f'{APP}[tool.uv]\ndev-dependencies = ["numpy", "tqdm"]\n{TABLE}',
    ),
    "conda in a table that another tool's interrupts": (
        "--conda ffmpeg",
        f"{APP}{TABLE}{PYTHON}\n[tool.ruff]\n\n[tool.cudalock.machine]\ndriver = 535\n",
        f'{APP}{TABLE}{PYTHON}conda-packages = ["ffmpeg"]\n\n[tool.ruff]\n\n'
        "[tool.cudalock.machine]\ndriver = 535\n",
    ),
}


def save(data):
    data = data if isinstance(data, bytes) else data.encode()
    path = Path("pyproject.toml" if b"cudalock" in data or b"[project]" in data else "spec.toml")
    path.write_bytes(data)
    return path


def edited(project, text, *arguments):
    path = save(text)
    result = project.run(*arguments)
    assert result.status == 0, result.text
    assert project.run("resolve", "--check").status == 0
    return path.read_bytes().decode()


def locked(project):
    return {package.name for each in project.environments for package in each.packages}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("edit", EDITS)
def test_add_keeps_the_layout_and_remove_undoes_it(world, project, edit, saved):
    arguments, *texts = EDITS[edit]
    before, after = (SAVED[saved](text).decode() for text in texts)
    name = arguments.split()[-1]
    assert edited(project, before, "add", *arguments.split()) == after
    assert name in locked(project)
    assert edited(project, after, "remove", *arguments.split()) == before
    assert name not in locked(project)


@pytest.mark.parametrize(
    ("before", "entry", "after"),
    [
        ('"numpy"', "tqdm", ["numpy", "tqdm"]),
        ('"numpy<2"', "numpy", "numpy<2"),
        ('"numpy<2"', "numpy>=2", "numpy>=2"),
        ('["NumPy<2", "tqdm"]', "NUMPY", ["NumPy<2", "tqdm"]),
        ('["NumPy<2", "tqdm"]', "numpy>=2", ["numpy>=2", "tqdm"]),
        ('["numpy[a]<2"]', "numpy>=2", ["numpy[a]>=2"]),
        ('["numpy<2"]', "numpy[a]", ["numpy[a]<2"]),
        ('["numpy<2", "numpy!=2.1.3"]', "numpy>=2", ["numpy>=2"]),
        (
            "[\"tqdm<9; os_name == 'posix'\"]",
            'tqdm<8;os_name=="posix"',
            ['tqdm<8;os_name=="posix"'],
        ),
        ("[\"tqdm<4; os_name == 'nt'\"]", "tqdm>4", ["tqdm<4; os_name == 'nt'", "tqdm>4"]),
    ],
)
def test_a_package_is_listed_once(world, project, before, entry, after):
    text = edited(project, f"{PYTHON}packages = {before}\n", "add", entry)
    assert tomllib.loads(text)["packages"] == after


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (f"{PYTHON}", ["tqdm"]),
        (f"{PYTHON}packages = [\n  'numpy'  # No comma.\n]\n", ["tqdm"]),
        (f'{PYTHON}packages = "numpy"\nenvironments.a.cuda = "12"\n', ["--environment=a", "tqdm"]),
        (f'{PYTHON}packages = "numpy"\n[environments]\na = {{}}\n', ["--environment=a", "tqdm"]),
        (f"{TEAM[:-1]}", ["--environment=CLUSTER", "tqdm"]),
        (f"{TEAM}\n[environments.gpu.machine]\ndriver = 535\n", ["--environment=gpu", "tqdm"]),
        (f"{APP}[tool.cudalock.machine]\ndriver = 535\n", ["--conda", "ffmpeg"]),
        (f"{APP}[tool]\ncudalock = {{ python = 3.11 }}\n", ["--conda", "ffmpeg"]),
        (f"{APP}[tool]\ncudalock.python = 3.11\n[tool.ruff]\n", ["--conda", "ffmpeg"]),
        (f"{APP}{TABLE}", ["--group=docs", "tqdm"]),
        (f"{APP}{TABLE}[project.scripts]\n", ["tqdm"]),
        (f"{APP}dynamic = ['dependencies']\n{TABLE}", ["tqdm"]),
        (f"[tool.cudalock]\n{PYTHON}", ["tqdm"]),
    ],
)
def test_other_layouts(world, project, text, arguments):
    edited(project, text, "add", *arguments)
    assert arguments[-1] in locked(project)


def test_mixed_line_ends_stay_as_they_are(world, project):
    before = 'python = "3.11"\r\n# Pasted.\npackages = ["numpy"]\r\n'
    assert edited(project, before, "add", "tqdm") == before.replace('"]', '", "tqdm"]')


def test_remove_keeps_the_comments_of_other_entries(world, project):
    lines = ["packages = [", "  # Maths.", '  "numpy",  # Arrays.', '  "tqdm",  # Bars.', "]", ""]
    text = edited(project, PYTHON + "\n".join(lines), "remove", "NumPy")
    assert text == PYTHON + "\n".join(line for line in lines if "numpy" not in line)


def test_an_emptied_list_keeps_its_comments(world, project):
    before = f'{PYTHON}framework = "torch"\npackages = [\n  # "numpy",\n  "tqdm",\n]\n'
    assert edited(project, before, "remove", "tqdm") == before.replace('  "tqdm",\n', "")


@pytest.mark.parametrize(
    ("listed", "typed"), [("torch", "pytorch"), ("pytorch", "torch"), ("torch", "torch")]
)
def test_a_framework_is_known_by_any_of_its_names(world, project, listed, typed):
    text = f'{PYTHON}framework = ["{listed}"]\npackages = ["tqdm"]\n'
    text = edited(project, text, "add", f"{typed}==2.6.0")
    assert tomllib.loads(text)["framework"] == [f"{typed}==2.6.0"]
    assert "framework" not in edited(project, text, "remove", listed)


def test_one_environment_narrows_the_framework(world, project):
    edited(project, f'framework = "torch"\n{TEAM}', "add", "--environment=cluster", "torch<2.7")
    torch = {each.name: versions(each.pypi)["torch"] for each in project.environments}
    assert torch == {"laptop": "2.11.0", "cluster": "2.6.0"}


def test_add_packages_extends_and_packages_replaces(world, project):
    project.lock(f'{TEAM}add-packages = "tqdm"\n[environments.bare]\npackages = ["tqdm"]')
    names = {each.name: list(versions(each.pypi)) for each in project.environments}
    assert names == {"laptop": ["numpy"], "cluster": ["numpy", "tqdm"], "bare": ["tqdm"]}


def test_an_environment_with_its_own_list_is_named_when_it_misses_a_package(world, project):
    save(f'{TEAM}packages = ["numpy<2"]\n')
    result = project.run("add", "tqdm")
    assert result.status == 0
    assert "cluster has its own `packages`, so it does not get tqdm" in result.text


def test_other_pins_stay(world, project):
    project.lock('packages = ["numpy<2"]')
    edited(project, f'{PYTHON}packages = ["numpy"]', "add", "tqdm")
    assert versions(project.environments[0].pypi)["numpy"] == "1.26.4"


@pytest.mark.parametrize("text", [f'{PYTHON}packages = ["numpy"]\n', f"{APP}{TABLE}"])
@pytest.mark.parametrize("name", ["mylib", "./libs/mylib", "libs/mylib/"])
def test_a_local_package(world, project, text, name):
    Path("libs/mylib").mkdir(parents=True)
    Path("libs/mylib/pyproject.toml").write_text(LIBRARY)
    added = edited(project, text, "add", "libs/mylib")
    assert '"./libs/mylib"' in added
    editable = edited(project, added, "add", "-e", "libs/mylib")
    assert editable == added.replace('"./', '"-e ./')
    assert edited(project, editable, "add", "mylib") == editable
    assert "mylib comes from ./libs/mylib" in project.run("add", "mylib>=1").text
    assert locked(project) >= {"mylib", "tqdm"}
    assert edited(project, editable, "remove", name) == text


@pytest.mark.parametrize("entry", [".", "mylib @ .", "../mylib"])
def test_a_path_starts_from_the_current_folder(world, project, monkeypatch, entry):
    path = save(PYTHON).absolute()
    Path("mylib").mkdir()
    monkeypatch.chdir("mylib")
    Path("pyproject.toml").write_text(LIBRARY)
    assert project.run("add", "--spec", "..", entry).status == 0
    assert tomllib.loads(path.read_text())["packages"][0].endswith("./mylib")
    assert project.run("remove", "--spec", "..", entry).status == 2
    assert "nothing to lock" in project.run("remove", "--spec", "..", entry).text


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["add", "tqdm", "absent"], 1, "absent"),
        (["add", "numpy>9"], 1, "numpy"),
        (["add", "tqdm=4"], 2, 'Did you mean "tqdm==4"'),
        (["add", ""], 2, "empty"),
        (["add", "./absent"], 2, "does not exist"),
        (["add", "-e", "https://git.example/app"], 2, "only a local folder"),
        (["add", "--conda", "-e", "."], 2, "conda"),
        (["add", "--group=dev", "tqdm"], 2, "pyproject.toml"),
        (["add", "--environment=absent", "tqdm"], 2, "laptop, cluster"),
        (["remove", "numpy", "tqdm"], 2, "does not list tqdm"),
        (["remove", "--environment=laptop", "numpy"], 2, "does not list numpy"),
        (["remove", "numpy"], 2, "nothing to lock"),
    ],
)
def test_a_refusal_changes_nothing(world, project, arguments, status, words):
    project.lock(TEAM)
    before, result = project.contents(), project.run(*arguments)
    assert (result.status, words in result.text) == (status, True), result.text
    assert (project.contents(), Path("spec.toml").read_text()) == (before, TEAM)


@pytest.mark.parametrize("command", ["add", "remove"])
@pytest.mark.parametrize(
    ("text", "option", "words"),
    [
        (f"{PYTHON}packages = 3.5", [], "packages"),
        (f"{PYTHON}packages = true", [], "packages"),
        (f"{PYTHON}packages = {{ numpy = '*' }}", [], "packages"),
        (f"{PYTHON}[[packages]]\nname = 'numpy'", [], "packages"),
        (f"{PYTHON}packages = [", [], "not valid TOML"),
        (f"{PYTHON}environments = 3", ["--environment=a"], "must be a table"),
        (f"{PYTHON}environments = ['a']", ["--environment=a"], "must be a table"),
        (f"{PYTHON}environments.a = 3", ["--environment=a"], "must be a table"),
        (f"{APP}", [], "has no [tool.cudalock]"),
        (f"tool = 3\n{APP}", [], "tool"),
        (f"tool.cudalock = 3\n{APP}", [], "[tool.cudalock]"),
        (f"project = 3\n{TABLE}", [], "project"),
        (f"{APP}dependencies = 'numpy'\n{TABLE}", [], "project.dependencies"),
        (f"dependency-groups = 3\n{APP}{TABLE}", ["--group=dev"], "dependency-groups"),
        (f"{APP}{TABLE}", ["--group=my group"], "my group"),
    ],
)
def test_a_mistyped_spec_is_left_alone(world, project, command, text, option, words):
    path, result = save(text), project.run(command, *option, "tqdm")
    assert (result.status, words in result.text) == (2, True), result.text
    assert (path.read_text(), project.contents()) == (text, {})


@pytest.mark.parametrize("entry", ["./gone", "numpy=1"])
def test_remove_takes_out_the_entry_that_breaks_a_spec(world, project, entry):
    text = edited(project, f'{PYTHON}packages = ["{entry}", "tqdm"]\n', "remove", entry)
    assert text == f'{PYTHON}packages = ["tqdm"]\n'


def test_no_path_goes_where_other_tools_would_refuse_it(world, project):
    Path("mylib").mkdir()
    Path("mylib/pyproject.toml").write_text(LIBRARY)
    before = f'{APP}dependencies = ["mylib"]\n{TABLE}'
    assert edited(project, before, "add", "./mylib") == f'{before}packages = ["./mylib"]\n'
    assert "[tool.uv.sources]" in project.run("add", "--group=dev", "./mylib").text


def test_a_group_that_is_not_locked_is_refused(world, project):
    save(f"{APP}[dependency-groups]\ndev = []\n{TABLE}groups = ['dev']\n")
    result = project.run("add", "--group=docs", "absent")
    assert (result.status, "the group docs is not locked" in result.text) == (2, True)


def test_offline_asks_no_index(world, project):
    project.lock('packages = ["numpy", "tqdm"]')
    world.server.files.clear()
    assert project.run("remove", "--offline", "--no-read-binaries", "tqdm").status == 0
    assert locked(project) == {"numpy"}
