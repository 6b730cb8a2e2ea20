"""The command's options, its safety, and what it records."""

import pytest

from cudalock import api
from cudalock.prove.sandbox import network_guard

APP = 'packages = ["app"]'


def test_trials_have_a_scratch_home_and_no_secrets(lab, monkeypatch):
    monkeypatch.setenv("PLAIN_LOOKING", "hunter2")
    code = f"""
import os
assert "hunter2" not in os.environ.values()
assert os.path.expanduser("~") != {str(lab.folder.home())!r}
open("left-behind", "w")
"""
    lab.publish("app", "1.0", code)
    (lab.folder / ".env").write_text("TOKEN=1")
    lab.proven(f'{APP}\ntest.commands = ["test -f spec.toml -a ! -e .env", "rm spec.toml"]')
    assert sorted(path.name for path in lab.folder.iterdir()) == [".env", "lock", "spec.toml"]


@pytest.mark.skipif(not network_guard(), reason="this system allows no network namespace")
def test_trials_have_a_loopback_of_their_own(lab, server):
    code = f"""
import socket
with socket.socket() as index:
    assert index.connect_ex(("127.0.0.1", {server.url.rpartition(":")[2]})) != 0
with socket.create_server(("127.0.0.1", 0)) as own:
    socket.create_connection(own.getsockname())
"""
    lab.publish("app", "1.0", code)
    lab.proven(APP)
    assert lab.findings == []


def test_the_specs_test_steers_the_search_and_its_change_ends_the_proof(lab):
    lab.publish("base", "1.0", "old = 1")
    lab.publish("base", "2.0")
    lab.publish("app", "1.0", "import base\ndef work(): return base.old", ["base"])
    (lab.folder / "mine.py").write_text("import app")
    test = """test = { imports = ["mine"], commands = ['python -c "import app; app.work()"'] }"""
    assert lab.proven(f"{APP}\n{test}")["base"] == "1.0"
    lab.write_spec(f'{APP}\ntest.commands = ["echo broken; exit 3"]')
    assert lab.project.run("resolve", "--check").status == 0
    assert "Not proven" in lab.project.resolve().out
    failure = lab.refusal()
    assert failure["code"] == "test-failed"
    assert "Exit status 3: broken" in failure["message"]


def test_check_changes_nothing(lab):
    lab.publish("base", "1.0", "old = 1")
    lab.publish("base", "2.0")
    lab.publish("app", "1.0", "from base import old", ["base"])
    assert lab.refusal(APP, "--check")["code"] == "stale-lock"
    lab.project.lock()
    before = lab.project.contents()
    assert lab.refusal(None, "--check")["code"] == "import-failed"
    assert lab.project.contents() == before
    assert api.prove().environments[0].proof
    assert lab.prove(None, "--check").status == 0


def test_the_budget_ends_a_trial(lab):
    lab.publish("app", "1.0")
    failure = lab.refusal(f'{APP}\ntest.commands = ["sleep 50"]', "--budget", "5")
    assert failure["code"] in ("not-proven", "search-budget")
    assert not (lab.folder / "lock").exists()


def test_another_platform_is_not_proven(lab):
    lab.publish("app", "1.0", "raise SystemError")
    lab.proven(f'{APP}\nmachine.platform = "linux-aarch64"')
    assert lab.findings == [("not-proven", "warning")]
    assert lab.project.environments[0].proof is None


def test_one_environment_can_be_chosen(lab):
    lab.publish("app", "1.0")
    spec = f"{APP}\nenvironments.a = {{}}\nenvironments.b = {{}}"
    assert lab.prove(spec, "--environment", "c").status == 2
    lab.proven(None, "--environment", "b")
    assert [bool(each.proof) for each in lab.project.environments] == [False, True]


BACKEND = """
import os, pathlib, zipfile
assert "A_TOKEN" not in os.environ
METADATA = "Metadata-Version: 2.1\\nName: app\\nVersion: 1.0\\nRequires-Dist: base\\n"

def prepare_metadata_for_build_wheel(folder, config_settings=None):
    info = pathlib.Path(folder, "app-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text(METADATA)
    return info.name

def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(os.path.join(folder, "app-1.0-py3-none-any.whl"), "w") as wheel:
        wheel.writestr("app.py", "import base")
        wheel.writestr("app-1.0.dist-info/METADATA", METADATA)
        wheel.writestr("app-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("app-1.0.dist-info/RECORD", "app.py,,\\n")
    return "app-1.0-py3-none-any.whl"
"""


def test_an_sdist_is_built_for_its_metadata_once(lab, monkeypatch, tmp_path_factory):
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    lab.world.pypi("app", "1.0", source={"pyproject.toml": system, "backend.py": BACKEND})
    lab.publish("base", "1.0")
    monkeypatch.setenv("A_TOKEN", "hunter2")
    lab.write_spec(APP)
    assert "unknown-metadata" in lab.project.resolve(None, "--json").codes
    assert lab.proven() == {"app": "1.0", "base": "1.0"}
    monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(tmp_path_factory.mktemp("teammate")))
    assert lab.project.lock(None, "--upgrade").built_metadata[0].requires == ("base",)
