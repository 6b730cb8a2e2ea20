"""Settings are read where the tools keep them, and a mistake is a plain error."""

import io
import json
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from cudalock.cli import main
from cudalock.indexes import settings
from tests.support.project import versions
from tests.support.server import Server
from tests.support.world import World

PIP, CONDA = 'packages = ["tqdm"]', 'cuda = "cpu"\nconda-packages = ["ffmpeg"]'
BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)
)


@pytest.fixture
def put(monkeypatch, project):
    """Write a file under the home folder, with no variable to outrank it."""
    for name in ("PIP_INDEX_URL", "PIP_CONFIG_FILE", "CONDA_CHANNEL_ALIAS"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("VIRTUAL_ENV", str(Path.home() / "venv"))

    def write(name, text):
        path = Path.home() / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return str(path)

    return write


@pytest.mark.parametrize(
    ("variable", "file"),
    [
        ("CONDA_ROOT", "x/.condarc"),
        ("CONDA_PREFIX", "x/condarc.d/mirror.yml"),
        ("MAMBA_ROOT_PREFIX", "x/.mambarc"),
        ("XDG_CONFIG_HOME", "x/conda/condarc"),
        ("NONE", ".conda/condarc.d/mirror.yaml"),
        ("NONE", "var/lib/conda/.condarc"),
    ],
)
def test_where_conda_keeps_settings(put, monkeypatch, variable, file):
    monkeypatch.setenv(variable, str(Path.home() / "x"))
    put(file, "custom_channels: {a: 'https://a.example'}")
    put(".condarc", "custom_channels: {b: 'https://b.example'}\nchannel_alias:")
    assert sorted(settings.conda_settings()["custom_channels"]) == ["a", "b"]


def test_pips_chosen_file_hides_the_users_and_not_the_sites(put, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_DIRS", f"{Path.home()}/one:{Path.home()}/two")
    put("two/pip/pip.conf", "[global]\nindex_url = https://site.example")
    put(".config/pip/pip.conf", "[global]\nindex-url = https://user.example")
    assert settings.index_url(Path.cwd()) == "https://user.example"
    monkeypatch.setenv("PIP_CONFIG_FILE", put("chosen", ""))
    assert settings.index_url(Path.cwd()) == "https://site.example"


def test_uvs_login_for_a_named_index(put, monkeypatch):
    put("etc/uv/uv.toml", '[[index]]\nname = "my-own"\nurl = "https://a.example"\ndefault = true')
    monkeypatch.setenv("UV_INDEX_MY_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MY_OWN_PASSWORD", "a/b")
    assert settings.index_url(Path.cwd()) == "https://me:a%2Fb@a.example"


def test_no_index_forbids_the_default_and_not_the_specs(world, project, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    result = project.resolve(PIP)
    assert (result.status, "PIP_NO_INDEX" in result.err, world.server.requests) == (2, True, [])
    assert project.lock(f'{PIP}\nindex.url = "{world.url}/simple"').pypi


@pytest.mark.parametrize("as_url", [True, False])
def test_an_index_in_a_folder(world, project, monkeypatch, as_url):
    body, _ = world.server.files[world.pypi("app", "1.0").removeprefix(world.url)]
    folder, name = Path("my index/app").absolute(), "app-1.0-py3-none-any.whl"
    folder.mkdir(parents=True)
    (folder / name).write_bytes(body)
    (folder / "index.html").write_text(f'<a href="{name}">{name}</a>')
    monkeypatch.setenv("PIP_INDEX_URL", folder.parent.as_uri() if as_url else "my index")
    assert versions(project.lock('packages = ["app"]', "--offline").pypi) == {"app": "1.0"}
    assert project.resolve(PIP).status == 1
    monkeypatch.setenv("PIP_INDEX_URL", f"{folder.as_uri()}/unmounted")
    assert project.resolve(PIP).status == 3


@pytest.mark.parametrize("way", ["PIP_CLIENT_CERT", "SSL_CLIENT_CERT", "CONDA_CLIENT_SSL_CERT"])
def test_a_client_certificate(project, monkeypatch, way):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("me.example").private_key_and_cert_chain_pem.write_to_path("me.pem")
    monkeypatch.setenv("PIP_CERT", "ca.pem")
    monkeypatch.setattr("urllib3.util.Retry.sleep", lambda *_: None)
    with Server(tls) as server:
        World(server).load_base()
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        assert project.resolve(PIP).status == 3
        monkeypatch.setenv(way, "absent.pem")
        assert project.resolve(PIP).status == 2
        monkeypatch.setenv(way, "me.pem")
        assert project.resolve(PIP).status == 0


@pytest.mark.parametrize(
    ("name", "value", "spec"),
    [
        *(("CUDALOCK_HTTP_TIMEOUT", value, PIP) for value in ("60s", "0", "nan", "inf")),
        ("PIP_INDEX_URL", "mirror.example/simple", PIP),
        ("PIP_INDEX_URL", "http://[bad/simple", PIP),
        ("PIP_INDEX_URL", "http://127.0.0.1:port/simple", PIP),
        ("PIP_INDEX_URL", "${UNSET}/simple", PIP),
        ("http_proxy", "http://[bad", PIP),
        ("CONDA_CHANNEL_ALIAS", "http://[bad", CONDA),
        ("CONDA_CHANNEL_ALIAS", "mirror", CONDA),
    ],
)
def test_a_mistyped_variable(project, monkeypatch, name, value, spec):
    monkeypatch.setenv(name, value)
    assert project.resolve(spec, "--json").codes in ({"bad-input"}, {"network"})


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".config/uv/uv.toml", 'index = "https://a.example"'),
        (".config/uv/uv.toml", "[[index]]\ndefault = true"),
        (".config/uv/uv.toml", "pip = 3"),
        (".condarc", "- a"),
        (".condarc", "channel_alias: [a]"),
        (".condarc", "custom_channels: a"),
        (".condarc", "mirrored_channels: {conda-forge: a}"),
        (".condarc", "a: &a [*a]"),
        pytest.param(".condarc", BOMB, id="aliases"),
    ],
)
def test_a_mistyped_file(server, project, put, monkeypatch, file, text):
    path = put(file, text)
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", server.url)
    result = project.resolve(CONDA, "--offline")
    assert (result.status, path in result.err) == (2, True)


@pytest.mark.parametrize("stream", ["stdin", "stdout", "stderr"])
def test_a_closed_stream(world, project, monkeypatch, stream):
    project.write_spec(PIP)
    with monkeypatch.context() as patch:
        patch.setattr(sys, stream, None)
        status = main(["resolve"])
        getattr(sys, stream).close()
    assert status == 0


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_a_path_that_the_terminal_cannot_encode(world, project, monkeypatch, encoding):
    def printed(*options):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
            assert main(["resolve", "-o", folder, *options]) == 0
            return sys.stdout.buffer.getvalue()

    folder = "锁\udcff"
    project.write_spec(PIP)
    assert b"\\udcff" in printed()
    assert json.loads(printed("--json"))["folder"] == folder


def test_a_warm_offline_run_imports_no_network_library(world, project):
    project.lock(PIP)
    (Path.home() / ".condarc").write_text("ssl_verify: true")
    script = (
        "import sys; from cudalock.cli import main; status = main(['resolve', '--offline'])\n"
        "print(status, {'requests', 'urllib3', 'rattler', 'keyring'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("0 set()\n")
