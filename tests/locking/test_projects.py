"""A project as it stands: pyproject.toml, local packages, and the lock of its earlier tool."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import archives
from tests.support.project import versions
from tests.support.world import wheel_pins

PYTHON = f"3.{sys.version_info.minor}"
# It gives the wheel that lies beside it, so a build needs nothing from an index.
BACKEND = """
import glob, shutil
def build_wheel(folder, *_, **__):
    (name,) = glob.glob("*.whl")
    shutil.copy(name, folder)
    return name
build_editable = build_wheel
"""
BUILD_SYSTEM = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def package(name, *dependencies, rest=""):
    head = f'[project]\nname = "{name}"\nversion = "1.0"\nrequires-python = ">=3.11"\n'
    return f"{head}dependencies = {json.dumps(dependencies)}\n{rest}\n"


def app(*dependencies, rest="", table=""):
    text = package("app", *dependencies, rest=rest)
    write({"pyproject.toml": f"{text}\n[tool.cudalock]\n{table}\n"})


def wheel(name, *requires):
    body = archives.wheel(name, "1.0", "py3-none-any", archives.metadata(name, "1.0", requires), {})
    return f"{name}-1.0-py3-none-any.whl", body


def pins(project):
    return versions(project.lock().pypi)


def by_name(project):
    return {each.name: each for each in project.lock().pypi}


@pytest.fixture(autouse=True)
def _stranger(world):
    """The index has an unrelated project with the name of the local one."""
    world.pypi("mylib", "9.0", ["stranger"])
    world.pypi("stranger", "1.0")
    world.pypi("linter", "1.0", ["numpy"])


# The table.


def test_a_framework_among_the_dependencies_means_its_gpu_build(project):
    app("torchvision", "Torch >= 2.2", "tqdm", table='machine = { driver = "535.161.08" }')
    locked = project.lock()
    assert (locked.cuda, locked.frameworks["torch"]) == ("12.8.1", "2.8.0")
    assert versions(locked.pypi).keys() >= {"torchvision", "tqdm", "nvidia-cublas-cu12"}


def test_a_framework_with_only_a_cpu_build_is_refused(world, project):
    world.pypi("torch", "2.9.0", cuda="cpu")
    app("torch==2.9.0")
    assert "cpu-build" in project.resolve(None, "--json").codes


def test_a_file_from_notepad(project):
    text = """[project]
