"""Each kind of fault, on packages of which no shipped result knows."""

import pytest
from msgspec.structs import replace

from cudalock.manifests.trials import FirstUse, curated_trials
from cudalock.prove.sandbox import Patience, Sandbox
from cudalock.prove.workbench import Workbench

APP = 'packages = ["app"]'


def base_with(lab, old, new, *, first_new=4, count=6, dated=True):
    for number in range(1, count + 1):
        code = old if number < first_new else new
        lab.publish("base", f"{number}.0", code, year=2015 + number if dated else None)


def test_a_lock_that_works_comes_out_unchanged(lab):
    lab.publish("app", "1.0", "x = 1")
    lab.write_spec(APP)
    assert "Not proven" in lab.project.resolve().out
    before = lab.project.read("requirements.txt")
    assert lab.proven() == {"app": "1.0"}
    assert lab.tries == []
    assert lab.project.read("requirements.txt") == before
    assert "Proven: 1 trial passed." in lab.project.resolve().out


def test_a_removed_name_is_found_in_the_files_and_costs_one_try(lab):
    base_with(lab, "old = 1", "new = 1", first_new=9, count=20)
    lab.publish("app", "1.0", "from base import old", ["base"], year=2017)
    assert lab.proven(APP)["base"] == "8.0"
    assert lab.tries == ["base 8.0"]
    why = lab.project.run("why", "base").out
    assert (why.count("app 1.0 needs base<9.0"), "the spec needs" in why) == (1, False)


@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize(
    ("app", "old", "new"),
    [
        ("import base; base.f(a=1)", "def f(a): pass", "def f(b): pass"),
        ("import base; base.C().m", "class C: m = 1", "class C: pass"),
        ("import base; base.f()", "def f(): pass", "def f(): raise RuntimeError('no')"),
        ("import base; base.f()", "def f(): pass", "import os\ndef f(): os.abort()"),
        ("import base\nv = base.V\nassert v == 1", "V = 1", "V = 2"),
        ("import base", "", "import ctypes; ctypes.string_at(0)"),
    ],
    ids=["argument", "attribute", "exception", "abort", "no-clue", "segfault"],
)
def test_the_dependency_steps_back_to_its_newest_release_that_works(lab, app, old, new, dated):
    base_with(lab, old, new, dated=dated)
    lab.publish("other", "1.0", year=2016 if dated else None)
    lab.publish("other", "2.0", year=2024 if dated else None)
    lab.publish("app", "1.0", app, ["other", "base"], year=2017 if dated else None)
    assert lab.proven(APP) == {"app": "1.0", "base": "3.0", "other": "2.0"}


def test_an_old_package_that_only_reports_the_fault_is_not_stepped_back(lab):
    base_with(lab, "V = 1", "V = 2")
    for number in range(1, 5):
        lab.publish("checker", f"{number}.0", "def check(v): assert v == 1", year=2010 + number)
    code = "import base, checker\nv = base.V\nchecker.check(v)"
    lab.publish("app", "1.0", code, ["base", "checker"], year=2017)
    assert lab.proven(APP) == {"app": "1.0", "base": "3.0", "checker": "4.0"}
    assert not [change for change in lab.tries if "checker" in change]


def test_a_hang_is_a_fault(lab, monkeypatch):
    monkeypatch.setattr("cudalock.prove.runner.IMPORT_PATIENCE", Patience(idle_seconds=3))
    base_with(lab, "", "import time; time.sleep(1000)", first_new=2, count=2)
    lab.publish("app", "1.0", "import base", ["base"])
    assert lab.proven(APP)["base"] == "1.0"


def test_one_fault_hides_another(lab):
    base_with(lab, "old = 1", "new = 1")
    lab.publish("helper", "1.0", "gone = 1")
    lab.publish("helper", "2.0")
    code = "from base import old\nfrom helper import gone"
    lab.publish("app", "1.0", code, ["base", 'helper; extra == "full"'])
    assert lab.proven(APP) == {"app": "1.0", "base": "3.0", "helper": "1.0"}


