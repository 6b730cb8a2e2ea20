"""The solver alone, on indexes that are held in memory."""

import random
from itertools import product

import pytest
from packaging.requirements import Requirement as Parsed
from packaging.version import Version

from cudalock.resolve.solver import Conflict, solve
from cudalock.resolve.solver.model import Candidate, Priority, Requirement


def requirement(text, by=""):
    """A leading ? makes it a constraint."""
    parsed = Parsed(text.removeprefix("?"))
    extras = frozenset(parsed.extras)
    return Requirement(parsed.name, parsed.specifier, extras, by=by, is_constraint=text[0] == "?")


class Index:
    """`releases` maps a name and a version to requirements, and `extras` to those of `[more]`."""

    def __init__(self, releases, extras=()):
        self.releases, self.extras, self.steps = releases, dict(extras), 0
        self.versions = {}
        for name, version in sorted(releases, reverse=True):
            self.versions.setdefault(name, []).append(Candidate(name, Version(str(version))))

    def candidates(self, name, requirements):
        found = self.versions.get(name, ())
        return (each for each in found if all(self.satisfies(r, each) for r in requirements))

    def dependencies(self, candidate, extras):
        table = self.extras if extras else self.releases
        texts = table.get((candidate.name, candidate.version.major), ())
        return [requirement(text, candidate.name) for text in texts]

    def satisfies(self, requirement, candidate):
        return candidate.version in requirement.specifier

    def priority(self, name):
        return Priority.ORDINARY, 0

    def is_locked(self, candidate):
        return False

    def prefetch(self, requirements):
        pass

    def trying(self, candidate):
        self.steps += 1

    def solve(self, *roots):
        solution = solve([requirement(text) for text in roots], self)
        return {name: each.version.major for name, each in solution.candidates.items()}

    def is_solution(self, roots, chosen):
        needed = [*roots, *(text for item in chosen.items() for text in self.releases[item])]
        expanded = set()
        for each in map(requirement, needed):
            if each.name not in chosen:
                if not each.is_constraint:
                    return False
            elif str(chosen[each.name]) not in each.specifier:
                return False
            elif each.extras and each.name not in expanded:
                expanded.add(each.name)
                needed += self.extras.get((each.name, chosen[each.name]), ())
        return True


@pytest.mark.parametrize("first_seed", range(0, 400, 50))
def test_extras_constraints_and_cycles_agree_with_brute_force(first_seed):
    names, outcomes = "abcde", set()
    for chance in map(random.Random, range(first_seed, first_seed + 50)):

        def texts(most, chance=chance):
            shapes = ("{}", "{}", "{}[more]", "?{}")
            return [
                chance.choice(shapes).format(chance.choice(names))
                + chance.choice(["==", ">=", "<=", "!="])
                + str(chance.randint(1, 3))
                for _ in range(chance.randint(0, most))
            ]

        keys = list(product(names, (1, 2, 3)))
        index = Index({key: texts(3) for key in keys}, {key: texts(1) for key in keys})
        roots = ["a", "b", *texts(2)]
        picks = product((1, 2, 3), (1, 2, 3), *[(0, 1, 2, 3)] * 3)
        choices = ({n: v for n, v in zip(names, pick, strict=True) if v} for pick in picks)
        try:
            assert index.is_solution(roots, index.solve(*roots))
            outcomes.add("solved")
        except Conflict:
            assert not any(index.is_solution(roots, chosen) for chosen in choices)
            outcomes.add("refused")
    assert outcomes == {"solved", "refused"}


@pytest.mark.parametrize("roots", [("client", "store"), ("store", "client")])
def test_a_long_walk_takes_steps_in_proportion_to_its_length(roots):
    releases = {("store", 1): ["core<=5"]}
    for number in range(200):
        releases |= {("core", number): [], ("client", number): [f"core>={number}"]}
    index = Index(releases)
    assert index.solve(*roots) == {"client": 5, "core": 5, "store": 1}
    assert index.steps < 250


def test_a_refusal_does_not_try_the_versions_of_unrelated_packages():
    unrelated = [f"other{number}" for number in range(20)]
    releases = {(name, version): [] for name in (*unrelated, "core") for version in range(10)}
    releases |= {("old", version): ["core<2"] for version in range(10)}
    releases |= {("new", version): ["core>5"] for version in range(10)}
    index = Index(releases)
    with pytest.raises(Conflict) as refusal:
        index.solve("old", *unrelated, "new")
    assert [root.name for root in refusal.value.roots] == ["old", "new"]
    assert index.steps < 100


@pytest.mark.parametrize("roots", [("capping", "eager"), ("eager", "capping")])
@pytest.mark.parametrize("oldest_needs", [[], ["hub"]])
def test_a_release_from_before_a_cap_loses_to_a_newer_set(roots, oldest_needs):
    releases = {("hub", 1): [], ("hub", 2): [], ("capping", 0): oldest_needs}
    releases |= {("capping", version): ["hub<2"] for version in range(1, 9)}
    releases |= {("eager", v): ["hub>=2" if v > 1 else "hub"] for v in range(1, 9)}
    assert Index(releases).solve(*roots) == {"capping": 8, "eager": 1, "hub": 1}


def test_a_package_that_made_way_stays_behind_when_it_passes_another():
    releases = {(name, version): [] for name in ("hub", "images") for version in (1, 2)}
    releases |= {("models", v): ["hub<2" if v else "hub"] for v in range(9)}
    releases |= {("demo", v): ["hub>=2"] if v > 8 else ["images<2"] for v in range(1, 12)}
    solution = Index(releases).solve("demo", "images", "models")
    assert solution == {"demo": 8, "hub": 1, "images": 1, "models": 8}


def test_roots_may_belong_to_a_package_outside_the_search():
    releases = {("setuptools", 1): [], ("setuptools", 2): []}
    releases |= {("plugin", version): ["setuptools<2"] for version in range(9)}
    roots = [requirement(name, by="an-sdist") for name in ("setuptools", "plugin")]
    assert str(solve(roots, Index(releases)).candidates["plugin"]) == "plugin 8"
