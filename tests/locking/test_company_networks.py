"""The user's own settings are honoured, and their credentials go nowhere else."""

import base64
import ssl
from pathlib import Path

import pytest
import trustme

from tests.support.project import versions
from tests.support.secrets import leaks
from tests.support.server import Server
from tests.support.world import World

SECRET = "s3cr3t"
BASIC = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
SPEC = 'packages = ["tqdm"]'
CONDA_SPEC = 'conda-packages = ["ffmpeg", "numpy"]'


def with_login(url):
    return url.replace("://", f"://me:{SECRET}@")


def assert_no_secret(project, result):
    assert leaks(SECRET, result.text) == []


def write_at_home(name, text):
    path = Path.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o600)


@pytest.fixture
def other():
    with Server() as server:
        yield server


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".config/pip/pip.conf", "[global]\nindex-url = {}"),
        (".config/uv/uv.toml", '[[index]]\nurl = "{}"\ndefault = true'),
    ],
)
def test_index_from_a_settings_file(world, project, monkeypatch, file, text):
    world.pypi("tqdm", "7.0", index="mirror")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.delenv("PIP_CONFIG_FILE")
    write_at_home(file, text.format(f"{world.url}/mirror"))
    assert versions(project.lock(SPEC).pypi) == {"tqdm": "7.0"}


@pytest.mark.parametrize(
    "text",
    [
        "channel_alias: {url}/mirror",
        "mirrored_channels:\n  conda-forge: ['{url}/mirror/conda-forge']",
        "custom_channels:\n  conda-forge: {url}/mirror",
    ],
)
def test_channel_from_condarc(empty_world, project, monkeypatch, text):
    empty_world.conda("python", "3.11.1", channel="mirror/conda-forge")
    monkeypatch.delenv("CONDA_CHANNEL_ALIAS")
    write_at_home(".condarc", text.format(url=empty_world.url))
    project.lock('conda-packages = ["python"]')
    assert "conda-forge::python==3.11.1=0" in project.read("environment.yml")


@pytest.mark.parametrize("way", ["variable", "spec", "spec-variable", "netrc"])
def test_index_credentials_stay_out_of_everything(world, project, monkeypatch, way):
    world.server.authorization, index, spec = BASIC, f"{world.url}/simple", SPEC
    if way == "variable":
        monkeypatch.setenv("PIP_INDEX_URL", with_login(index))
    elif way == "netrc":
        write_at_home(".netrc", f"machine 127.0.0.1 login me password {SECRET}")
    else:
        monkeypatch.setenv("TOKEN", SECRET)
        typed = with_login(index).replace(SECRET, SECRET if way == "spec" else "${TOKEN}")
        spec += f'\nindex.url = "{typed}"'
    result = project.resolve(spec)
    assert result.status == 0, result.text
    assert_no_secret(project, result)


@pytest.mark.parametrize("way", ["url", "netrc", "token"])
def test_channel_credentials_stay_out_of_everything(empty_world, project, way):
    channel = f"t/{SECRET}/private" if way == "token" else "private"
    empty_world.conda("python", "3.11.1", channel=channel)
    empty_world.conda("numpy", "2.1.3", provides="numpy", channel=channel)
    empty_world.server.authorization = None if way == "token" else BASIC
    url = f"{empty_world.url}/{channel}"
    if way == "netrc":
        write_at_home(".netrc", f"machine 127.0.0.1 login me password {SECRET}")
    url = with_login(url) if way == "url" else url
    result = project.resolve(f'conda-packages = ["numpy"]\ncuda = "cpu"\nchannels = ["{url}"]')
    assert result.status == 0, result.text
    assert "numpy==2.1.3" in project.read("constraints.txt")
    assert_no_secret(project, result)


@pytest.mark.parametrize("spec", [SPEC, CONDA_SPEC])
def test_errors_hold_no_credentials(world, project, monkeypatch, spec):
    world.server.authorization = "something else"
    monkeypatch.setenv("PIP_INDEX_URL", with_login(f"{world.url}/simple"))
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", with_login(world.url))
    result = project.resolve(f'{spec}\ncuda = "cpu"')
    assert result.status == 3
    assert_no_secret(project, result)


def test_a_redirect_does_not_carry_credentials(world, project, other, monkeypatch):
    World(other).pypi("tqdm", "7.0")
    monkeypatch.setenv("PIP_INDEX_URL", with_login(f"{world.url}/simple"))
    world.server.fail("/tqdm/", 302, headers={"Location": f"{other.url}/simple/tqdm/"})
    assert versions(project.lock(SPEC).pypi) == {"tqdm": "7.0"}
    assert all("Authorization" not in headers for _, headers in other.requests)


def test_a_proxy_is_used(server, other, project, monkeypatch):
    World(other).load_base()
    monkeypatch.setenv("http_proxy", other.url)
    environment = project.lock(f"{SPEC}\n{CONDA_SPEC}")
    assert ("tqdm" in versions(environment.pypi), server.requests) == (True, [])


@pytest.mark.parametrize("way", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", ".condarc"])
def test_a_private_certificate_authority(project, monkeypatch, way):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("ca.pem")
    for name in ("REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("urllib3.util.Retry.sleep", lambda *_: None)
    with Server(tls) as server:
        World(server).load_base()
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", server.url)
        assert project.resolve(SPEC).status == 3
        if way == ".condarc":
            write_at_home(way, f"ssl_verify: {Path('ca.pem').absolute()}")
        else:
            monkeypatch.setenv(way, str(Path("ca.pem").absolute()))
        spec = SPEC if way == "PIP_CERT" else f"{SPEC}\n{CONDA_SPEC}"
        assert "tqdm" in versions(project.lock(spec).pypi)
        monkeypatch.setenv("PIP_INDEX_URL", f"https://localhost:{server.server_port}/simple")
        assert project.resolve(SPEC, "-U").status == 3, "the certificate is for another name"