name = "My_App"
requires-python = ">=3.11"
dependencies = [
    # Arrays.
    'NumPy (<2)',  # Not yet 2.
    "pywin32 ; sys_platform == 'win32'",
]
optional-dependencies = { Progress_Bars = ["tqdm"] }
[tool]
cudalock = { python = 3.12, extras = "progress-bars" }
"""
    write({"pyproject.toml": text.replace("\n", "\r\n").encode("utf-8-sig")})
    assert pins(project) == {"numpy": "1.26.4", "tqdm": "4.66.0"}


def test_spec_toml_comes_first_and_takes_nothing_from_the_project(project):
    app("tqdm", rest="[tool.uv]\nconstraint-dependencies = ['numpy<2']")
    assert versions(project.lock('packages = ["numpy"]').pypi) == {"numpy": "2.1.3"}
    assert versions(project.lock(None, "pyproject.toml").pypi) == {"tqdm": "4.66.0"}


def test_only_the_chosen_extras_are_locked(project):
    extras = "[project.optional-dependencies]\nbars = ['tqdm']\nall = ['app[bars]']\nx = ['absent']"
    table = "[tool.cudalock.environments]\nbare = {}\nfull = { extras = ['all'] }"
    app("numpy", rest=extras, table=table)
    project.lock()
    locked = {each.name: list(versions(each.pypi)) for each in project.environments}
    assert locked == {"bare": ["numpy"], "full": ["numpy", "tqdm"]}


def test_dependencies_that_setuptools_reads_from_a_file(project):
    rest = "[tool.setuptools.dynamic]\ndependencies = { file = 'needs.txt' }\n[tool.cudalock]"
    head = "[project]\nname = 'app'\nrequires-python = '>=3.11'\ndynamic = ['dependencies']\n"
    write({"pyproject.toml": head + rest, "needs.txt": "\ufeff# Ours.\r\ntqdm\t# Bars.\r\n"})
    assert pins(project) == {"tqdm": "4.66.0"}
    Path("needs.txt").unlink()
    result = project.resolve()
    assert (result.status, "needs.txt" in result.text) == (2, True)
    assert "path of a spec" not in result.text


@pytest.mark.parametrize(
    ("required", "file", "table", "expected"),
    [
        (">=3.10", None, "", "3.10"),
        (">3.10.2,<3.13", None, "", "3.10"),
        ("~=3.12.0", None, "", "3.12"),
        (">=3.10", "3.12\n", "", "3.12"),
        (">=3.10", "\ufeff# Ours.\r\n3.12.4\r\n", "", "3.12.4"),
        (">=3.10", "cpython-3.12.4-linux-x86_64-gnu", "", "3.12.4"),
        (">=3.10", "my-pyenv-name\n", "", "3.10"),
        (">=3.10", "3.12\n", "python = 3.13", "3.13"),
    ],
)
def test_the_default_python(project, required, file, table, expected):
    text = package("app", "tqdm").replace(">=3.11", required)
    write({"pyproject.toml": f"{text}[tool.cudalock]\n{table}"})
    write({".python-version": file} if file else {})
    assert project.lock().target.python == expected


@pytest.mark.parametrize(
    ("rest", "table", "words"),
    [
        ("", "python = 3.9", "requires Python >=3.11"),
        ("", "pakages = []", "Did you mean 'packages'"),
        ("", "extras = true", "tool.cudalock.extras"),
        ("optional-dependencies.bars = []", "extras = 'bar'", "Did you mean 'bars'"),
        ("optional-dependencies.bars = 'tqdm'", "", "project.optional-dependencies"),
        ("optional-dependencies.a = ['app[b]']", "extras = 'a'", "no extra b"),
        ("", "groups = ['docs']", "no group docs"),
        ("[dependency-groups]\ndev = 'tqdm'", "", "dependency-groups"),
        ("[dependency-groups]\ndev = ['tqdm=4']", "", 'Did you mean "tqdm==4"'),
        ("[dependency-groups]\ndev = [{ include-group = 'a' }]", "", "includes a"),
        ("[dependency-groups]\n'../up' = ['tqdm']", "", "../up"),
        ("[tool.uv.sources]\n'my lib' = { path = 'lib' }", "", "'my lib' cannot name a package"),
        ("[tool.uv]\nconstraint-dependencies = 'numpy<2'", "", "constraint-dependencies"),
        ("[tool.uv]\noverride-dependencies = ['numpy<<2']", "", "not a requirement"),
        ("[tool.uv.sources]\nmylib = 'libs/mylib'", "", "tool.uv.sources"),
        ("[tool.uv.sources]\nmylib = { pth = 'libs/mylib' }", "", "the source of mylib"),
        ("[tool.uv.sources]\nmylib = { workspace = false }", "", "the source of mylib"),
        ("[tool.uv.sources]\nmylib = { path = 'absent' }", "", "absent does not exist"),
        ("[tool.uv.sources]\nmylib = { path = '/opt/mylib' }", "", "absolute path"),
        ("[tool.uv.sources]\nmylib = { path = '.', marker = 'x' }", "", "not a marker"),
        ("[tool.uv.sources]\nmylib = { workspace = true }", "", "not a member"),
        ("[tool.uv.sources]\nmylib = { index = 'ours' }", "", "not declared"),
        ("[[tool.uv.index]]\nurl = 'ftp://a.example'", "", "not an http(s) URL"),
        ("[tool.uv.workspace]\nmembers = ['/opt/*']", "", "absolute path"),
        ("[tool.uv.workspace]\nmembers = ['libs**']", "", "libs**"),
    ],
)
def test_a_mistake_is_named(project, rest, table, words):
    app("mylib", rest=rest, table=table)
    result = project.resolve()
    assert (result.status, words in result.text, project.contents()) == (2, True, {}), result.text


def test_a_project_without_the_table(project):
    write({"pyproject.toml": package("app", "tqdm")})
    assert "has no [tool.cudalock]" in project.resolve().text


def test_a_broken_file_above_the_project_is_no_concern(project, monkeypatch):
    write({"pyproject.toml": "[project]\nname = {{ name }}", "app/README": ""})
    monkeypatch.chdir("app")
    app("tqdm")
    assert project.run("resolve").status == 0


# uv's settings.


def test_constraints_limit_and_do_not_install(project):
    app("linter", rest="[tool.uv]\nconstraint-dependencies = ['numpy<2', 'tqdm<5']")
    assert pins(project) == {"linter": "1.0", "numpy": "1.26.4"}


@pytest.mark.parametrize(("line", "words"), [("", "no name"), ("name = 'my app'", "'my app'")])
def test_a_project_needs_a_valid_name(project, line, words):
    table = "[tool.cudalock]\npython = '3.11'\npackages = ['numpy']"
    Path("pyproject.toml").write_text(f"[project]\n{line}\ndependencies = ['tqdm']\n{table}")
    result = project.run("resolve")
    assert (result.status, words in result.err) == (2, True)


@pytest.mark.parametrize(("table", "numpy"), [("", "2.1.3"), ("overrides = 'numpy<2'", "1.26.4")])
def test_overrides_hold_for_the_project_and_for_its_dependencies(world, project, table, numpy):
    world.pypi("old", "1.0", ["numpy<1"])
    app("old", "numpy<1", rest="[tool.uv]\noverride-dependencies = ['numpy>=2']", table=table)
    assert pins(project)["numpy"] == numpy


def test_exclusions_metadata_and_the_cutoff(world, project):
    world.pypi("tqdm", "5.0", **{"upload-time": "2025-06-01T00:00:00Z"})
    uv = """[tool.uv]