def test_a_module_that_its_project_has_dropped_is_added_and_stepped_back(lab):
    lab.publish("setuptools", "80.0", files={"pkg_resources/__init__.py": ""})
    lab.publish("setuptools", "82.0")
    lab.publish("app", "1.0", "import pkg_resources")
    assert lab.proven(APP) == {"app": "1.0", "setuptools": "80.0"}


def test_an_extra_is_matched_by_its_files_and_not_by_its_name(lab):
    lab.world.pypi("imaging", "1.0", files={"pictures/__init__.py": ""})
    lab.world.pypi("pictures", "1.0", files={"unrelated/__init__.py": ""})
    extras = ['pictures; extra == "a"', 'imaging; extra == "b"']
    lab.publish("app", "1.0", "import pictures", extras)
    assert lab.proven(APP) == {"app": "1.0", "imaging": "1.0"}


def test_a_package_that_asks_for_its_extra_is_not_stepped_back(lab):
    lab.publish("heart", "1.0")
    code = (
        "import importlib.util\nif not importlib.util.find_spec('heart'):\n"
        "    raise RuntimeError('It is empty: pip install app[core,undeclared]')"
    )
    for version in ("1.0", "2.0"):
        lab.publish("app", version, code, ['heart; extra == "core"'])
    refusal = lab.refusal(APP)
    assert "Tried" not in refusal["message"]
    assert refusal["fix"].endswith("need: core.")
    assert lab.proven('packages = ["app[core]"]') == {"app": "2.0", "heart": "1.0"}


def test_an_extras_markers_are_those_of_the_target(lab):
    # A target's platform_version is empty, and no host's is.
    only_for_the_target = 'heart; extra == "core" and platform_version == ""'
    lab.publish("app", "1.0", "raise RuntimeError('pip install app[core]')", [only_for_the_target])
    assert lab.refusal(APP)["fix"].endswith("need: core.")


def test_a_message_that_shows_source_files_is_read_from_its_beginning(lab):
    message = '\nUnknown type name:\n  File "/src/model.py", line 3\n@script\n'
    lab.publish("app", "1.0", f"raise RuntimeError({message!r})")
    assert "fails: RuntimeError: Unknown type name" in lab.refusal(APP)["message"]


def test_tries_that_change_nothing_do_not_repeat_the_error(lab):
    for version in ("1.0", "2.0", "3.0"):
        lab.publish("app", version, "raise RuntimeError('hopeless')")
    message = lab.refusal(APP)["message"]
    assert message.count("hopeless") == 1
    assert "app 1.0: the same error" in message


def test_a_modules_name_is_never_taken_for_a_projects(lab, server):
    lab.publish("utilz", "1.0")
    lab.publish("app", "1.0", "import utilz")
    assert "utilz" in lab.refusal(APP)["message"]
    assert not (lab.folder / "lock").exists()
    assert [request for request in server.requests if "utilz" in str(request)] == []


def test_the_asker_steps_back_where_the_dependency_is_pinned(lab):
    base_with(lab, "old = 1", "old = new = 1")
    for number in range(1, 6):
        name = "old" if number < 3 else "new"
        lab.publish("app", f"{number}.0", f"from base import {name}", ["base"])
    assert lab.proven('packages = ["app", "base==2.0"]') == {"app": "2.0", "base": "2.0"}
    assert "cannot import name 'new'" in lab.project.run("why", "app").out
    assert lab.project.lock(None, "--upgrade").learned
    assert lab.pins["app"] == "2.0"
    lab.write_spec(APP)
    lab.project.lock(None, "--upgrade")
    assert lab.pins == {"app": "5.0", "base": "6.0"}


def test_a_kept_pin_that_is_too_old_moves_forward(lab):
    lab.publish("base", "1.0")
    lab.write_spec('packages = ["base"]')
    lab.project.lock()
    lab.publish("base", "2.0", "new = 1")
    lab.publish("app", "1.0", "from base import new", ["base"])
    lab.project.run("resolve", "--upgrade-package", "app")
    assert lab.proven('packages = ["app", "base"]')["base"] == "2.0"


