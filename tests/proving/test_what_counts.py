"""Which failures are faults, and which leave the lock as it is."""

from types import SimpleNamespace

import pytest

from cudalock.prove.blame import Blamed
from cudalock.prove.members import Members
from cudalock.prove.tracebacks import Frame, Raised
from cudalock.prove.trials import Kind, Trial
from cudalock.prove.verdict import need_of
from tests.support import archives

APP = 'packages = ["app"]'


@pytest.fixture
def base(lab):
    lab.publish("base", "1.0", "old = 1")
    lab.publish("base", "2.0", "new = 1")


def parts(failing, code, count=20):
    return {f"part{n}": code if n < failing else "x = 1" for n in range(count)}


@pytest.mark.parametrize(("failing", "version"), [(1, "2.0"), (15, "1.0")])
def test_public_modules_count_by_their_share(lab, base, failing, version):
    lab.publish("app", "1.0", "", ["base"], more=parts(failing, "from base import old"))
    assert lab.proven(APP)["base"] == version


def test_parts_that_a_project_does_not_import_are_a_warning(lab):
    lab.publish("app", "1.0", more=parts(2, "print 'old'", count=2))
    assert lab.refusal(APP)["code"] == "import-failed"
    (lab.folder / "train.py").write_text("import app")
    assert lab.proven() == {"app": "1.0"}
    assert lab.findings == [("import-failed", "warning")]


def test_a_part_that_needs_an_extra_is_left_alone(lab):
    lab.publish("plots", "1.0")
    more = parts(2, "import plots", count=2)
    lab.publish("app", "1.0", "def work(): pass", ['plots; extra == "charts"'], more=more)
    assert lab.proven(APP) == {"app": "1.0"}
    assert lab.findings == []


def test_tests_and_scripts_are_not_run(lab):
    marker = lab.folder / "ran"
    more = dict.fromkeys(("tests/a", "examples/b", "__main__"), f"open({str(marker)!r}, 'w')")
    lab.publish("app", "1.0", more=more)
    lab.proven(APP)
    assert not marker.exists()


def test_a_first_use_that_compiles_is_left_out_of_a_lock_for_the_cpu(lab):
    lab.publish("numba", "0.60", "cuda = float32 = None")
    lab.publish("numba-cuda", "0.30.0", "", ["numba"])
    assert lab.proven('packages = ["numba-cuda"]\ncuda = "cpu"')["numba-cuda"] == "0.30.0"
    assert lab.findings == []


def test_a_program_counts(lab, base):
    scripts = {"app-1.0.dist-info/entry_points.txt": "[console_scripts]\napp = app._cli:main"}
    lab.publish("app", "1.0", "", ["base"], more={"_cli": "from base import old"}, files=scripts)
    assert lab.proven(APP)["base"] == "1.0"


def test_what_the_readme_imports_counts_unless_it_is_stale(lab, base, monkeypatch):
    readme = "\n```python\nfrom app import renamed\nfrom app.part0 import old\n```"
    plain = archives.metadata
    monkeypatch.setattr(archives, "metadata", lambda *about: plain(*about) + readme)
    lab.publish("app", "1.0", "", ["base"], more=parts(1, "from base import old"))
    assert lab.proven(APP)["base"] == "1.0"
    assert lab.findings == [("mended", "note")]


def test_a_readmes_adapter_for_another_package_does_not_bring_it(lab, monkeypatch):
    lab.world.pypi("pyyaml", "6.0", files={"yaml/__init__.py": ""})
    plain = archives.metadata
    readme = "\nfrom app.for_yaml import yaml"
    monkeypatch.setattr(archives, "metadata", lambda *about: plain(*about) + readme)
    lab.publish("app", "1.0", "def work(): pass", more={"for_yaml": "import yaml"})
    assert lab.proven(APP) == {"app": "1.0"}
    assert lab.findings == []


PROMISE = "__all__ = ['a', 'b', 'c']\n"


def test_an_import_error_that_a_package_swallows_is_mended(lab, base):
    code = "try:\n    from ._core import a, b, c\nexcept ImportError:\n    pass"
    core = {"_core": "from base import old\na = b = c = old"}
    lab.publish("app", "1.0", PROMISE + code, ["base"], more=core)
    assert lab.proven(APP) == {"app": "1.0", "base": "1.0"}


def test_a_part_for_another_framework_brings_none(lab):
    lab.world.pypi("mxnet", "1.0", files={"mxnet/__init__.py": ""})
    lab.publish("app", "1.0", "def run(): pass", more=parts(3, "import mxnet", count=6))
    assert lab.proven(APP) == {"app": "1.0"}


def test_a_release_that_has_lost_its_public_names_is_left_out(lab):
    lab.publish("app", "1.0", PROMISE + "a = b = c = 1")
    lab.publish("app", "2.0", PROMISE)
    assert lab.proven(APP) == {"app": "1.0"}


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    from yaml import a, b, c\nexcept ImportError:\n    pass",
        "import os\nif os.name == 'nt':\n    from winreg import *",
        "a = b = 1",
        "__all__ += ['kept']\nkept = 1",
        "__all__ = ['part0', 'part1', 'part2', print]",
    ],
)
def test_public_names_may_be_optional_or_modules(lab, code):
    lab.world.pypi("pyyaml", "6.0", files={"yaml/__init__.py": "a = b = c = 1"})
    lab.publish("app", "1.0")
    lab.publish("app", "2.0", PROMISE + code, more=parts(0, "", count=3))
    assert lab.proven(APP) == {"app": "2.0"}
    assert lab.findings == []


