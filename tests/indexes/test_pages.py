"""What is believed of a Python index, and when it is asked again."""

import hashlib
import re

import pytest
from packaging.specifiers import SpecifierSet

from cudalock.errors import NetworkError
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.repository import open_repository
from cudalock.indexes.pypi.versions import releases_on, select
from cudalock.model import Target
from tests.support import archives
from tests.support.project import versions

INDEX = "https://index.example/simple"
VARIANT_INDEX = {"is_marked": True, "witness": "torch", "others": ["cpu", "cu118"]}
PAGE, NAME = f"{INDEX}/app/", "app-1.0-py3-none-any.whl"
METADATA = archives.metadata("app", "1.0", ["dep"])
WHEEL = archives.wheel("app", "1.0", "py3-none-any", METADATA, {})
LINUX = Interpreter(Target("3.11", "linux-64", "2.28"))


def listing(*names):
    return "".join(f'<a href="{name}">{name.rpartition("/")[2]}</a>' for name in names)


def names(project="app", **options):
    with open_repository(**options) as repository:
        return [file.name for file in repository.files(INDEX, project)]


@pytest.mark.parametrize(
    "reply",
    [
        {"body": '<h1>Back soon</h1><a href="/status.zip">status</a>'},
        {"body": ""},
        {"body": "<![bogus]>"},
        {"json": {"error": "down"}},
        {"status": 202},
        {"status": 304},
        {"status": 302, "headers": {"Location": "/login"}},
        {"status": 302, "headers": {"Location": "/gone"}},
    ],
)
def test_a_sick_page_is_an_error_and_is_not_cached(web, reply):
    web.get(PAGE, body=listing(NAME))
    web.get(PAGE, **reply)
    web.get("https://index.example/login", body="<form>Sign in</form>")
    web.get("https://index.example/gone", status=404)
    assert names() == [NAME]
    with pytest.raises(NetworkError):
        names()
    assert names(offline=True) == [NAME]


@pytest.mark.parametrize(
    "reply", [{"body": "<h1>Links for app</h1>"}, {"json": {"files": []}}, {"status": 404}]
)
def test_a_project_may_have_no_files(web, reply):
    web.get(PAGE, **reply)
    assert names() == []


@pytest.mark.parametrize(
    ("link", "url"),
    [
        (f"/my files/{NAME}", f"https://index.example/my%20files/{NAME}"),
        (f"/é'`/{NAME}", f"https://index.example/%C3%A9%27%60/{NAME}"),
        (f"//cdn.example/a%20b/{NAME}", f"https://cdn.example/a%20b/{NAME}"),
        (f"http://[bad/{NAME}", None),
        (f"file:///srv/{NAME}", None),
        (f"/${{HOME}}/{NAME}", None),
        (f"javascript:/{NAME}", None),
    ],
)
def test_an_odd_link_is_quoted_or_named(web, repository, link, url):
    web.get(PAGE, body=listing(link))
    (release,) = releases_on(repository.page(INDEX, "app"), LINUX, None)
    found = [file.url for file in release.files], [file.name for file in release.left_out]
    assert found == (([url], []) if url else ([], [NAME]))


def test_a_name_that_the_listing_shortens(web):
    web.get(PAGE, body=f'<a href="../">up</a><a href="{NAME}">app-1.0-py3..&gt;</a>')
    assert names() == [NAME]


@pytest.mark.parametrize(
    ("sidecar", "stated"),
    [
        (archives.metadata("app", "1.0"), hashlib.sha256(METADATA.encode()).hexdigest()),
        (archives.metadata("other", "1.0"), ""),
        (archives.metadata("app", "2.0"), ""),
        ("<h1>Back soon</h1>", ""),
    ],
)
def test_a_wrong_sidecar_gives_way_to_the_wheel(web, repository, sidecar, stated):
    attribute = f"sha256={stated}" if stated else "true"
    web.get(PAGE, body=f'<a href="{NAME}" data-core-metadata="{attribute}">{NAME}</a>')
    web.get(f"{PAGE}{NAME}.metadata", body=sidecar)
    web.get(PAGE + NAME, body=WHEEL)
    assert repository.metadata("app", *repository.files(INDEX, "app")).requires == ("dep",)