def test_a_release_that_is_broken_in_itself_is_passed_over(lab):
    lab.publish("app", "1.0")
    lab.publish("app", "1.1", "from os import gone")
    assert lab.proven(APP) == {"app": "1.0"}
    lab.project.lock(None, "--upgrade")
    assert lab.pins == {"app": "1.0"}
    lab.publish("app", "1.2")
    lab.project.lock(None, "--upgrade")
    assert lab.pins == {"app": "1.2"}


def test_packages_that_fail_only_together(lab):
    lab.publish("first", "1.0")
    lab.publish("first", "2.0", "import builtins; builtins.taken = True")
    lab.publish("second", "1.0", "import builtins, os\nif hasattr(builtins, 'taken'): os.abort()")
    assert lab.proven('packages = ["first", "second"]') == {"first": "1.0", "second": "1.0"}


def test_where_nothing_passes_no_pin_moves_and_the_tries_are_shown(lab):
    base_with(lab, "old = 1", "new = 1")
    lab.publish("app", "1.0", "from base import old\nfrom base import never", ["base"])
    lab.write_spec(APP)
    lab.project.lock()
    before = lab.project.contents()
    message = lab.refusal()["message"]
    assert "cannot import name" in message
    assert "base 1.0" in message
    assert lab.project.contents() == before


def test_a_lesson_outlives_an_upgrade_and_ends_when_the_asker_moves(lab):
    base_with(lab, "old = 1", "new = 1")
    lab.publish("app", "0.9", "from base import old", ["base"])
    lab.publish("app", "1.0", "from base import old", ["base"])
    lab.proven('packages = ["base", "app"]')
    assert "cannot import name 'old' from 'base'" in lab.project.run("why", "base").out
    assert str(lab.folder.parent) not in lab.project.read("cudalock.lock")
    assert lab.project.lock(None, "--upgrade").proof
    assert lab.pins == {"app": "1.0", "base": "3.0"}
    lab.publish("app", "2.0", "from base import new", ["base"])
    environment = lab.project.lock(None, "--upgrade")
    assert (environment.proof, environment.learned) == (None, ())
    assert lab.pins == {"app": "2.0", "base": "6.0"}


def test_a_package_from_conda_is_moved_too(lab):
    lab.with_conda_python()
    for version, code in (("1.0", "old = 1"), ("2.0", "old = 1"), ("3.0", "")):
        files = {"lib/python3.11/site-packages/base/__init__.py": code}
        lab.world.conda("py-base", version, provides="base", files=files)
    files = {"lib/python3.11/site-packages/app/__init__.py": "from base import old"}
    lab.world.conda("app", "1.0", depends=["py-base"], provides="app", files=files)
    assert lab.proven('conda-packages = ["app"]')["py-base"] == "2.0"
    lab.project.lock(None, "--upgrade")
    assert lab.pins["py-base"] == "2.0"


def test_a_crash_in_a_first_use_is_laid_to_its_suspect(lab, monkeypatch):
    use = FirstUse("app", "import app; app.take()", suspect="base")
    curated = replace(curated_trials(), first_use=(use,))
    monkeypatch.setattr("cudalock.prove.trials.curated_trials", lambda: curated)
    lab.publish("base", "1.0")
    lab.publish("app", "1.0", "def take(): pass", ["base"])
    lab.publish("app", "2.0", "import os\ndef take(): os.abort()", ["base"])
    assert lab.proven(APP)["app"] == "1.0"
    (lesson,) = lab.project.environments[0].learned
    assert (lesson.requirement.name, lesson.requirement.specifier) == ("base", ">1.0")


