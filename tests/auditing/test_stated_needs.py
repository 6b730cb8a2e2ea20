"""`explain` reads an error in which a package says what it needs."""

import pytest

from tests.auditing.test_known_errors import answer, traceback


@pytest.mark.parametrize(
    ("message", "name", "wanted"),
    [
        ("Using the `Trainer` requires `accelerate>=0.21.0`: run pip", "accelerate", ">=0.21.0"),
        ("Numba needs NumPy 2.1 or less. Got NumPy 2.2.", "numpy", "2.1 or less"),
        ("A NumPy version >=1.16.5 and <1.23.0 is required here", "numpy", ">=1.16.5 and <1.23.0"),
        ("It requires version '2.8.4' or newer of 'numexpr'", "numexpr", "2.8.4 or newer"),
        ("Found version 0.4 of peft, but only versions above 0.5.0 work: update", "peft", "above"),
        ("unheard-of>=1.0 is required for this module", "unheard-of", ">=1.0"),
        ("TTS requires python >= 3.9 and < 3.12 but yours is 3.12.1", "Python", ">= 3.9 and <"),
    ],
)
def test_a_version_check_names_both_sides(message, name, wanted):
    finding = answer(traceback("outer/a.py", "app/a.py", f"ImportError: {message}"))
    assert (finding.code, finding.package, finding.found) == ("unmet-dependency", "app", name)
    assert finding.required.startswith(wanted)


@pytest.mark.parametrize(
    "message",
    [
        "Dynamo is not supported on Python 3.12+",
        "Python 3.11+ not yet supported for torch.compile",
        "This is incompatible with numpy>=2.0",
    ],
)
def test_a_range_that_is_refused_is_not_advised(message):
    assert answer(traceback("app/a.py", f"RuntimeError: {message}")).required == ""


@pytest.mark.parametrize(
    ("error", "name"),
    [
        ("ImportError: A `device_map` requires Accelerate: `pip install accelerate`", "accelerate"),
        ("ImportError: the package flash_attn seems to be not installed.", "flash-attn"),
        ("ImportError: 'Sampler' requires either 'pyg-lib' or 'torch-sparse'", "pyg-lib"),
        ("ImportError: Missing optional dependency 'unheard_of'.", "unheard-of"),
        ("ValueError: It is slow. Make sure you have sentencepiece installed.", "sentencepiece"),
        ("AssertionError: Please install unheard_of", "unheard-of"),
        ("RuntimeError: It is empty. Run 'pip3 install -U meta[torch]==VERSION'", "meta[torch]"),
        ("importlib.metadata.PackageNotFoundError: unheard-of", "unheard-of"),
    ],
)
def test_an_absent_package_is_named(error, name):
    finding = answer(traceback("app/a.py", error))
    assert (finding.code, finding.package, finding.required) == ("unmet-dependency", "app", name)


def test_a_check_in_the_code_of_a_traceback_is_no_error():
    frame = 'app/a.py run\n    require("numpy>=1.20")'
    assert answer(traceback(frame, "other/b.py", "KeyError: 'size'")).code == "unchecked"


def test_the_conflict_of_pkg_resources():
    error = (
        "pkg_resources.ContextualVersionConflict: (Base 4.13.0 (/env/site-packages), "
        "Requirement.parse('base<4.3; python_version < \"3.8\"'), {'app'})"
    )
    assert answer(error).message.startswith("app needs base<4.3, and base 4.13.0 is installed")
