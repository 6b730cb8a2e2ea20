"""On random small indexes, resolve agrees with trying every combination."""

import random
from itertools import product

import pytest
from packaging.requirements import Requirement

from tests.support.project import versions
from tests.support.world import wheel_pins

NAMES = ("alpha", "beta", "gamma", "delta")
RELEASES = ("12.1.1", "12.4.1", "13.0.2")
LIBRARIES = {release: wheel_pins(release, ("cublas", "cufft")) for release in RELEASES}


def random_requirement(chance, names):
    if chance.random() < 0.3:
        name, _, version = chance.choice(LIBRARIES[chance.choice(RELEASES)]).partition("==")
        return name + chance.choice(["", f"=={version}", f">={version}"])
    operator = chance.choice(["", "==", ">=", "<", "!="])
    return chance.choice(names) + (f"{operator}{chance.randint(1, 3)}" if operator else "")


def random_index(chance):
    index = {}
    for name in NAMES:
        others, older_major = [other for other in NAMES if other != name], []
        for version in ("3", "2", "1"):
            own = [random_requirement(chance, others) for _ in range(chance.randint(0, 2))]
            index[name, version] = own + older_major
            # resolve will not reach a newer CUDA through an older release; a scenario covers that.
            older_major = [
                text.partition("-cu12")[0] + "-cu12"
                for text in index[name, version]
                if "-cu12" in text
            ]
    return index


def is_solution(index, roots, chosen):
    needed = [*roots, *(text for item in chosen.items() for text in index.get(item, ()))]
    return all(
        requirement.name in chosen and chosen[requirement.name] in requirement.specifier
        for requirement in map(Requirement, needed)
    )


def combinations(releases):
    for release, picks in product(releases, product((None, "1", "2", "3"), repeat=len(NAMES))):
        libraries = dict(pin.split("==") for pin in LIBRARIES[release])
        yield libraries | {name: pick for name, pick in zip(NAMES, picks, strict=True) if pick}


@pytest.mark.parametrize("seed", range(60))
def test_a_lock_exists_exactly_when_a_solution_does(empty_world, project, seed):
    chance = random.Random(seed)
    index = random_index(chance)
    for (name, version), requires in index.items():
        empty_world.pypi(name, version, requires)
    for pin in (pin for pins in LIBRARIES.values() for pin in pins):
        empty_world.pypi(*pin.split("=="))
    roots = [random_requirement(chance, NAMES) for _ in range(3)]
    cuda = chance.choice(["", "12", "12.4", "13"])
    releases = [release for release in RELEASES if release.startswith(cuda)]

    result = project.resolve(f"packages = {roots}\n" + (f'cuda = "{cuda}"' if cuda else ""))

    exists = any(is_solution(index, roots, chosen) for chosen in combinations(releases))
    assert result.status == (0 if exists else 1), result.text
    if exists:
        locked = versions(project.environments[0].pypi)
        assert is_solution(index, roots, locked)
        libraries = {f"{name}=={v}" for name, v in locked.items() if name not in NAMES}
        assert any(libraries <= set(LIBRARIES[release]) for release in releases)