def importing_pictures(lab, file, text):
    lab.publish("app", "1.0")
    lab.world.pypi("imaging", "1.0", files={"pictures/__init__.py": ""})
    for name, content in {"demo/show.py": "import pictures", file: text}.items():
        (lab.folder / name).parent.mkdir(exist_ok=True)
        (lab.folder / name).write_text(content)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("demo/requirements.txt", "absent\nimaging>=1\n"),
        ("environment.yml", "dependencies:\n- pip:\n  - imaging\n"),
        ("README.md", "For the demo, run `pip install imaging` first. It's small."),
        ("demo/INSTALL.md", "```\npip3 install -U app \\\n  'imaging[all]>=1'  # to draw\n```"),
    ],
)
def test_a_package_that_the_project_says_to_install_is_added(lab, file, text):
    importing_pictures(lab, file, text)
    assert lab.proven(APP) == {"app": "1.0", "imaging": "1.0"}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("other/requirements.txt", "imaging"),
        ("demo/requirements.txt", "--extra-index-url https://own.example/simple\nimaging"),
        ("demo/requirements.txt", "imaging @ https://own.example/imaging-1.0-py3-none-any.whl"),
        ("demo/requirements.txt", "not, a <<< requirement"),
        ("environment.yml", "dependencies:\n- imaging\n"),
        ("README.md", "pip install imaging -i https://own.example/simple"),
        ("README.md", "pip install what you need, such as imaging"),
        ("README.md", "Just pip install app and start imaging"),
    ],
)
def test_a_name_that_is_not_vouched_for_on_this_index_is_not_added(lab, file, text):
    importing_pictures(lab, file, text)
    assert lab.proven(APP) == {"app": "1.0"}
    assert lab.findings == [("import-failed", "warning")]


def test_a_known_module_that_cannot_be_added_names_its_project(lab):
    lab.publish("app", "1.0", "import yaml")
    assert "That module is pyyaml's" in lab.refusal(APP)["fix"]


def test_a_fault_that_was_given_up_on_top_of_a_failed_mend_is_tried_again(lab):
    """The first fault's mend pins `helper` where the second cannot be mended, and is dropped."""
    lab.publish("helper", "1.0", "second = 1")
    lab.publish("helper", "2.0")
    lab.publish("base", "1.0", "first = 1", ["helper==2.0"])
    lab.publish("base", "2.0", "third = 1")
    (lab.folder / "scripts").mkdir()
    imports = "from base import first\nfrom helper import second\nfrom base import third"
    (lab.folder / "scripts/a.py").write_text(imports)
    assert lab.proven('packages = ["base", "helper"]') == {"base": "2.0", "helper": "1.0"}


def test_a_package_that_says_what_it_needs_is_the_one_that_needs_it(lab):
    lab.publish("base", "1.0")
    lab.publish("table", "1.0")
    lab.publish("table", "2.0", "raise ImportError('table requires Base 2.0 or newer, found 1.0')")
    lab.publish("app", "1.0", "import table", ["table", "base"])
    assert lab.proven(APP) == {"app": "1.0", "base": "1.0", "table": "1.0"}
    (lesson,) = lab.project.environments[0].learned
    assert (lesson.requirement.package, lesson.requirement.name) == ("table", "base")


def test_releases_that_each_fail_in_their_own_way_are_not_gone_through_twice(lab, monkeypatch):
    examined, examine = [], Workbench.examine

    def noting(bench, environment, only=None):
        examined.append(next(each.version for each in environment.pypi if each.name == "app"))
        return examine(bench, environment, only)

    monkeypatch.setattr(Workbench, "examine", noting)
    lab.publish("base", "1.0")
    for number in range(1, 6):
        lab.publish("app", f"{number}.0", f"from base import name{number}", ["base"])
    lab.write_spec(APP)
    lab.project.lock(None, "-P", "app==3.0")
    assert lab.refusal()["code"] == "import-failed"
    assert sorted(examined) == ["1.0", "2.0", "3.0", "4.0", "5.0"]


def test_late_in_the_budget_the_mends_so_far_are_kept_and_no_lesser_one_is_begun(lab, monkeypatch):
    lab.publish("app", "1.0")
    lab.world.pypi("pyyaml", "6.0", files={"yaml/__init__.py": ""})
    lab.world.pypi("pillow", "10.0", files={"PIL/__init__.py": ""})
    (lab.folder / "scripts").mkdir()
    (lab.folder / "scripts/a.py").write_text("import yaml\nimport PIL")
    answers = iter([False])
    monkeypatch.setattr(Sandbox, "is_late", lambda _: next(answers, True))
    assert lab.proven(APP) == {"app": "1.0", "pyyaml": "6.0"}
    assert ("import-failed", "warning") in lab.findings
