"""A pin stays where it can, and one that moves is reported with its cause."""

import json
from pathlib import Path

import pytest

from tests.support.project import versions

SPEC = 'packages = ["app"]'
WIDER = 'packages = ["app", "tqdm"]'


def causes(result):
    assert result.status == 0, result.text
    return {change["subject"]: change["cause"] for change in result.json["changes"]}


def edit_page(world, name, change):
    body, kind = world.server.files[f"/simple/{name}/"]
    page = json.loads(body)
    page["files"] = change(page["files"])
    world.server.put(f"/simple/{name}/", json.dumps(page).encode(), kind)


@pytest.fixture
def locked(world, project):
    world.pypi("app", "1.0")
    world.pypi("app", "2.0")
    project.lock(SPEC)
    return project


def test_the_spec_changed(locked):
    lines = locked.resolve('packages = ["app<2"]').out.splitlines()
    assert lines[0] == "app: 2.0 -> 1.0 (the spec changed; the spec needs app<2)"
    assert lines[-1].startswith("Wrote lock.")


def test_a_yank(world, locked):
    world.pypi("app", "2.0", yanked="broken")
    assert causes(locked.resolve(WIDER, "--json")) == {"app": "2.0 was yanked", "tqdm": ""}


def test_a_release_that_is_gone(world, locked):
    edit_page(world, "app", lambda files: files[:1])
    assert causes(locked.resolve(WIDER, "--json"))["app"] == "2.0 is gone from the index"


def test_a_new_package_needs_another_version(world, locked):
    world.pypi("plugin", "1.0", ["app<2"])
    result = locked.resolve('packages = ["app", "plugin"]', "--json")
    assert causes(result)["app"] == "plugin 1.0 needs app<2"


def test_an_upgrade(world, locked):
    world.pypi("app", "3.0")
    assert causes(locked.resolve(None, "-P", "app", "--json")) == {"app": "upgraded"}


def test_a_conda_pin(world, project):
    world.conda("ffmpeg", "5.0.0")
    project.lock('conda-packages = ["ffmpeg"]')
    result = project.resolve('conda-packages = ["ffmpeg<6"]', "--json")
    assert causes(result) == {"conda ffmpeg": "the spec changed"}


def test_a_new_package_steps_back_so_that_an_indirect_pin_can_stay(world, project):
    world.pypi("core", "1.0")
    world.pypi("zed", "1.0", ["core"])
    project.lock('packages = ["zed"]')
    world.pypi("core", "2.0")
    for version in range(1, 9):
        world.pypi("app", f"{version}.0", ["core>=2" if version > 1 else "core"])
    locked = versions(project.lock('packages = ["app", "zed"]').pypi)
    assert locked == {"app": "1.0", "core": "1.0", "zed": "1.0"}


def test_other_bytes_under_a_locked_name(world, locked):
    before = locked.contents()
    world.pypi("app", "2.0", files={"app.py": "changed"})
    result = locked.resolve(WIDER, "--json")
    assert (result.status, result.codes, locked.contents()) == (1, {"hash-mismatch"}, before)
    assert "--upgrade-package app" in result.json["findings"][0]["fix"]
    accepted = locked.resolve(None, "-P", "app", "--strict", "--json")
    assert "app (another file)" in causes(accepted)


def test_upgrading_everything_warns_of_other_bytes(world, locked):
    world.pypi("app", "2.0", files={"app.py": "changed"})
    result = locked.resolve(None, "--upgrade", "--json")
    assert (result.status, "hash-mismatch" in result.codes) == (0, True)


def test_a_locked_hash_spares_the_download(world, project):
    url = world.pypi("large", "1.0", files={"weights": bytes(1 << 20)}, hashes={})
    first = project.lock('packages = ["large"]').pypi[0]
    world.server.sent.clear()
    assert project.lock('packages = ["large", "tqdm"]').pypi[0] == first
    assert world.server.sent.get(url.removeprefix(world.url), 0) < 200_000


@pytest.mark.parametrize(
    ("spec", "options"),
    [(SPEC, ["--upgrade"]), (SPEC, ["-P", "app"]), ('packages = ["app==3.0"]', [])],
)
def test_a_page_that_is_still_fresh_is_asked_for_again(world, project, monkeypatch, spec, options):
    monkeypatch.setattr(world.server, "headers", {"Cache-Control": "max-age=600"})
    world.pypi("app", "1.0")
    world.pypi("core", "1.0")
    project.lock('packages = ["app", "core"]')
    world.pypi("core", "2.0")
    world.pypi("app", "3.0", ["core==2.0"])
    assert versions(project.lock(spec, *options).pypi) == {"app": "3.0", "core": "2.0"}


def test_extras_stay_on_their_pins(world, project):
    world.pypi("core", "1.0", ['tqdm; extra == "fast"'])
    world.pypi("app", "1.0", ["core[fast]"])
    project.lock(SPEC)
    assert "core[fast]==1.0" in project.read("requirements.txt")


@pytest.mark.parametrize("has_older", [True, False])
def test_a_file_that_no_lock_can_name_is_not_passed_over_in_silence(world, project, has_older):
    if has_older:
        world.pypi("app", "1.0")
    world.pypi("app", "2.0", hashes={"sha256": "not a hash"})
    result = project.resolve(SPEC)
    assert result.status == (not has_older)
    assert "app-2.0-py3-none-any.whl" in result.err


def test_a_silent_index_ends_with_the_budget(world, project):
    world.server.fail("/simple/tqdm/", "stall")
    result = project.resolve('packages = ["tqdm"]', "--budget", "2", "--json")
    assert (result.status, result.codes, Path("lock").exists()) == (3, {"network"}, False)


def test_a_dash_in_an_old_sdists_version_does_not_hide_a_pin(world, project):
    world.pypi("odd", "1.0.2-2", source={})
    world.pypi("odd", "2.0.0")
    assert project.lock('packages = ["odd"]').pypi[0].version == "2.0.0"
    world.pypi("odd", "2.1.0")
    assert project.lock('packages = ["odd", "tqdm"]').pypi[0].version == "2.0.0"
