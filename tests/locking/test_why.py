"""`why` gives the cause of each pin that is older than its newest release."""

import pytest


@pytest.fixture(autouse=True)
def _packages(world):
    world.pypi("capper", "1.0", ["numpy<2"])
    world.pypi("server", "1.0", ["torch==2.8.0"])
    world.pypi("server", "2.0", ["torch==2.11.0"])
    world.pypi("modern", "1.0")
    world.pypi("modern", "2.0", python=">=3.12")
    world.pypi("eager", "1.0")
    world.pypi("eager", "2.0", ["numpy>=2"])
    world.conda("ffmpeg", "7.0.0")
    world.conda("player", "1.0", depends=["ffmpeg <7"])


@pytest.mark.parametrize(
    ("spec", "name", "cause"),
    [
        ('packages = ["capper"]', "numpy", "capper 1.0 needs numpy<2"),
        ('packages = ["capper", "eager"]', "eager", "eager 2.0 needs numpy>=2"),
        ('packages = ["modern"]', "modern", "needs Python >=3.12"),
        ('packages = ["server"]\nmachine.driver = "535"', "server", "driver"),
        (
            'framework = "torch"\npackages = ["server==1.0"]',
            "torch",
            "server 1.0 needs torch==2.8.0",
        ),
        ('framework = "torch==2.2.2"\npackages = ["numpy"]', "numpy", "it does not declare this"),
        ('framework = ["torch==2.6.0", "torchvision"]', "torchvision", "the lock has torch 2.6.0"),
        ('conda-packages = ["player", "ffmpeg"]', "ffmpeg", "player 1.0 needs ffmpeg <7"),
    ],
)
def test_the_cause(project, spec, name, cause):
    project.lock(spec)
    (line,) = (each for each in project.run("why", name).out.splitlines() if "not newer" in each)
    assert cause in line


def test_a_cause_stays_while_it_holds_and_no_longer(project):
    project.lock('packages = ["capper", "numpy"]')
    assert "numpy" in project.lock('packages = ["capper", "numpy", "tqdm"]').held_back
    assert project.lock('packages = ["numpy"]').held_back == {}
