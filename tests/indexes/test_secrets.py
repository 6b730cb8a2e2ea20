"""A secret, wherever it is put, is in no output, message, log or cache."""

import json
import os
import re
import shutil
import string
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from cudalock.indexes.redaction import without_credentials
from cudalock.spec import parse_spec
from tests.support.secrets import leaks
from tests.support.world import CATALOG

CORE = "hunter2x"
RANDOM = "Zx81Kq0PbT4mWc7e"
APP, TOOL = 'packages = ["app"]\n', 'cuda = "cpu"\nconda-packages = ["numpy"]\n'
WHEEL = "app-1.0-py3-none-any.whl"
# A position gives the spec and the user's variables. HOST is the server, and SECRET the value of
# the variable V, whose name does not mark it as a secret.
POSITIONS = {
    "path": (APP + 'index.url = "http://HOST/${V}/simple"', {}),
    "bare variable": (APP + 'index.packages.app = "http://HOST/$V/simple"', {}),
    "query": (APP + 'index.url = "http://HOST/simple?x=${V}"', {}),
    "login": (APP + 'index.url = "http://me:${V}@HOST/simple"', {}),
    "whole": (APP + 'index.url = "${W}"', {"W": "http://me:SECRET@HOST/SECRET/simple"}),
    "direct": (f'packages = ["app @ http://HOST/files/${{V}}/simple/{WHEEL}?x=${{V}}"]', {}),
    "setting's query": (APP, {"PIP_INDEX_URL": "http://HOST/simple?token=SECRET"}),
    "setting's path": (APP, {"PIP_INDEX_URL": "http://HOST/SECRET/simple", "MY_TOKEN": "SECRET"}),
    "channel": (TOOL + 'channels = ["http://HOST/api/t/${V}/own"]', {}),
    "literal channel": (TOOL + 'channels = ["http://me:SECRET@HOST/api/t/SECRET/own"]', {}),
    "alias": (TOOL + 'channels = ["own"]', {"CONDA_CHANNEL_ALIAS": "http://HOST/api/t/SECRET"}),
    "match spec": (
        'cuda = "cpu"\nchannels = ["http://HOST/api/t/${V}/own"]\n'
        'conda-packages = ["http://HOST/api/t/${V}/own::numpy"]',
        {},
    ),
}
seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def publish(world, secret):
    for index in ("simple", f"{secret}/simple"):
        # The older releases are cached in a compressed part of their own.
        for version in ("0.1", "0.2", "0.3", "0.4", "1.0"):
            world.pypi("app", version, index=index)
    world.conda("python", "3.11.1", channel=f"api/t/{secret}/own")
    world.conda("numpy", "2.1.3", provides="numpy", channel=f"api/t/{secret}/own")


def plant(world, project, monkeypatch, position, secret):
    def fill(text):
        return text.replace("HOST", world.url.removeprefix("http://")).replace("SECRET", secret)

    spec, variables = POSITIONS[position]
    publish(world, secret)
    for name, value in (variables | {"V": secret}).items():
        monkeypatch.setenv(name, fill(value))
    project.write_spec(fill(spec))


@pytest.mark.parametrize("position", POSITIONS)
@settings(seeded, max_examples=2, phases=[Phase.generate])
@given(tail=st.text(string.ascii_letters + string.digits + "-_.~+", min_size=1, max_size=20))
def test_a_planted_secret_is_in_no_output(empty_world, project, monkeypatch, position, tail):
    for folder in (os.environ["CUDALOCK_CACHE_DIR"], "lock"):
        shutil.rmtree(folder, ignore_errors=True)
    empty_world.server.faults.clear()
    monkeypatch.delenv("INDEX_TOKEN", raising=False)
    plant(empty_world, project, monkeypatch, position, CORE + tail)
    runs = [project.resolve(None, "-v"), project.resolve(None, "--check"), project.run("sbom")]
    runs.append(project.resolve(None, "--offline", "--upgrade", "--json"))
    if position == "whole":
        # The links repeat a part of the variable, which has no name of the user's.
        monkeypatch.setenv("INDEX_TOKEN", CORE + tail)
    runs.append(project.run("verify", "-v"))
    assert [run.status for run in runs] == [0] * 5, [run.text for run in runs]
    assert leaks(CORE, *(run.text for run in runs)) == []
    shutil.rmtree(os.environ["CUDALOCK_CACHE_DIR"])
    empty_world.server.fail("", 401)
    refused = project.resolve(None, "-v", "--upgrade")
    assert (refused.status, leaks(CORE, refused.text)) == (3, [])