def test_a_maintenance_page_is_not_hashed_as_a_wheel(web, repository):
    web.get(PAGE + NAME, body="<h1>Back soon</h1>")
    with pytest.raises(NetworkError, match="not an archive"):
        repository.with_hash(File(NAME, PAGE + NAME))


def test_a_locked_hash_spares_the_download(web, repository):
    repository.trust_hashes({PAGE + NAME: "a" * 64})
    assert (repository.with_hash(File(NAME, PAGE + NAME)).sha256, len(web.calls)) == ("a" * 64, 0)


@pytest.fixture
def stale(web):
    """The cache holds a fresh page, and the index has since gained a release."""
    web.get(PAGE, body=listing(NAME), headers={"Cache-Control": "max-age=600"})
    web.get(PAGE, body=listing(NAME, "app-2.0.tar.gz"))
    names()


@pytest.mark.parametrize(("refresh", "count"), [(False, 1), (["x"], 1), (["app"], 2), (True, 2)])
def test_refresh(stale, refresh, count):
    assert len(names(refresh=refresh)) == count


def test_a_cached_page_is_asked_for_again_once(stale, repository):
    assert len(repository.files(INDEX, "app")) == 1
    assert [repository.ask_again("app") for _ in range(2)] == [True, False]
    assert len(repository.files(INDEX, "app")) == 2


def test_another_value_of_a_variable_is_another_index(web, monkeypatch):
    for team in ("1", "2"):
        monkeypatch.setenv("TEAM", team)
        page, lasting = listing(f"app-{team}.zip"), {"Cache-Control": "max-age=600"}
        web.get(f"{INDEX}/{team}/app/", body=page, headers=lasting)
        with open_repository() as repository:
            (file,) = repository.files(repository.http.register(f"{INDEX}/${{TEAM}}"), "app")
        assert file.name == f"app-{team}.zip"


@pytest.mark.parametrize("is_working", [True, False])
def test_403_means_absent_only_on_an_index_that_works(web, repository, is_working):
    if is_working:
        web.get(f"{INDEX}/cu118/torch/", body=listing("torch-2.6.0+cu118-py3-none-any.whl"))
    web.get(re.compile(rf"{INDEX}/(?!cu118/torch/)" if is_working else ".*"), status=403)
    if is_working:
        assert repository.variant_page(INDEX, "cu128", "xformers", **VARIANT_INDEX).files == ()
    else:
        with pytest.raises(NetworkError, match="every request"):
            repository.variant_page(INDEX, "cu128", "xformers", **VARIANT_INDEX)


def test_a_variants_upload_times_are_not_release_dates(web, repository):
    name = "torch-2.6.0+cu124-py3-none-any.whl"
    web.get(f"{INDEX}/cu124/torch/", body=f'<a href="{name}" data-upload-time="2026-05-01">x</a>')
    assert repository.files(f"{INDEX}/cu124", "torch")[0].uploaded
    assert [
        f.uploaded for f in repository.variant_page(INDEX, "cu124", "torch", **VARIANT_INDEX).files
    ] == [None]


def test_nightlies_resolve(world, project):
    nightly, triton = "2.12.0.dev20260101+cu118", "3.2.0+git4b3bb1f8"
    index, requires = "whl/nightly/cu118", [f"pytorch-triton=={triton}"]
    world.pypi("torch", nightly, requires, "11.8.0", "11.8", index=index, hashes={"sha256": ""})
    world.pypi("pytorch-triton", triton, index=index, hashes={"sha256": ""})
    spec = f'framework = "torch>=2.12.0.dev0"\ncuda = "11.8"\nindex.pytorch = "{world.url}/{index}"'
    wheels = project.lock(spec).pypi
    assert (versions(wheels)["torch"], versions(wheels)["pytorch-triton"]) == (nightly, triton)
    assert all(wheel.sha256 for wheel in wheels)


@pytest.mark.parametrize(("prereleases", "first"), [(False, "1.0"), (True, "2.0.dev1")])
def test_pre_releases_can_rank_with_releases(web, repository, prereleases, first):
    web.get(PAGE, body=listing(NAME, "app-2.0.dev1-py3-none-any.whl"))
    releases = releases_on(repository.page(INDEX, "app"), LINUX, None)
    chosen = select(releases, SpecifierSet(), wheels_only=True, prereleases=prereleases)
    assert str(next(chosen).version) == first
