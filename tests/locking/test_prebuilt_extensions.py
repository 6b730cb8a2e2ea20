"""Wheels that say in their version or folder which torch and CUDA they were built for."""

from urllib.parse import quote

import pytest

from cudalock.classify.tags import BuildTag, build_tag
from tests.support import archives
from tests.support.project import versions
from tests.support.world import LINUX


@pytest.fixture
def find_links(world):
    def publish(*paths):
        links = []
        for folder, _, version in (path.rpartition("/") for path in paths):
            path = f"/wheels/{folder}/scatter-{version}-{LINUX}.whl".replace("//", "/")
            metadata = archives.metadata("scatter", version)
            world.server.put(path, archives.wheel("scatter", version, LINUX, metadata, {}))
            links.append(f'<a href="{quote(path)}">{path.rpartition("/")[2]}</a>')
        world.server.put("/wheels/index.html", "\n".join(links).encode(), "text/html")
        return f'packages = ["scatter"]\nindex.find-links = ["{world.url}/wheels/index.html"]\n'

    return publish


@pytest.mark.parametrize(
    ("version", "url", "tag"),
    [
        ("2.1.2+pt25cu124", "", BuildTag("12.4", "2.5")),
        ("2.1.2+pt210cpu", "", BuildTag("cpu", "2.10")),
        ("2.7.4+cu12torch2.5cxx11abiFALSE", "", BuildTag("12", "2.5", False)),
        ("1.0+cu.12.8.torch.2.11", "", BuildTag("12.8", "2.11")),
        ("2.2.0", "https://wheels.example/dist/cu121/torch2.1/a.whl", BuildTag("12.1", "2.1")),
        ("1.0+g1234abc", "", BuildTag()),
    ],
)
def test_build_tags(version, url, tag):
    assert build_tag(version, url) == tag


@pytest.mark.parametrize(
    ("torch", "chosen"), [("2.6.0", "1.0+pt26cu124"), ("2.8.0", "1.0+pt28cu128")]
)
def test_the_wheel_is_for_the_locks_torch_and_cuda(project, find_links, torch, chosen):
    spec = find_links("1.0+pt26cu118", "1.0+pt26cu124", "1.0+pt28cpu", "1.0+pt28cu128")
    environment = project.lock(f'{spec}framework = "torch=={torch}"')
    (package,) = (each for each in environment.pypi if each.name == "scatter")
    assert (package.version, len(package.sha256)) == (chosen, 64)
    assert "scatter @ http" in project.read("requirements.txt")


def test_the_framework_waits_for_the_wheel(project, find_links):
    environment = project.lock(find_links("1.0+pt26cu124") + 'framework = "torch"')
    assert versions(environment.pypi)["torch"] == "2.6.0"


def test_the_cxx_abi_is_torchs(project, find_links):
    spec = find_links(*(f"1.0+cu12torch2.6cxx11abi{abi}" for abi in ("true", "false")))
    assert versions(project.lock(spec + 'framework = "torch"').pypi)["scatter"].endswith("false")


def test_a_folder_can_be_the_tag(project, find_links):
    spec = find_links("cu124/torch2.6/1.0", "cu128/torch2.8/1.0")
    project.lock(spec + 'framework = "torch==2.6.0"')
    assert "/cu124/torch2.6/" in project.read("requirements.txt")


def test_no_wheel_for_the_pinned_framework_is_a_refusal(project, find_links):
    result = project.resolve(find_links("1.0+pt26cu124") + 'framework = "torch==2.8.0"')
    assert (result.status, "scatter" in result.err) == (1, True)


@pytest.mark.parametrize(
    ("local", "torch"),
    [
        ("torch220cu121", "2.2"),
        ("torch210cu121", "2.1"),
        ("torch200cu118", "2.0"),
        ("torch271cu128", "2.7"),
        ("torch210cu128", "2.10"),
        ("torch2100cu128", "2.10"),
        ("torch220cu132", "2.20"),
        ("torch113cu117", "1.13"),
    ],
)
def test_a_tag_without_dots(local, torch):
    assert build_tag(f"1.0+{local}").torch == torch
