"""Specs as people type them, and specs that are wrong."""

from pathlib import Path

import pytest

from cudalock.spec import parse_spec, read_spec, values
from cudalock.spec.location import SIZE_LIMIT
from cudalock.spec.table import Invalid
from tests.support.world import CATALOG

CLEAN = """python = "3.10"
framework = ["torch>=2.4"]
cuda = "12.4"
packages = ["scikit-learn"]
exclude-newer = 2026-01-02
[machine]
driver = "535.161.08"
gpus = ["sm_80"]
"""


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ('"3.10"', "3.10"),
        ('"12.4"', "12.4"),
        ('"12.4"', '"CU124"'),
        ('["torch>=2.4"]', '" PyTorch >= 2.4 "'),
        ('"scikit-learn"', '"Scikit_Learn",  # a comment\n'),
        ("exclude-newer = 2026-01-02", 'Exclude_Newer = "2026-01-02"'),
        ('["sm_80"]', '"NVIDIA A100-SXM4-80GB"'),
        ('["sm_80"]', "[8.0]"),
        ("[machine]", "[Machine]"),
        ("python", "\ufeffpython"),
        ("\n", "\r\n"),
    ],
)
def test_spellings_mean_the_same(tmp_path, clean, typed):
    path = tmp_path / "spec.toml"
    path.write_bytes(CLEAN.replace(clean, typed).encode())
    assert read_spec(path, CATALOG) == parse_spec(CLEAN, CATALOG, path=path)


def test_environments_override_key_by_key():
    (old,) = parse_spec(f'{CLEAN}[environments.old]\ncuda = 11.8\nmachine.gpus = "V100"', CATALOG)
    assert (old.name, old.cuda, old.packages) == ("old", "11.8", ("scikit-learn",))
    assert (old.target.gpus, old.target.driver) == (("7.0",), "535.161.08")


@pytest.mark.parametrize(
    ("text", "key", "suggestion"),
    [
        ('framwork = "torch"', "framwork", "Did you mean 'framework'?"),
        ('framework = "troch"', "framework", "Did you mean 'torch'?"),
        ('framework = "torch"\ncuda = "12.7"', "cuda", "12.6, 12.8"),
        ('framework = "torch"\ndriver = "535"', "driver", "[machine]"),
        ('framework = "torch"\nmachine.gpus = ["Z9000"]', "machine.gpus", "compute_cap"),
        ('framework = "torch"\nmachine.platform = "osx-arm64"', "cuda", 'cuda = "cpu"'),
        ('packages = ["numpy=1.26"]', "packages", "numpy==1.26"),
        ('packages = ["a\\n--extra-index-url x"]', "packages", "one line"),
        ('framework = "torch"\nbase-image = "a; RUN b"', "base-image", "ubuntu:24.04"),
        ('framework = "torch"\n[environments."../up"]', "environments.../up", "old-cluster"),
        ('conda-packages = ["ffmpeg >>> 1"]', "conda-packages", "ffmpeg>=6"),
        ('framework = "torch"\naccept = [{ code = "cpu-build" }]', "accept", "reason"),
        ("", "framework", "packages"),
    ],
)
def test_a_bad_spec_names_file_key_and_remedy(world, project, text, key, suggestion):
    result = project.resolve(text, "--json")
    (finding,) = result.json["findings"]
    assert (result.status, project.contents()) == (2, {})
    assert finding["message"].startswith(f"spec.toml: {key}:")
    assert suggestion in finding["fix"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("python = “3.11”".encode(), "straight quotes"),
        ("python =\u00a03.11".encode(), "no-break space"),
        (CLEAN.replace("\n", "\r").encode(), "carriage return"),
        (f"```toml\n{CLEAN}```".encode(), "Markdown fence"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
        (b"#" * (SIZE_LIMIT + 1), "256 KiB"),
    ],
    ids=["utf-16", "curly quotes", "no-break space", "cr", "fence", "deep", "large"],
)
def test_an_unreadable_spec_names_the_cause(project, content, cause):
    Path("spec.toml").write_bytes(content)
    result = project.resolve()
    assert result.status == 2
    assert cause in result.err


@pytest.mark.parametrize(
    ("typed", "capabilities"),
    [
        *((f"V100{between}A100", ("7.0", "8.0")) for between in (", ", " ", "/", " and ", "+")),
        ("sm_70 sm_80", ("7.0", "8.0")),
        ("7.0;8.0+PTX", ("7.0", "8.0")),
        ("V100 8.0", ("7.0", "8.0")),
        ("RTX 3090 4090", ("8.6", "8.9")),
        ("NVIDIA A100-SXM4-80GB, 81920 MiB", ("8.0",)),
        ("GeForce GTX TITAN X", ("5.2",)),
    ],
)
def test_one_string_may_name_several_gpus(typed, capabilities):
    (spec,) = parse_spec(CLEAN.replace('["sm_80"]', f'"{typed}"'), CATALOG)
    assert spec.target.gpus == capabilities


def test_no_gpu_of_a_string_is_passed_over():
    with pytest.raises(Invalid, match="Z9000"):
        values.gpus(CATALOG, "V100, Z9000")
    with pytest.raises(Invalid, match="several"):
        values.gpu(CATALOG, "V100 A100")


def test_every_known_name_is_one_gpu():
    rows = CATALOG.gpu_names.gpus
    known = {name: row.capability for row in rows for name in row.names}
    assert {name: values.gpu(CATALOG, f"NVIDIA {name} 16GB") for name in known} == known