exclude-newer = "2025-01-01T00:00:00Z"
exclude-dependencies = ["stranger"]
dependency-metadata = [{ name = "linter", requires-dist = ["tqdm"] }]"""
    app("mylib", "linter", rest=uv)
    assert pins(project) == {"linter": "1.0", "mylib": "9.0", "tqdm": "4.66.0"}


@pytest.mark.parametrize(
    ("index", "source", "expected"),
    [
        ("explicit = true", "", {"mylib": "9.0", "tqdm": "4.66.0"}),
        ("explicit = true", "mylib = { index = 'ours' }", {"mylib": "2.0", "tqdm": "4.66.0"}),
        ("explicit = true", "numpy = { index = 'ours' }", {"numpy": "1.0"}),
        ("", "", {"mylib": "2.0", "tqdm": "1.0", "linter": "1.0"}),
        ("default = true", "", {"mylib": "2.0", "tqdm": "1.0", "linter": "0.5"}),
    ],
)
def test_indexes(world, project, index, source, expected):
    for name, version in (("mylib", "2.0"), ("tqdm", "1.0"), ("numpy", "1.0")):
        world.pypi(name, version, index="ours")
    if "default" in index:
        world.pypi("linter", "0.5", index="ours")
    uv = f"[[tool.uv.index]]\nname = 'ours'\nurl = '{world.url}/ours/'\n{index}"
    app("mylib", "tqdm", "linter", rest=f"{uv}\n[tool.uv.sources]\n{source}")
    assert pins(project).items() >= expected.items()


@pytest.mark.parametrize(("extra", "torch"), [("cpu", "2.6.0+cpu"), ("gpu", "2.6.0+cu124")])
def test_an_extra_chooses_the_variant_of_torch(world, project, extra, torch):
    world.pypi("torch", "2.6.0+cpu", cuda="cpu", index="whl/cpu")
    needs = ["nvidia-cudnn-cu12==9.1.0.70"]
    world.pypi("torch", "2.6.0+cu124", needs, pins="12.4.1", cuda="12.4", index="whl/cu124")
    uv = f"""optional-dependencies = {{ cpu = ["torch==2.6.0"], gpu = ["torch==2.6.0"] }}
