"""Requirements that a caller supplies, such as what a proof has learned, steer the search."""

from pathlib import Path

import pytest

from cudalock.errors import Unsatisfiable
from cudalock.implied import ImpliedRequirement, Strength
from cudalock.indexes.pypi.repository import open_repository, user_index
from cudalock.resolve.context import Budget, Context
from cudalock.resolve.environment import lock_environment
from cudalock.spec import parse_spec
from tests.support.project import versions
from tests.support.world import CATALOG


def need(package, name, specifier="", **details):
    return ImpliedRequirement(
        package=package, name=name, specifier=specifier, source="proof", evidence="boom", **details
    )


def lock(spec, *learned):
    (parsed,) = parse_spec(f'python = "3.11"\n{spec}', CATALOG)
    with open_repository() as repository:
        index = repository.http.register(user_index(Path.cwd())).rstrip("/")
        context = Context(parsed, CATALOG, repository, index, Budget(60), str, learned=learned)
        return lock_environment(context, explains=False).environment


@pytest.fixture(autouse=True)
def _packages(world):
    world.pypi("plotter", "1.0", ["numpy"])
    world.pypi("plotter", "2.0", ["numpy"])
    world.conda("ffmpeg", "7.1.0")


def test_a_bound_holds_for_its_releases_alone():
    bound = need("plotter", "numpy", "<2", versions="==2.0")
    assert versions(lock('packages = ["plotter"]', bound).pypi)["numpy"] == "1.26.4"
    assert versions(lock('packages = ["plotter==1.0"]', bound).pypi)["numpy"] == "2.1.3"


def test_only_a_requirement_that_installs_adds_its_package():
    spec = 'packages = ["plotter"]'
    assert "tqdm" not in versions(lock(spec, need("plotter", "tqdm")).pypi)
    added = {p.name: p for p in lock(spec, need("plotter", "tqdm", installs=True)).pypi}
    assert added["tqdm"].needed_by == ("plotter",)


def test_an_older_release_is_no_escape_from_a_proof():
    bound = need("plotter", "numpy", "<2", versions="==2.0")
    pins = versions(lock('packages = ["numpy", "plotter"]', bound).pypi)
    assert pins == {"numpy": "1.26.4", "plotter": "2.0"}


def test_a_certain_requirement_refuses_and_a_likely_one_warns():
    spec = 'packages = ["plotter", "numpy>=2"]'
    with pytest.raises(Unsatisfiable, match="boom"):
        lock(spec, need("plotter", "numpy", "<2"))
    (finding,) = lock(spec, need("plotter", "numpy", "<2", strength=Strength.LIKELY)).findings
    assert (finding.severity, finding.code, "boom" in finding.message) == (
        "warning",
        "import-failed",
        True,
    )


def test_the_project_itself_can_have_one():
    pins = lock(
        'packages = ["plotter"]', need("", "tqdm", installs=True), need("", "plotter", "<2")
    )
    assert versions(pins.pypi) == {"numpy": "2.1.3", "plotter": "1.0", "tqdm": "4.66.0"}


def test_conda_packages_have_them_and_are_bound_by_them():
    learned = (
        need("torch", "numpy", "<2"),
        need("pytorch", "tqdm", installs=True),
        need("plotter", "ffmpeg", "<7", ecosystem="conda"),
    )
    spec = (
        'framework = "torch"\nsource = "conda"\npackages = ["plotter"]\nconda-packages = ["ffmpeg"]'
    )
    environment = lock(spec, *learned)
    assert {"numpy": "1.26.4", "ffmpeg": "6.1.0"}.items() <= versions(environment.conda).items()
    assert "tqdm" in versions(environment.pypi)
