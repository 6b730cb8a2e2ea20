import io
import sys
from pathlib import Path

import pytest

from cudalock.formats.read import documents, requirements

MISMATCH = "torch==2.4.0\ntorchvision==0.20.1\n"
DUPLICATE = "dependencies:\n  - cudatoolkit=11.7\n  - pip:\n      - torch==2.0.1\n"


def check(project, name, content, *options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return project.run("check", name, *options)


@pytest.mark.parametrize(
    "text",
    [
        "Torch==2.4.0\nTorchVision==0.20.1",
        "  torch == 2.4.0  # why\n\n# torch==2.5.1\n\ttorchvision\t==\t0.20.1\t\n",
        "torch (==2.4.0)\ntorchvision===0.20.1\n",
        "torch==\\\n2.4.0\rtorchvision==v0.20.1\r",
        "torch\u00a0==2.4.0\ntorchvision==0.20.1 ; os_name == 'posix'\n",
    ],
)
def test_requirements_as_people_type_them(project, text):
    assert check(project, "r.txt", text, "--json").codes == {"companion-mismatch"}


@pytest.mark.parametrize(
    "text",
    [
        "Dependencies:\n- CudaToolkit = 11.7  # why\n- Pip:\n  - Torch == 2.0.1\n",
        '---\n"dependencies": ["cudatoolkit 11.7.*", {"pip": [\'torch==2.0.1\']}]\n',
        "name:\nchannels: c\ndependencies:\n- c::cudatoolkit==11.7\n-\n- pip: torch==2.0.1",
    ],
)
@pytest.mark.parametrize("name", ["environment.yml", "ENV.YAML", "saved.txt"])
def test_environment_files_as_people_type_them(project, name, text):
    assert check(project, name, text, "--json").codes == {"duplicate-library"}


def test_python_3_10_is_not_3_1(project):
    text = "dependencies:\n- python=3.10\n- pip:\n  - torch==2.5.1+cu121; python_version == '3.10'"
    assert check(project, "e.yml", text, "--json").codes == {"missing-index"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("freeze.txt", MISMATCH.encode("utf-16"), "UTF-16"),
        ("freeze.txt", MISMATCH.encode("utf-16-le"), "UTF-16"),
        ("freeze.txt", "# caf\xe9\n".encode("cp1252"), "not UTF-8"),
        ("environment.yml", "dependencies:\n\t- torch\n", "environment.yml:2: error"),
        ("environment.yml", "dependencies: {a: b}", "Expected `str | array`"),
        ("environment.yml", "[" * 100_000, "not valid YAML"),
        ("environment.yml", "name: a\n", "no `dependencies`"),
        ("environment.yml", "dependencies: [cupy]\ndependencies: [tqdm]\n", "repeated"),
        ("uv.lock", "version = 1\n<<<<<<< HEAD\n[[package]]\n", "uv.lock:2: error"),
        ("uv.lock", "version = 1\n[[package]]\nversion = '1'\n", "`name`"),
        ("uv.lock", "version = 1\n[[package]]\nname = 'a'\nresolution-markers = ['x']", "marker"),
        ("pylock.toml", "lock-version = '1.0'\n", "not a valid pylock.toml"),
        ("spec.toml", 'python = "3.11"\nframework = "torch"\n', "cudalock resolve"),
        ("README", "This is a project.\nIt uses torch.\n", "not a file that cudalock reads"),
        ("Dockerfile", "RUN pip install torch\n", "needs a FROM"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_names_its_cause(project, name, content, cause):
    result = check(project, name, content)
    assert result.status == 2
    assert cause in result.err


def test_missing_file(project):
    result = project.run("check", "absent.txt", "--json")
    assert result.status == 2
    assert result.json["findings"][0]["file"] == "absent.txt"


def test_size_limit(project, monkeypatch):
    monkeypatch.setattr(documents, "SIZE_LIMIT", 1 << 20)
    assert "at most 1 MiB" in check(project, "r.txt", "a\n" * (1 << 20)).err


def test_include_limit(project):
    for number in range(1, requirements.DEPTH_LIMIT + 2):
        Path(f"{number}.txt").write_text(f"-r {number + 1}.txt\n", "utf-8")
    assert "include each other" in project.run("check", "1.txt").err


@pytest.mark.parametrize("option", ["--python=2", "--platform=amiga", "--driver=x", "--gpu=abacus"])
def test_bad_options(project, option):
    result = check(project, "r.txt", MISMATCH, option)
    assert result.status == 2
    assert option.partition("=")[0] in result.err


def test_platform_that_the_file_lacks(project):
    result = check(project, "e.txt", "# platform: linux-64\n@EXPLICIT\n", "--platform", "win-64")
    assert result.status == 2
    assert "is for linux-64, not win-64" in result.err


def test_output_for_people(project):
    result = check(project, "r.txt", MISMATCH)
    assert result.err == (
        "r.txt:2: error[companion-mismatch]: "
        "torchvision==0.20.1 is built for torch==2.5.1, not torch==2.4.0\n"
        "  Use torchvision 0.19.0, or torch==2.5.1.\n"
    )
    assert result.out == "1 error, 0 warnings\n"


def test_strict_makes_warnings_errors(project):
    risky = "torch==2.2.2\nnumpy\n"
    assert check(project, "r.txt", risky).status == 0
    result = check(project, "r.txt", risky, "--strict", "--json")
    assert (result.status, result.json["ok"]) == (1, False)


def test_an_ordinary_range_passes_even_if_strict(project):
    assert check(project, "r.txt", "torch>=2\n", "--strict").status == 0


def test_standard_input(project, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(MISMATCH.encode())))
    assert "<stdin>:2: error[companion-mismatch]" in project.run("check", "-").err


def test_annotations_keep_text_as_text(project):
    text = 'dependencies: ["a %0A >>\\n::error::b", cudatoolkit=11.7, pip: [torch==2.0.1]]'
    lines = check(project, "a,b.yml", text, "--github").out.splitlines()
    assert [line.split("::")[1] for line in lines[:-1]] == [
        "warning file=a%2Cb.yml,line=1,title=unchecked",
        "error file=a%2Cb.yml,line=1,title=duplicate-library",
    ]
    assert "%250A" in lines[0]


def test_annotation_of_an_unreadable_file(project):
    assert check(project, "e.yml", "a: [", "--github").out.startswith("::error file=e.yml,line=")


def test_passwords_are_not_repeated(project):
    result = check(project, "r.txt", "torch==2.5.1\n-r https://me:secret@files.example/r.txt\n")
    assert "https://files.example/r.txt" in result.err
    assert "secret" not in result.text


def test_files_that_a_file_names_are_not_fetched(project, server):
    text = f"-i {server.url}/simple\n-r {server.url}/r.txt\ntorch @ {server.url}/torch.tar.gz\n"
    assert check(project, "r.txt", text, "--json").codes == {"unchecked"}
    assert not server.requests


def test_an_empty_export_is_not_a_pass(project):
    assert check(project, "freeze.txt", "", "--strict").status == 1


def test_a_compiler_for_a_newer_driver_is_not_taken_for_a_cuda_library(project):
    result = check(project, "r.txt", "torch==2.10.0\ntriton==3.9.0", "--json")
    (finding,) = (each for each in result.json["findings"] if each["code"] == "compiler-mismatch")
    assert finding["fix"].startswith("Upgrade the driver to 580")