[tool.uv]
conflicts = [[{{ extra = "cpu" }}, {{ extra = "gpu" }}]]
sources.torch = [{{ index = "cpu", extra = "cpu" }}, {{ index = "gpu", extra = "gpu" }}]
index = [
  {{ name = "cpu", url = "{world.url}/whl/cpu", explicit = true }},
  {{ name = "gpu", url = "{world.url}/whl/cu124", explicit = true }},
]"""
    app(rest=uv, table=f"extras = '{extra}'")
    assert pins(project)["torch"] == torch
    app(rest=uv, table="extras = ['cpu', 'gpu']")
    assert "exclude each other" in project.resolve().text


@pytest.mark.parametrize(
    ("rest", "named"),
    [
        ("[tool.uv]\nresolution = 'lowest'\nlink-mode = 'copy'", "tool.uv.resolution"),
        ("[tool.uv]\ndefault-groups = []", "tool.uv.default-groups"),
        ("[tool.poetry.group.dev.dependencies]\ntqdm = '*'", "tool.poetry.group"),
    ],
)
def test_what_is_not_honoured_is_named(project, rest, named):
    app("tqdm", rest=rest)
    result = project.resolve()
    assert (result.status, f"does not honour {named}\n" in result.text) == (0, True), result.text


# Groups.

GROUPS = """[dependency-groups]
dev = ["linter", { include-group = "Bars" }]
bars = ["tqdm"]
"""


def test_groups_are_resolved_with_the_rest_and_rendered_apart(project):
    app("numpy", rest=f"{GROUPS}old = ['numpy<2']")
    locked = by_name(project)
    assert locked["numpy"].version == "1.26.4"
    groups = {name: each.groups for name, each in locked.items()}
    assert groups == {"linter": ("dev",), "numpy": (), "tqdm": ("bars", "dev")}
    assert "linter" not in project.read("requirements.txt")
    assert "linter==1.0" in project.read("requirements.dev.txt")
    assert "linter" not in project.read("requirements.bars.txt")


def test_images_leave_dev_out(project):
    app("torch", rest=GROUPS)
    project.lock()
    layers = [path.name for path in Path("lock").glob("layer-*")]
    for name in ("Dockerfile", "apptainer.def", "environment.yml", *layers):
        assert "linter" not in project.read(name) and "dev.txt" not in project.read(name)


def test_a_framework_in_a_group_stays_there_with_its_libraries(project):
    app("tqdm", rest="[dependency-groups]\ntrain = ['torch']")
    assert [name for name, each in by_name(project).items() if not each.groups] == ["tqdm"]
    assert project.environments[0].cuda == "13.0.2"


def test_a_group_that_conflicts_is_left_out_and_named(project):
    conflicts = "[tool.uv]\nconflicts = [[{ group = 'dev' }, { group = 'old' }]]"
    app(rest=f"[dependency-groups]\ndev = ['numpy>=2']\nold = ['numpy<2']\n{conflicts}")
    assert "old are not locked" in project.resolve().text
    assert pins(project) == {"numpy": "2.1.3"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], {"app", "linter", "numpy", "tqdm"}),
        (["--no-dev"], {"app", "numpy"}),
        (["--no-dev", "--no-project", "--group=Bars"], {"numpy", "tqdm"}),
    ],
)
def test_install_takes_the_project_and_dev_unless_told_otherwise(project, options, expected):
    app("numpy", rest=GROUPS + BUILD_SYSTEM, table=f"python = {PYTHON}")
    write(dict([wheel("app"), ("backend.py", BACKEND)]))
    project.lock()
    result = project.run("install", "--no-check", *options)
    assert result.status == 0, result.text
    found = Path(".venv").glob("lib/*/site-packages/*.dist-info")
    assert {path.name.partition("-")[0] for path in found} - {"pip"} == expected


# Workspaces and local packages.

WORKSPACE = """[tool.uv]
workspace = { members = ["libs/*"], exclude = ["libs/old"] }
sources.mylib = { workspace = true }
constraint-dependencies = ["numpy<2"]
"""
MEMBERS = {
    "libs/mylib/pyproject.toml": package("mylib", "core"),
    "libs/core/pyproject.toml": package("core", "numpy"),
    "libs/other/pyproject.toml": package("other", "mylib", "tqdm"),
    "libs/old/pyproject.toml": "[not TOML",
}


def test_workspace_members(project):
    write(MEMBERS)
    app("mylib", rest=WORKSPACE)
    assert pins(project) == {"core": "1.0", "mylib": "1.0", "numpy": "1.26.4"}
    assert project.read("requirements-local.txt").endswith("-e ../libs/core\n-e ../libs/mylib\n")


def test_a_root_that_is_no_project_stands_for_its_members(project):
    write(MEMBERS | {"pyproject.toml": f"{WORKSPACE}[tool.cudalock]\npython = 3.11"})
    assert pins(project).keys() == {"core", "mylib", "numpy", "other", "tqdm"}


def test_a_member_follows_its_root(world, project):
    member = package("other", "mylib", "tqdm", rest="[tool.cudalock]")
    write(MEMBERS | {"pyproject.toml": WORKSPACE, "libs/other/pyproject.toml": member})
    write({".python-version": "3.12", "uv.lock": uv_lock({"tqdm": "4.66.0"})})
    world.pypi("tqdm", "5.0")
    locked = project.lock(None, "libs/other", "-o", "lock")
    assert locked.target.python == "3.12"
    assert versions(locked.pypi).items() >= {"numpy": "1.26.4", "tqdm": "4.66.0"}.items()


@pytest.mark.parametrize(
    ("entry", "line"),
    [
        ("./my libs/mylib", "../my libs/mylib"),
        ("mylib @ ./my libs/mylib/", "../my libs/mylib"),
        ("mylib @ file:my%20libs/mylib", "../my libs/mylib"),
        (r".\my libs\mylib", "../my libs/mylib"),
        ("-e ./my libs/mylib", "-e '../my libs/mylib'"),
        ("--editable=my libs/mylib", "-e '../my libs/mylib'"),
    ],
)
def test_a_path_in_spec_toml(project, entry, line):
    write({"my libs/mylib/pyproject.toml": package("MyLib", "tqdm")})
    locked = project.lock(f"packages = ['{entry}']")
    assert versions(locked.pypi) == {"mylib": "1.0", "tqdm": "4.66.0"}
    assert project.read("requirements-local.txt").splitlines()[-1] == line
    assert "mylib" not in project.read("requirements.txt")


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": package("mylib", rest="optional-dependencies.Bars = ['tqdm']")},
        {"setup.py": "setup(name='mylib', version='1.0', extras_require={'bars': ['tqdm']})"},
        {
            "setup.cfg": "\ufeff[metadata]\r\nname = mylib\r\nversion = 1.0\r\n"
            "[options.extras_require]\r\nbars =\r\n  tqdm  # Bars.\r\n"
        },
    ],
)
def test_the_extras_of_a_local_package(project, files):
    write({f"mylib/{name}": text for name, text in files.items()})
    assert versions(project.lock("packages = ['./mylib']").pypi) == {"mylib": "1.0"}
    assert "tqdm" in versions(project.lock("packages = ['-e ./mylib[bars]']").pypi)


def test_a_local_wheel_is_pinned_to_its_bytes(project):
    name, body = wheel("mylib", "tqdm")
    write({name: body})
    app("mylib", rest=f"[tool.uv.sources]\nmylib = {{ path = '{name}' }}")
    assert pins(project) == {"mylib": "1.0", "tqdm": "4.66.0"}
    write({name: wheel("mylib", "tqdm>1")[1]})
    assert project.run("resolve", "--check").status == 1


def test_a_local_packages_code_is_not_run_unasked(project):
    write({"mylib/setup.py": "open('ran', 'w')\nsetup(name='mylib', install_requires=needs())"})
    assert "unknown-metadata" in project.resolve("packages = ['./mylib']", "--json").codes
    assert "tqdm" in versions(
        project.lock("packages='./mylib'\nmetadata.mylib.requires='tqdm'").pypi
    )
    assert not list(Path().rglob("ran"))


def test_a_local_packages_framework_is_checked_for_the_machine(project):
    write({"mylib/pyproject.toml": package("mylib", "torch")})
    assert project.lock("packages = './mylib'\nmachine.driver = 535").cuda == "12.8.1"


@pytest.mark.parametrize(
    "source",
    [
        "[tool.uv.sources]\nMyLib = { path = 'libs/mylib' }",
        "[tool.uv.workspace]\nmembers = ['libs/*']",
        "[tool.poetry.group.a.dependencies]\nmylib = { path = 'libs/mylib', develop = true }",
        "[tool.pixi.pypi-dependencies]\nmylib = { path = 'libs/mylib', editable = true }",
        "[dependency-groups]\ndev = ['mylib @ file:///${PROJECT_ROOT}/libs/mylib']",
        "[tool.uv.sources]\nmylib = { url = '{wheel}' }",
    ],
)
@pytest.mark.parametrize("dependency", ["mylib", "a-plugin"])
def test_a_name_with_a_source_never_comes_from_the_index(world, project, source, dependency):
    world.pypi("a-plugin", "1.0", ["mylib"])
    url = world.pypi("mylib", "1.0", ["tqdm"], index="elsewhere")
    write({"libs/mylib/pyproject.toml": package("mylib", "tqdm")})
    app(dependency, rest=source.replace("{wheel}", url))
    assert pins(project).items() >= {"mylib": "1.0", "tqdm": "4.66.0"}.items()


def test_a_plugin_that_needs_the_project_gets_no_stranger(world, project):
    world.pypi("a-plugin", "1.0", ["mylib"])
    write({"pyproject.toml": package("mylib", "a-plugin", rest=f"{BUILD_SYSTEM}[tool.cudalock]")})
    assert pins(project) == {"a-plugin": "1.0", "mylib": "1.0"}


def test_a_local_package_that_is_too_old_is_not_swapped(world, project):
    world.pypi("a-plugin", "1.0", ["mylib>=2"])
    write({"mylib/pyproject.toml": package("mylib")})
    result = project.resolve("packages = ['./mylib', 'a-plugin']")
    assert (result.status, "mylib>=2" in result.text) == (1, True)


def test_a_lock_holds_no_absolute_path_and_moves_with_its_project(project, tmp_path_factory):
    write(MEMBERS)
    app("mylib", rest=WORKSPACE + BUILD_SYSTEM)
    project.lock()
    assert not any(bytes(project.folder) in data for data in project.contents().values())
    copy = shutil.copytree(project.folder, tmp_path_factory.mktemp("other") / "copy")
    assert project.run("resolve", "--check", copy).status == 0


@pytest.mark.parametrize(
    ("file", "old", "new", "status"),
    [
        ("pyproject.toml", '["mylib"]', '["mylib", "linter"]', 1),
        ("pyproject.toml", "a = ['numpy']", "a = ['numpy>1']", 1),
        ("pyproject.toml", "extras = 'a'", "extras = []", 1),
        ("pyproject.toml", 'bars = ["tqdm"]', 'bars = ["tqdm>1"]', 1),
        ("pyproject.toml", "numpy<2", "numpy<3", 1),
        ("pyproject.toml", "constraint-", "override-", 1),
        ("pyproject.toml", "workspace = true", "path = 'libs/mylib'", 1),
        ("pyproject.toml", "[tool.uv]", "[tool.uv]\nindex-url = 'https://ours.example'", 1),
        ("libs/core/pyproject.toml", '"numpy"', '"numpy>1"', 1),
        (".python-version", "3.11", "3.12", 1),
        ("pyproject.toml", "b = []", "b = ['tqdm']", 0),
        ("pyproject.toml", "\n", "\r\n", 0),
        ("pyproject.toml", "[tool.uv]", "[tool.ruff]\nline-length = 90\n[tool.uv]", 0),
    ],
)
def test_check_sees_what_bears_on_the_lock(project, file, old, new, status):
    write(MEMBERS | {".python-version": "3.11"})
    extras = "optional-dependencies = { a = ['numpy'], b = [] }\n"
    app("mylib", rest=extras + GROUPS + WORKSPACE, table="extras = 'a'")
    project.lock()
    text = Path(file).read_text()
    assert old in text
    write({file: text.replace(old, new)})
    assert project.run("resolve", "--check").status == status


# Moving over.


def uv_lock(versions, rest=""):
    needs = ", ".join(f'{{ name = "{name}" }}' for name in versions)
    text = 'version = 1\nrequires-python = ">=3.11"\n[[package]]\nname = "app"\nversion = "1.0"\n'
    text += f'source = {{ virtual = "." }}\ndependencies = [{needs}]\n{rest}\n'
    return text + "".join(uv_package(*pin) for pin in versions.items())


def uv_package(name, version):
    source = 'source = { registry = "https://index.example/simple" }'
    return f'[[package]]\nname = "{name}"\nversion = "{version}"\n{source}\n'


def poetry_lock(versions):
    row = '[[package]]\nname = "{}"\nversion = "{}"\n'
    return "".join(row.format(*pin) for pin in versions.items()) + '[metadata]\nlock-version="2.0"'


def pixi_lock(versions):
    url = "https://index.example/packages/{0}-{1}-py3-none-any.whl"
    text = "version: 6\nenvironments:\n  default:\n    packages:\n      linux-64:\n"
    text += "".join(f"      - pypi: {url}\n".format(*pin) for pin in versions.items())
    row = f"- pypi: {url}\n  name: {{0}}\n  version: '{{1}}'\n"
    return text + "packages:\n" + "".join(row.format(*pin) for pin in versions.items())


LOCKS = {"uv.lock": uv_lock, "poetry.lock": poetry_lock, "pixi.lock": pixi_lock}


@pytest.mark.parametrize("name", LOCKS)
@pytest.mark.parametrize("torch", ["2.6.0", "2.6.0+cu124"])
def test_a_first_lock_keeps_the_other_tools_pins(project, name, torch):
    app("torch", "linter")
    text = LOCKS[name]({"numpy": "1.26.4", "torch": torch})
    write({name: text.replace("\n", "\r\n")})
    assert "Changed" not in project.resolve().text
    assert pins(project).items() >= {"numpy": "1.26.4", "torch": "2.6.0"}.items()


@pytest.mark.parametrize("libraries", [[], wheel_pins("12.4.1")])
def test_a_framework_that_a_dependency_brings_keeps_its_pin(world, project, libraries):
    world.pypi("trainer", "1.0", ["torch"])
    app("trainer")
    write({"uv.lock": uv_lock({"torch": "2.6.0"} | dict(pin.split("==") for pin in libraries))})
    assert pins(project)["torch"] == "2.6.0"


def test_libraries_that_nothing_pins_keep_their_release(project):
    app("nvidia-cublas-cu12")
    name, version = wheel_pins("12.4.1", ["cublas"])[0].split("==")
    write({"uv.lock": uv_lock({name: version})})
    assert pins(project)[name] == version


@pytest.mark.parametrize(
    ("dependency", "table", "line"),
    [
        ("numpy>=2", "", "numpy (from uv.lock): 1.26.4 -> 2.1.3 ("),
        ("torch", "machine.driver = 535", "torch (from uv.lock): 2.11.0 -> 2.8.0 ("),
    ],
)
def test_a_pin_that_moves_is_printed_with_its_cause(project, dependency, table, line):
    app(dependency, table=table)
    write({"uv.lock": uv_lock({"numpy": "1.26.4", "torch": "2.11.0"})})
    cause = project.resolve().text.partition(line)[2].splitlines()[0]
    assert ("CUDA 13" if table else "numpy>=2") in cause


@pytest.mark.parametrize(
    ("table", "numpy"), [("", "1.26.4"), ("extras = 'new_numpy'", "2.1.3"), ("extras = 'z'", "1.0")]
)
def test_extras_that_exclude_each_other_keep_their_own_pins(world, project, table, numpy):
    world.pypi("numpy", "1.0")
    world.pypi("numpy", "3.0")
    app("numpy", rest="optional-dependencies = { new-numpy = [], z = [] }", table=table)
    text = """version = 1
