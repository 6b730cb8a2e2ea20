from pathlib import Path

import pytest

from tests.support.world import CATALOG


@pytest.fixture
def world(empty_world):
    """These torches require what the real ones do, since the result is judged as complete."""
    for version in ("2.2.2", "2.6.0"):
        requires = CATALOG.builds["torch", version, "linux-64"].requires
        empty_world.pypi("torch", version, requires)
        for text in requires:
            empty_world.pypi(*text.split("=="))
    empty_world.pypi("nvidia-nvjitlink-cu12", "12.1.105")
    return empty_world


def check(project, text, *options):
    Path("r.txt").write_text(text, "utf-8")
    return project.run("check", "r.txt", "--python=3.11", "--json", *options)


def test_a_fault_that_only_a_dependency_brings(world, project):
    world.pypi("trainer", "1.0", ["torch==2.2.2", "numpy"])
    world.pypi("numpy", "2.1.0")
    assert check(project, "trainer\n").codes == {"unchecked"}
    result = check(project, "trainer\n", "--resolve")
    assert (result.status, result.codes) == (1, {"abi-mismatch"})


def test_a_range_that_resolves_well_is_clean(world, project):
    assert check(project, "torch>=2.5,<2.7\n", "--resolve").json["findings"] == []


def test_constraints_bind_what_is_resolved(world, project):
    world.pypi("numpy", "1.26.4")
    world.pypi("numpy", "2.1.0")
    Path("c.txt").write_text("numpy<2\n", "utf-8")
    assert check(project, "-c c.txt\ntorch==2.2.2\nnumpy\n", "--resolve").json["findings"] == []


def test_what_does_not_resolve_is_judged_as_it_stands(world, project):
    world.pypi("numpy", "2.1.0")
    result = check(project, "absent\ntorch==2.2.2\nnumpy>=2\n", "--resolve")
    assert result.codes == {"unchecked", "abi-mismatch"}
    assert "absent" in result.out


def test_the_files_own_index_is_asked(world, project):
    world.pypi("trainer", "1.0", ["torch==2.6.0"], index="team")
    text = f"--extra-index-url {world.url}/team\ntrainer\n"
    assert check(project, text, "--resolve").json["findings"] == []


def test_the_files_index_replaces_the_users(world, project):
    world.pypi("other", "1.0", index="team")
    result = check(project, f"--index-url {world.url}/team\ntorch\n", "--resolve")
    assert "did not resolve" in result.out
    assert not [request for request in world.server.requests if "/simple/" in str(request)]


def test_a_conda_file_with_only_python_and_pip_is_resolved(world, project):
    world.pypi("trainer", "1.0", ["torch==2.2.2", "numpy"])
    world.pypi("numpy", "2.1.0")
    Path("e.yml").write_text("dependencies: [python=3.11, pip, pip: [trainer]]\n", "utf-8")
    assert project.run("check", "e.yml", "--resolve", "--json").codes == {"abi-mismatch"}


def test_a_conda_file_says_that_it_was_not_resolved(world, project):
    Path("e.yml").write_text("dependencies: [python=3.11, numpy, pip: [torch]]\n", "utf-8")
    assert "conda" in project.run("check", "e.yml", "--resolve").err
