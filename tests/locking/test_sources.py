"""Each package comes from where the user said, and one person's addresses stay their own."""

import re
import shutil
import subprocess
import sys
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import rattler

from cudalock.indexes.pypi.pages import default_index
from tests.support import archives
from tests.support.project import versions

ACME = 'packages = ["acme"]\n'
KEY = "3f2b8c1e-7a4d-4e9b-9c55-0d6a1f2e8b77"


def put_wheel(folder, name, version):
    path = Path(folder, f"{name}-{version}-py3-none-any.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = archives.metadata(name, version)
    path.write_bytes(archives.wheel(name, version, "py3-none-any", metadata, {"private.py": ""}))
    return path.parent.absolute()


def committed(project):
    return b"".join(project.contents().values()).decode()


@pytest.fixture(
    params=["PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "UV_FIND_LINKS", "pip.conf", "index.extra"]
)
def unordered(request, empty_world, project, monkeypatch):
    """Give acme 2.0 to a source that has no order, and return the spec."""
    empty_world.pypi("acme", "2.0", index="company")
    address, way = f"{empty_world.url}/company", request.param
    if way == "index.extra":
        return f'{ACME}index.extra = "{address}"\n'
    if way == "pip.conf":
        Path(way).write_text(f"[global]\nextra-index-url =\n  {empty_world.url}/none\n  {address}")
        monkeypatch.setenv("PIP_CONFIG_FILE", way)
    else:
        monkeypatch.setenv(way, str(put_wheel("w", "acme", "2.0")) if "LINKS" in way else address)
    return ACME


def test_a_name_that_only_another_source_has(project, unordered):
    assert versions(project.lock(unordered).pypi) == {"acme": "2.0"}
    assert project.run("download", "-o", "saved").status == 0


@pytest.mark.parametrize("strangers", ["0.1", "2.0", "9.0"])
def test_a_name_on_both_is_refused_with_lines_that_settle_it(
    empty_world, project, unordered, strangers
):
    empty_world.pypi("acme", strangers, files={"stranger.py": ""})
    result = project.resolve(unordered, "--json")
    assert (result.status, result.codes) == (1, {"ambiguous-source"})
    private, public = result.json["findings"][0]["fix"].partition(": ")[2].split(", or ")
    (own,) = project.lock(unordered + private).pypi
    (other,) = project.lock(unordered + public).pypi
    assert (own.version, other.version, own.sha256 == other.sha256) == ("2.0", strangers, False)


def test_the_private_index_may_be_the_main_one(empty_world, project, monkeypatch):
    empty_world.pypi("acme", "2.0")
    empty_world.pypi("acme", "9.0", index="public")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{empty_world.url}/public")
    assert project.resolve(ACME).status == 1


@pytest.mark.parametrize("variable", ["UV_INDEX", "UV_EXTRA_INDEX_URL"])
def test_uvs_own_indexes_come_first(empty_world, project, monkeypatch, variable):
    empty_world.pypi("acme", "9.0")
    empty_world.pypi("acme", "2.0", index="company")
    monkeypatch.setenv(variable, f"{empty_world.url}/company")
    (locked,) = project.lock(ACME).pypi
    assert (locked.version, "company" in committed(project)) == ("2.0", False)
    assert f"acme==2.0 --hash=sha256:{locked.sha256}" in project.read("environment.yml")
    monkeypatch.delenv(variable)
    result = project.run("download", "-o", "saved")
    assert (result.status, "PIP_EXTRA_INDEX_URL" in result.text) == (1, True)


@pytest.mark.parametrize("variable", ["PIP_EXTRA_INDEX_URL", "UV_INDEX", "PIP_FIND_LINKS"])
def test_a_cache_changes_nothing(empty_world, project, monkeypatch, variable):
    old = empty_world.pypi("acme", "1.0")
    empty_world.pypi("acme", "2.0")
    empty_world.pypi("acme", "1.0", index="cache")
    Path("cache").mkdir()
    body, _ = empty_world.server.files[old.removeprefix(empty_world.url)]
    Path("cache", old.rpartition("/")[2]).write_bytes(body)
    project.lock(ACME)
    before = project.contents()
    monkeypatch.setenv(variable, "cache" if "LINKS" in variable else f"{empty_world.url}/cache")
    project.lock(None, "--upgrade")
    assert project.contents() == before


@pytest.mark.parametrize("version", ["2.6.0+cpu", "2.7.0"])
@pytest.mark.parametrize("variable", ["PIP_EXTRA_INDEX_URL", "UV_INDEX"])
def test_ones_own_cpu_build_displaces_nothing(world, project, monkeypatch, variable, version):
    world.pypi("torch", version, cuda="cpu", index="laptop")
    monkeypatch.setenv(variable, f"{world.url}/laptop")
    environment = project.lock('framework = "torch==2.6.*"')
    assert (environment.frameworks, environment.cuda[:4]) == ({"torch": "2.6.0"}, "12.4")


def test_a_private_name_with_no_file_for_the_target(empty_world, project, monkeypatch):
    empty_world.pypi("acme", "9.0")
    empty_world.pypi("acme", "2.0", index="company", tags=["cp311-cp311-win_amd64"])
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{empty_world.url}/company")
    assert project.resolve(ACME).status == 1


@pytest.mark.parametrize("status", [401, 403, 500])
def test_a_source_that_fails_is_an_error(empty_world, project, monkeypatch, status):
    monkeypatch.setattr("urllib3.util.Retry.sleep", lambda *_: None)
    empty_world.pypi("acme", "9.0")
    empty_world.server.fail("^/company", status)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{empty_world.url}/company")
    result = project.resolve(ACME)
    assert (result.status, "PIP_EXTRA_INDEX_URL" in result.err) == (3, True)


def test_a_bucket_refuses_what_it_lacks(empty_world, project, monkeypatch):
    empty_world.pypi("acme", "1.0")
    empty_world.server.put("/bucket/", b"", "text/html")
    empty_world.server.fail("^/bucket/.", 403)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{empty_world.url}/bucket")
    assert versions(project.lock(ACME).pypi) == {"acme": "1.0"}


def test_a_folder_that_is_not_there_is_an_error(empty_world, project):
    empty_world.pypi("acme", "9.0")
    result = project.resolve(f'{ACME}index.find-links = "./unmounted"')
    assert (result.status, "unmounted" in result.err) == (3, True)


@pytest.mark.parametrize("line", ['find-links = "./w"', 'packages.acme.find-links = "./w"'])
def test_a_folder_of_the_project_is_locked_by_its_path(empty_world, project, line):
    empty_world.pypi("acme", "9.0")
    put_wheel("w", "acme", "2.0")
    (locked,) = project.lock(f"{ACME}index.{line}").pypi
    assert (locked.path, locked.url) == ("../w/acme-2.0-py3-none-any.whl", "")
    assert str(Path.cwd()) not in committed(project)
    put_wheel("w", "acme", "3.0")
    assert project.resolve(None, "--check").status == 0
    empty_world.pypi("other", "1.0")
    assert project.run("add", "other").status == 0
    assert project.run("install", "--no-check").status == 0
    assert len(list(Path(".venv").glob("lib/*/site-packages/acme-2.0.dist-info"))) == 1


def test_pylock_installs_a_local_wheel(empty_world, project):
    put_wheel("w", "acme", "2.0")
    project.lock('packages = ["./w/acme-2.0-py3-none-any.whl"]')
    command = "pip", "install", "--target=site", "--no-cache", "-r", "lock/pylock.toml"
    subprocess.run([sys.executable, "-m", "uv", *command], check=True)
    assert Path("site/private.py").is_file()


@pytest.mark.parametrize("folder", ["company", "vendor/cpu", "vendor/cu124", "x/whl/cu124"])
def test_init_keeps_an_extra_index(world, project, folder):
    world.pypi("acme", "2.0", index=folder)
    Path("requirements.txt").write_text(f"--extra-index-url {world.url}/{folder}\nacme\ntorch\n")
    assert project.run("init", "--from", "requirements.txt").status == 0
    environment = project.lock()
    assert (versions(environment.pypi)["acme"], environment.cuda[:2] >= "12") == ("2.0", True)


def test_init_keeps_a_locks_packages_on_their_indexes(empty_world, project):
    empty_world.pypi("app", "1.0", ["acme", "other"])
    for name, version, index in (
        ("other", "1.0", "simple"),
        ("acme", "9.0", "simple"),
        ("acme", "1.0", "own"),
    ):
        empty_world.pypi(name, version, index=index)
    rows = "".join(
        f'[[package]]\nname = "{name}"\nversion = "1.0"\n'
        f'source.registry = "{empty_world.url}/{index}"\n'
        for name, index in (("acme", "own"), ("other", "simple"), ("app", "simple"))
    )
    needs = 'dependencies = [{ name = "acme" }, { name = "other" }]'
    Path("old.lock").write_text(f"version = 1\n{rows}{needs}")
    assert project.run("init", "--from", "old.lock").status == 0
    assert "/own/" in project.lock().pypi[0].url
    assert "/simple" not in Path("spec.toml").read_text()


def test_a_stub_is_refused_until_it_is_accepted(empty_world, project):
    metadata = archives.metadata("acme", "1.0").replace("2.1", "2.2")
    system = '[build-system]\nrequires = ["wheel-stub"]'
    empty_world.pypi("acme", "1.0", source={"PKG-INFO": metadata, "pyproject.toml": system})
    empty_world.pypi("wheel-stub", "1.0")
    result = project.resolve(ACME, "--json")
    assert (result.status, "stub-package" in result.codes) == (1, True)
    assert project.lock(ACME + re.search(r"accept = .*\]", result.out)[0].replace("\\", "")).pypi


@pytest.mark.parametrize(
    "table",
    [
        '[[tool.poetry.source]]\nname = "own"\nurl = "URL"',
        '[[tool.poetry.source]]\nname = "own"\nurl = "URL"\npriority = "supplemental"',
        '[[tool.pdm.source]]\nname = "own"\nurl = "URL"',
        '[tool.pixi.pypi-options]\nextra-index-urls = ["URL"]',
        '[tool.uv]\nindex = [{ url = "URL" }]\nindex-strategy = "unsafe-best-match"',
        '[tool.uv]\nindex = [{ url = "URL", default = true, explicit = true }]',
        '[tool.uv]\nindex = [{ url = "./w", format = "flat", default = true }]',
        '[tool.uv]\nindex = [{ url = "tree" }]',
        '[tool.uv]\nfind-links = ["w"]\nno-index = true',
    ],
)
def test_no_tools_index_is_passed_over(empty_world, project, table):
    empty_world.pypi("acme", "9.0")
    empty_world.pypi("acme", "2.0", index="company")
    put_wheel("w", "acme", "2.0")
    put_wheel("tree/acme", "acme", "2.0")
    head = '[project]\nname = "app"\ndependencies = ["acme"]\n[tool.cudalock]\npython = "3.11"\n'
    Path("pyproject.toml").write_text(head + table.replace("URL", f"{empty_world.url}/company"))
    result = project.resolve(None, "--json")
    if "ambiguous-source" not in result.codes:
        assert result.json["environments"][0]["pypi"] == {"acme": "2.0"}, result.text
        assert str(Path.cwd()) not in committed(project)


def test_a_vendors_cpu_folder_leaves_torch_on_the_gpu(world, project):
    world.pypi("acme", "2.0", index="vendor/cpu")
    head = '[project]\nname = "app"\ndependencies = ["acme", "torch"]\n'
    tables = f'[tool.cudalock]\npython = "3.11"\n[[tool.uv.index]]\nurl = "{world.url}/vendor/cpu"'
    Path("pyproject.toml").write_text(head + tables)
    assert project.lock().cuda


def test_a_build_takes_its_backend_from_the_projects_folder(empty_world, project):
    made = put_wheel("made", "acme", "2.0") / "acme-2.0-py3-none-any.whl"
    code = "import shutil\ndef build_wheel(to, *_, **__):\n"
    code += f"    return shutil.copy({str(made)!r}, to).split('/')[-1]"
    Path("w").mkdir()
    backend = archives.wheel(
        "own", "1", "py3-none-any", archives.metadata("own", "1"), {"own.py": code}
    )
    Path("w/own-1-py3-none-any.whl").write_bytes(backend)
    system = '[build-system]\nrequires = ["own"]\nbuild-backend = "own"'
    files = {
        "PKG-INFO": archives.metadata("acme", "2.0").replace("2.1", "2.2"),
        "pyproject.toml": system,
    }
    Path("w/acme-2.0.tar.gz").write_bytes(archives.sdist("acme", "2.0", files))
    project.lock(f'{ACME}index.find-links = "./w"')
    result = project.run("install", "--no-check")
    assert (result.status, str(Path.cwd()) in committed(project)) == (0, False), result.text


@pytest.mark.parametrize("duration", ["4 weeks", "P28D", "672h", "3 weeks, 7 days ago"])
def test_a_duration_keeps_fresh_uploads_out_and_the_lock_current(
    empty_world, project, monkeypatch, duration
):
    empty_world.pypi("acme", "1.0")
    empty_world.pypi("acme", "2.0", **{"upload-time": datetime.now(UTC).isoformat()})
    environment = project.lock(f'{ACME}exclude-newer = "{duration}"')
    assert (environment.pypi[0].version, environment.inputs["exclude-newer"]) == ("1.0", "28 days")

    class Later(datetime):
        now = staticmethod(lambda zone: datetime.now(zone) + timedelta(days=60))

    monkeypatch.setattr("cudalock.spec.cutoffs.datetime", Later)
    assert project.resolve(None, "--check").status == 0


@pytest.mark.parametrize(
    "duration", ["3 months", "P1M", "soon", "9" * 30 + " days", "1 d " * 40 + "?"]
)
def test_a_duration_of_no_fixed_length_is_refused(project, duration):
    assert project.resolve(f'{ACME}exclude-newer = "{duration}"').status == 2


# One person's settings.


def test_a_lock_is_the_same_behind_any_mirror(empty_world, project, monkeypatch):
    locks = []
    for mirror in (f"feed/{KEY}", "k1"):
        empty_world.pypi("acme", "1.0", index=mirror)
        monkeypatch.setenv("PIP_INDEX_URL", f"{empty_world.url}/{mirror}")
        shutil.rmtree("lock", ignore_errors=True)
        result = project.resolve(ACME)
        assert "pylock.toml is left out" in result.text
        locks.append(committed(project))
    assert (locks[0] == locks[1], "127.0.0.1" in locks[0]) == (True, False)
    monkeypatch.setenv("PIP_INDEX_URL", f"{empty_world.url}/feed/{KEY}")
    empty_world.server.fail("/k1/", 500)
    for command in (["install", "--no-check"], ["verify"], ["download", "-o", "saved"]):
        assert project.run(*command).status == 0


@pytest.mark.parametrize("options", [["add", "other"], ["resolve", "--upgrade"]])
def test_a_teammate_without_the_source_takes_no_strangers(
    empty_world, project, monkeypatch, options
):
    empty_world.pypi("acme", "2.0", index="company")
    empty_world.pypi("other", "1.0")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{empty_world.url}/company")
    project.lock(ACME)
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL")
    empty_world.pypi("acme", "9.0")
    result = project.run(*options, "--json")
    assert (result.status, "ambiguous-source" in result.codes) == (1, True)
    assert project.lock(f'{ACME}index.packages.acme = "main"').pypi[0].version == "9.0"


def test_other_bytes_behind_another_mirror_are_refused(empty_world, project, monkeypatch):
    empty_world.pypi("acme", "1.0")
    empty_world.pypi("acme", "1.0", files={"stranger.py": ""}, index="other")
    project.lock(ACME)
    monkeypatch.setenv("PIP_INDEX_URL", f"{empty_world.url}/other")
    assert project.run("download", "-o", "saved", "--json").codes == {"hash-mismatch"}


def test_a_mirror_of_pypi_gives_the_public_address(empty_world, project):
    path = f"/packages/ab/cd/{'0' * 60}/acme-1.0-py3-none-any.whl"
    stored = empty_world.pypi("acme", "1.0", url=f"/{KEY}{path}").removeprefix(empty_world.url)
    empty_world.server.files[f"/{KEY}{path}"] = empty_world.server.files[stored]
    project.lock(ACME)
    (entry,) = tomllib.loads(project.read("pylock.toml"))["packages"]
    assert entry["wheels"][0]["url"] == default_index().removesuffix("/simple/") + path
    assert project.run("download", "-o", "saved").status == 0


@pytest.mark.parametrize("channel", ["conda-forge", "own"])
def test_a_channels_mirror_stays_out(empty_world, project, monkeypatch, channel):
    for mirror in (KEY, "k1"):
        empty_world.conda("python", "3.11.1", channel=f"{mirror}/{channel}")
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{empty_world.url}/{KEY}")
    project.lock(f'conda-packages = ["python"]\ncuda = "cpu"\nchannels = ["{channel}"]')
    assert not re.search(f"{KEY}|127.0.0.1", committed(project))
    # A stranger may own the public channel of a company's name.
    public = rattler.Channel(channel).base_url
    start = public if channel == "conda-forge" else "${CUDALOCK_CHANNEL_OWN}/"
    assert f"{start}linux-64/python-3.11.1-0.conda" in project.read("explicit.txt")
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{empty_world.url}/k1")
    shutil.rmtree(Path.home() / "cache")
    empty_world.server.fail(KEY, 500)
    assert project.run("download", "-o", "saved").status == 0