@settings(seeded, max_examples=300)
@given(
    scheme=st.sampled_from(["http", "https", "git+https", "git+ssh", "ftp", "socks5h", "HTTPS"]),
    around=st.lists(st.text(string.punctuation + "a1", max_size=3), min_size=2, max_size=2),
    host=st.sampled_from(["git.example/a@v1", "127.0.0.1:80/a", "[::1]/a", "a.example"]),
)
@example("https", ["a b", ""], "git.example/a")
def test_free_text_loses_any_password(scheme, around, host):
    text = without_credentials(f"bad '{scheme}://me:{CORE.join(around)}@{host}' in line 3")
    assert (CORE in text, text.endswith(" in line 3")) == (False, True)


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("at https://me:hunt", "at https://***"),
        ("git+ssh://git:pw@git.example/a@v1", "git+ssh://git@git.example/a@v1"),
        ("https://c.example/api/t/ab-123456/own::x", "https://c.example/api/own::x"),
        ("https://a.example/x?a=1&token=b#c", "https://a.example/x?a=1&token=${INDEX_TOKEN}#c"),
        (f"'https://a.example/{RANDOM}/simple',", "'https://a.example/${INDEX_TOKEN}/simple',"),
    ],
)
def test_what_free_text_loses(text, public):
    assert without_credentials(text) == public


@pytest.mark.parametrize(
    "text",
    [
        "git+https://git.example/team/app@release/1.2#subdirectory=a",
        "git+https://git:8443/app@v1.2",
        "https://a.example/packages/source/t/tensorflow/tensorflow-2.0.tar.gz",
        f"https://a.example/packages/ab/cd/{'3f9a' * 15}/a-1-py3-none-any.whl?raw=true",
        f"https://a.example/{'3f9a' * 10}/cu12torch26cxx11abiFALSE",
        "https://a.example/3f9a1c2e-3f9a-1c2e-3f9a-1c2e3f9a1c2e/simple",
        "https://a.example:${PORT}/t/${TOKEN}/own?token=${TOKEN}",
        "http://[::1]:80/simple: ask me@a.example",
        "file:///srv/me@work/simple",
    ],
)
def test_what_is_no_secret_stays(text):
    assert without_credentials(text) == text


@pytest.mark.parametrize(
    "line",
    [
        f'packages = ["app @ https://a.example/{WHEEL}?private_token={RANDOM}"]',
        f'{APP}index.url = "https://a.example/{RANDOM}/simple"',
        f'{TOOL}channels = ["https://a.example/{RANDOM}/own"]',
    ],
)
def test_a_literal_secret_is_refused_with_the_variable_form(project, line):
    result = project.resolve(line)
    assert (result.status, "${INDEX_" in result.err, RANDOM in result.text) == (2, True, False)


@pytest.mark.parametrize(
    ("link", "sent"),
    [
        (f"https://me:{CORE}@files.example/{WHEEL}", "Basic "),
        (f"https://files.example/{WHEEL}?Expires=1&Signature={CORE}", f"Signature={CORE}"),
    ],
)
def test_a_links_own_secret_is_used_and_not_kept(web, project, link, sent):
    entry = {"filename": WHEEL, "url": link, "hashes": {"sha256": "0" * 64}, "core-metadata": True}
    lasting = {"Cache-Control": "max-age=600"}
    web.get("https://index.example/app/", json={"files": [entry]}, headers=lasting)
    web.get(f"https://files.example/{WHEEL}.metadata", body="Name: app\nVersion: 1.0\n")
    web.get(re.compile(r"https://index.example/(?!app/)"), status=404)
    for _ in range(2):
        shutil.rmtree("lock", ignore_errors=True)
        environment = project.lock(f'{APP}index.url = "https://index.example"')
        assert environment.pypi[0].url == f"https://files.example/{WHEEL}"
        request = web.calls[-1].request
        assert sent in request.url + request.headers.get("Authorization", "")
        assert leaks(CORE) == []
        shutil.rmtree(Path(os.environ["CUDALOCK_CACHE_DIR"], "metadata-3"))