@pytest.mark.parametrize(
    "message", ["Found no NVIDIA driver on your system", "[Errno 101] Network is unreachable"]
)
def test_what_this_host_lacks_is_no_reason_to_step_back(lab, message):
    lab.publish("app", "1.0")
    lab.publish("app", "2.0", f"raise RuntimeError({message!r})")
    assert lab.proven(APP) == {"app": "2.0"}
    assert lab.findings == [("unchecked", "note")]


def test_a_projects_import_is_mended_until_it_is_removed(lab, base):
    lab.world.pypi("pyyaml", "6.0", files={"yaml/__init__.py": ""})
    (lab.folder / "train.py").write_text("import yaml\nfrom base import old\nopen('ran', 'w')")
    assert lab.proven('packages = ["base"]') == {"base": "1.0", "pyyaml": "6.0"}
    assert not (lab.folder / "ran").exists()
    (lab.folder / "train.py").write_text("from base import new")
    assert lab.proven() == {"base": "2.0"}


def test_a_package_that_is_added_for_an_import_is_tried_only_by_it(lab, base):
    files = {f"yaml/part{n}.py": "raise ValueError" for n in range(4)}
    lab.world.pypi("pyyaml", "6.0", files={"yaml/__init__.py": "", **files})
    (lab.folder / "export").mkdir()
    (lab.folder / "export/save.py").write_text("import yaml")
    assert lab.proven('packages = ["base"]') == {"base": "2.0", "pyyaml": "6.0"}
    assert lab.findings == [("mended", "note")]
    assert lab.refusal('packages = ["base", "pyyaml"]')["code"] == "import-failed"


@pytest.mark.parametrize(("demo", "status"), [("import basis", 0), ("from . import basis", 1)])
def test_a_folder_of_scripts_is_no_package_for_having_an_init(lab, base, demo, status):
    (folder := lab.folder / "scores").mkdir()
    for name, code in {"__init__": "import leftover", "basis": "", "demo": demo}.items():
        (folder / f"{name}.py").write_text(code)
    assert lab.prove('packages = ["base"]').status == status


def test_an_unknown_import_is_an_error_only_if_the_top_of_the_project_reaches_it(lab, base):
    (lab.folder / "export").mkdir()
    (lab.folder / "export/mobile.py").write_text("import nobodys")
    lab.proven('packages = ["base"]')
    assert lab.findings == [("import-failed", "warning")]
    (lab.folder / "train.py").write_text("import export.mobile")
    assert "export/mobile.py:1" in lab.refusal()["message"]
    accepted = 'accept = [{ code = "import-failed", package = "nobodys", reason = "by hand" }]'
    lab.proven(f'packages = ["base"]\n{accepted}')


def test_one_environment_does_not_gain_what_another_is_for(lab, base):
    lab.world.pypi("pyyaml", "6.0", files={"yaml/__init__.py": ""})
    (lab.folder / "train.py").write_text("import yaml, base")
    spec = 'environments.a.packages = ["base"]\nenvironments.b.packages = ["pyyaml"]'
    assert lab.proven(spec) == {"base": "2.0"}
    assert all(each.proof for each in lab.project.environments)


@pytest.mark.parametrize(
    ("code", "needs"),
    [
        ("if not (_is_cuda or _is_hip):\n    pass\n    import other", "a GPU"),
        ("if torch.cuda.is_available(): pass\nelse:\n    import other", "a GPU"),
        ("if has_gpu:\n    pass\n    import other", ""),
        ("if torch.version.cuda: pass\nelse:\n    import other", ""),
        ("if not is_cuda():\n    pass\nimport other", ""),
    ],
)
def test_what_a_package_imports_only_for_want_of_a_gpu(tmp_path, code, needs):
    (path := tmp_path / "app.py").write_text(code)
    raised = Raised("ModuleNotFoundError: No module named 'other'", (Frame(str(path), 3),))
    fault = Blamed(Trial(Kind.TOP_LEVEL, "import app", "app"), raised, "app", missing="other")
    lock = SimpleNamespace(cuda="12.8.1", system_libraries=())
    assert need_of(fault, lock, has_driver=False) == needs
    assert need_of(fault, lock, has_driver=True) == ""


def test_no_framework_moves_for_what_a_minor_mend_breaks(lab, monkeypatch):
    monkeypatch.setattr(Members, "frameworks", property(lambda members: {members.get("core")}))
    lab.publish("core", "1.0", "legacy = 1")
    lab.publish("core", "2.0")
    lab.publish("base", "1.0", "old = 1", ["core"], more={"glue": "from core import legacy"})
    lab.publish("base", "2.0", "", ["core"], more={"glue": ""})
    lab.publish("app", "1.0", "import base.glue", ["base"])
    (lab.folder / "train.py").write_text("def later():\n    from base import old")
    assert lab.proven(APP) == {"app": "1.0", "base": "2.0", "core": "2.0"}