[[package]]
name = "app"
source = { virtual = "." }
optional-dependencies.new-numpy = [{ name = "numpy", version = "2.1.3" }]
optional-dependencies.z = [{ name = "numpy", version = "1.0" }]
[[package.dependencies]]
name = "numpy"
version = "1.26.4"
marker = "extra != 'extra-3-app-new-numpy' and extra != 'extra-3-app-z'"
"""
    write({"uv.lock": text + "".join(uv_package("numpy", v) for v in ("1.0", "1.26.4", "2.1.3"))})
    assert pins(project)["numpy"] == numpy


def test_pixis_conda_pins_are_kept(world, project):
    world.conda("ffmpeg", "7.0.0")
    url = "https://channel.example/main/linux-64/ffmpeg-{}-0.conda".format
    row = "  {}:\n    packages:\n      linux-64:\n      - conda: {}\n".format
    environments = row("default", url("6.1.0")) + row("newer", url("7.0.0"))
    write({"pixi.lock": f"version: 6\nenvironments:\n{environments}packages: []\n"})
    assert versions(project.lock("conda-packages = 'ffmpeg'").conda)["ffmpeg"] == "6.1.0"


@pytest.mark.parametrize("branch", ["main", "earlier"])
def test_the_same_branch_keeps_its_commit(project, monkeypatch, tmp_path_factory, branch):
    home = tmp_path_factory.mktemp("git")
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{home.as_uri()}/.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "https://git.example/")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    git = ["git", "-C", home / "mylib", "-c", "user.name=test", "-c", "user.email=a@git.example"]
    for needed in ("tqdm", "numpy"):
        write({home / "mylib/pyproject.toml": package("mylib", needed)})
        for arguments in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", needed]):
            subprocess.run([*git, *arguments], check=True, capture_output=True)
    first = subprocess.check_output([*git, "rev-parse", "HEAD~"], text=True).strip()
    url = "https://git.example/mylib"
    app("mylib", rest=f"[tool.uv.sources]\nmylib = {{ git = '{url}', branch = 'main' }}")
    asked = f"metadata.requires-dist = [{{ name = 'mylib', git = '{url}?branch={branch}' }}]"
    locked = uv_lock({"mylib": "1.0"}, asked).replace("registry", "git")
    source = f"{url}?branch={branch}#{first}"
    write({"uv.lock": locked.replace("https://index.example/simple", source)})
    assert by_name(project)["mylib"].url.endswith(first) == (branch == "main")


@pytest.mark.parametrize(
    "text", ["[not TOML", "", "version = 1\npackage = 3", uv_lock({"numpy": "one"}), b"\xff\x00"]
)
def test_a_lock_that_cannot_be_read_does_not_stop_the_first(project, text):
    app("numpy")
    write({"uv.lock": text})
    assert pins(project) == {"numpy": "2.1.3"}


def test_only_a_first_lock_looks_at_the_other_tools(project):
    app("numpy")
    write({"uv.lock": uv_lock({"numpy": "1.26.4"})})
    assert versions(project.lock(None, "--upgrade").pypi) == {"numpy": "2.1.3"}
    app("numpy", "tqdm")
    assert pins(project)["numpy"] == "2.1.3"
