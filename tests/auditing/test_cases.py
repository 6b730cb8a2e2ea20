"""Each case in cases/ gives `files` to check, `beside` them others, and all that it `finds`."""

import shlex
import socket
import tomllib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cudalock.check.flow import check_files
from cudalock.errors import BadInput

CASES = {
    f"{path.stem}/{name}": case
    for path in sorted((Path(__file__).parent / "cases").glob("*.toml"))
    for name, case in tomllib.loads(path.read_text("utf-8")).items()
}


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    def refuse(*_):
        pytest.fail("check opened a connection")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


def check(project, case, saved=str.encode):
    for name, text in (case["files"] | case.get("beside", {})).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(saved(text))
    return project.run("check", *case["files"], *shlex.split(case.get("options", "")), "--json")


def summary(result):
    return [f"{f['file']}:{f['line']} {f['severity']} {f['code']}" for f in result.json["findings"]]


@pytest.mark.parametrize("name", CASES)
def test_findings(project, name):
    case = CASES[name]
    result = check(project, case)
    assert summary(result) == case["finds"]
    assert result.status == any(" error " in line for line in case["finds"])
    assert case.get("says", "") in result.out
    assert all(finding["fix"] for finding in result.json["findings"])


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["finds"]][::3])
def test_saved_on_windows(project, name):
    result = check(project, CASES[name], lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"))
    assert summary(result) == CASES[name]["finds"]


_FILES = [item for case in CASES.values() for item in case["files"].items()]


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.sampled_from(_FILES),
    st.integers(0),
    st.integers(0, 9),
    st.text("=[]{}\"':;@ \n\\-.*$0", max_size=2),
)
def test_a_damaged_file_is_judged_or_refused(tmp_path, file, position, length, inserted):
    name, text = file
    position %= len(text)
    (tmp_path / name).write_text(text[:position] + inserted + text[position + length :], "utf-8")
    try:
        findings = check_files([tmp_path / name])
    except BadInput as error:
        findings = error.findings
    assert all(finding.message and finding.fix for finding in findings)