def test_a_link_above_a_variables_folder(web, repository, monkeypatch):
    monkeypatch.setenv("INDEX", f"https://index.example/{CORE}/simple")
    files = [{"filename": WHEEL, "url": f"../../files/{WHEEL}"}]
    web.get(f"https://index.example/{CORE}/simple/app/", json={"files": files})
    web.get(f"https://index.example/{CORE}/files/{WHEEL}", body="found")
    (file,) = repository.files(repository.http.register("${INDEX}"), "app")
    assert file.url == f"${{INDEX}}/../files/{WHEEL}"
    assert repository.http.get(file.url).body == b"found"


def test_a_package_cannot_ask_for_a_variable(world, project, monkeypatch):
    monkeypatch.setenv("V", CORE)
    world.pypi("app", "1.0", [f"dep @ {world.url}/${{V}}/dep-1-py3-none-any.whl"])
    assert (project.resolve(APP).status, world.server.asked_for(CORE)) == (1, [])


@pytest.mark.parametrize(
    ("typed", "recorded"),
    [
        ("https://me:${V}@c.example/own", "https://c.example/own"),
        ("https://c.example/t/${V}/own", "https://c.example/own"),
        ("https://c.example/${V}/own", "https://c.example/${V}/own"),
    ],
)
def test_inputs_are_recorded_as_in_earlier_locks(typed, recorded):
    (spec,) = parse_spec(f'python = "3.11"\n{TOOL}channels = ["{typed}"]', CATALOG)
    assert spec.inputs()["channels"] == [recorded]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("position", ["path", "whole", "direct"])
@pytest.mark.parametrize("installer", [["pip"], ["uv", "pip"]])
def test_the_requirements_install(empty_world, project, monkeypatch, position, installer):
    plant(empty_world, project, monkeypatch, position, CORE)
    project.lock()
    options = ("--target=site", "--require-hashes", "-r", "lock/requirements.txt")
    run(sys.executable, "-m", *installer, "install", *options)
    assert Path("site/app-1.0.dist-info").is_dir()
    assert not Path("lock/pylock.toml").exists(), "no installer expands a variable there"


needs_micromamba = pytest.mark.skipif(not shutil.which("micromamba"), reason="no micromamba")


@needs_micromamba
def test_environment_yml_installs(empty_world, project, monkeypatch):
    plant(empty_world, project, monkeypatch, "channel", CORE)
    empty_world.conda("pip", "25.0", channel=f"api/t/{CORE}/own")
    project.lock()
    options = ("--no-rc", "--override-channels", "-r", "./root", "-p", "./env")
    run("micromamba", "create", "-y", *options, "-f", "lock/environment.yml")
    assert len(list(Path("env/conda-meta").glob("*.json"))) == 3


@pytest.mark.parametrize("position", ["direct", pytest.param("channel", marks=needs_micromamba)])
def test_the_dockerfiles_steps_leave_no_secret(empty_world, project, monkeypatch, position):
    plant(empty_world, project, monkeypatch, position, CORE)
    project.lock()
    monkeypatch.delenv("V")
    Path("V").write_text(CORE)
    here, text = Path.cwd(), project.read("Dockerfile")
    places = {
        "/run/secrets": here,
        " /lock/": f" {here}/lock/",
        "/tmp/mamba": here / "mamba",
        "/opt/env": here / "env",
        "python -m pip install": f"{sys.executable} -m pip install --target=env",
    }
    for step in re.findall(r"(?m)^RUN .*id=V,required=true(.*)", text.replace("\\\n", "")):
        run("sh", "-c", re.sub("|".join(places), lambda match: str(places[match[0]]), step))
    installed = [path for path in Path("env").rglob("*") if path.is_file()]
    assert any(path.name == "METADATA" for path in installed)
    assert [path for path in installed if CORE.encode() in path.read_bytes()] == []
    assert all(json.loads(path.read_text()) for path in installed if path.suffix == ".json")
    if hadolint := shutil.which("hadolint", path=Path(sys.executable).parent):
        run(hadolint, "lock/Dockerfile")
