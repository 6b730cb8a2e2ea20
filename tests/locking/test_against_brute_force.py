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
# Each torch is built for one release, and pins its libraries.
TORCHES = dict(zip(RELEASES, ("2.3.1", "2.6.0", "2.11.0"), strict=True))
# A year between releases makes an old one inherit the caps of its successors.
DATES = {"1": "2020-01-01T00:00:00Z", "2": "2022-01-01T00:00:00Z", "3": "2024-01-01T00:00:00Z"}


def random_requirement(chance, names):
    kind, operator = chance.random(), chance.choice(["", "==", ">=", "<", "!="])
    if kind < 0.2:
        name, _, version = chance.choice(LIBRARIES[chance.choice(RELEASES)]).partition("==")
    elif kind < 0.45:
        name, version = "torch", TORCHES[chance.choice(RELEASES)]
    else:
        name, version = chance.choice(names), chance.randint(1, 3)
    return name + (f"{operator}{version}" if operator else "")


def random_index(chance):
    return {
        (name, version): [
            random_requirement(chance, [other for other in NAMES if other != name])
            for _ in range(chance.randint(0, 2))
        ]
        for name, version in product(NAMES, DATES)
    }


def is_solution(index, roots, chosen):
    needed = [*roots, *(text for item in chosen.items() for text in index.get(item, ()))]
    return all(
        requirement.name in chosen and chosen[requirement.name] in requirement.specifier
        for requirement in map(Requirement, needed)
    )


def stack_of(release):
    return dict(pin.split("==") for pin in LIBRARIES[release]) | {"torch": TORCHES[release]}


def combinations(releases):
    for release, picks in product(releases, product((None, *DATES), repeat=len(NAMES))):
        yield stack_of(release) | {n: pick for n, pick in zip(NAMES, picks, strict=True) if pick}


@pytest.mark.parametrize("seed", range(80))
def test_a_lock_exists_exactly_when_a_solution_does(empty_world, project, seed):
    chance = random.Random(seed)
    index = random_index(chance)
    for (name, version), requires in index.items():
        empty_world.pypi(name, version, requires, **{"upload-time": DATES[version]})
    for release, pins in LIBRARIES.items():
        empty_world.pypi("torch", TORCHES[release], pins, cuda=release[:4])
        for pin in pins:
            empty_world.pypi(*pin.split("=="))
    packages = [random_requirement(chance, NAMES) for _ in range(3)]
    cuda = chance.choice(["", "12", "12.4", "13"])
    frameworks = chance.choice([[], ["torch"], ["torch>=2.6"]])
    roots = frameworks + packages
    releases = [release for release in RELEASES if release.startswith(cuda)]

    spec = f"framework = {frameworks}\npackages = {packages}\n"
    result = project.resolve(spec + (f'cuda = "{cuda}"' if cuda else ""))

    exists = any(is_solution(index, roots, chosen) for chosen in combinations(releases))
    assert result.status == (0 if exists else 1), result.text
    if exists:
        locked = versions(project.environments[0].pypi)
        assert is_solution(index, roots, locked)
        stack = {name: version for name, version in locked.items() if name not in NAMES}
        assert any(stack.items() <= stack_of(release).items() for release in releases)
