"""Each file in scenarios/ adds packages to the base world, and lists specs with their outcomes.

A case has a `spec`, with "; " for a line break. It expects either versions (`cuda`, `pypi`,
`conda`, `absent`) and lines in `files`, or a refusal with the code `refused`, whose whole text is
a snapshot in refusals/. `reports` are finding codes, and `says` and `never-says` are texts.
"""

from pathlib import Path

import pytest

from tests.support.project import versions
from tests.support.world import read_world

HERE = Path(__file__).parent
CASES = [
    pytest.param(path, name, id=f"{path.stem}:{name}")
    for path in sorted((HERE / "scenarios").glob("*.toml"))
    for name in read_world(path)["case"]
]


@pytest.mark.parametrize(("path", "name"), CASES)
def test_scenario(path, name, world, project, request):
    scenario = read_world(path)
    world.load(scenario)
    case = scenario["case"][name]
    result = project.resolve(case["spec"].replace("{url}", world.url).replace("; ", "\n"))
    text = result.text.replace(world.url, "{url}")
    for words in case.get("says", ()):
        assert words in text
    for words in case.get("never-says", ()):
        assert words not in text
    for code in case.get("reports", ()):
        assert f"[{code}]" in text
    if "refused" in case:
        assert (result.status, project.contents()) == (1, {}), text
        assert f"error[{case['refused']}]" in text
        assert len(text.splitlines()) <= 15
        snapshot = HERE / "refusals" / f"{name}.txt"
        if request.config.getoption("--update-snapshots"):
            snapshot.write_text(text, "utf-8")
        assert text == snapshot.read_text("utf-8")
        return
    assert result.status == 0, text
    (environment,) = project.environments
    pypi = versions(environment.pypi)
    conda = {p.name: f"{p.version} {p.build}".removesuffix(" 0") for p in environment.conda}
    assert environment.cuda == case["cuda"]
    assert case.get("pypi", {}).items() <= pypi.items()
    assert case.get("conda", {}).items() <= conda.items()
    assert not pypi.keys() & set(case.get("absent", ()))
    components = [component.name for component in environment.components]
    assert len(components) == len(set(components))
    for file, lines in case.get("files", {}).items():
        for line in lines:
            assert line.replace("{url}", world.url) in project.read(file)
