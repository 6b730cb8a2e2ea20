"""`explain` uses what a log shows of how things were installed."""

import pytest

from cudalock.explain.flow import explain
from tests.auditing.test_known_errors import answer, traceback

COLLECTED = """Collecting first
  Downloading first-9.0.tar.gz (1 kB)
Collecting {name}==1.2
  Using cached {name}-1.2.tar.gz (1.5 MB)
"""
OUTPUT = """
      /tmp/build/lib/python3.12/site-packages/setuptools/dist.py:318: UserWarning: old option
        warnings.warn(msg)
      {error}
      [end of output]
"""
METADATA = "  Getting requirements to build wheel did not run successfully." + OUTPUT
WHEEL = (
    "Collecting last\n  Downloading last-3.0.tar.gz" + OUTPUT + "Failed building wheel for {name}"
)
FAILURES = [
    COLLECTED + METADATA,
    COLLECTED + WHEEL,
    "error: Failed to build `{name}==1.2`" + OUTPUT,
]


def codes(log):
    return [each.code for each in explain(log).findings]


@pytest.mark.parametrize("log", FAILURES)
def test_a_failed_sdist_is_named(log):
    finding = answer(log.format(name="my-app", error="KeyError: 1"))
    assert finding.message.startswith("my-app 1.2 has no wheel for this Python (3.12)")


@pytest.mark.parametrize("log", FAILURES)
def test_an_error_after_a_builds_warning_is_its_cause(log):
    error = "app.c:9: portaudio.h fatal error: portaudio.h: No such file or directory"
    assert codes(log.format(name="app", error=error)) == ["build-failed", "source-build"]
    notice = "The 'app' PyPI package is deprecated, use 'other'"
    assert codes(log.format(name="app", error=notice)) == ["stub-package"]


@pytest.mark.parametrize("log", FAILURES)
def test_no_wheel_is_advised_for_an_extension_that_has_none(log):
    assert codes(log.format(name="flash_attn", error="KeyError: 1")) == ["build-failed"]
    no_nvcc = "OSError: CUDA_HOME environment variable is not set."
    assert codes(log.format(name="flash_attn", error=no_nvcc)) == ["compiler-mismatch"]


def test_a_local_project_is_not_taken_for_the_sdist_before_it():
    log = COLLECTED + "Obtaining file:///src/mine\n" + METADATA
    assert codes(log.format(name="app", error="KeyError: 1")) == ["unchecked"]


@pytest.mark.parametrize(
    ("error", "is_named"),
    [("ImportError: cannot import name 'a' from 'base'", True), ("CUDA out of memory", False)],
)
def test_the_users_own_site_packages(error, is_named):
    frame = '  File "/home/me/.local/lib/python3.11/site-packages/lib/a.py", line 1, in run\n'
    findings = explain(traceback("app/a.py", frame + error)).findings
    assert any("PYTHONNOUSERSITE" in each.fix for each in findings) == is_named


def test_a_warning_says_why_there_is_no_gpu():
    warning = (
        "a.py:1: UserWarning: The NVIDIA driver on your system is too old (found version 11040)"
    )
    log = f"{warning}\n" + traceback("app/a.py", "AssertionError: CUDA is not available")
    assert codes(log) == ["driver-too-old"]


def test_a_warning_is_not_the_cause_of_a_full_gpu():
    warning = "W tensorflow/a.cc:1] libcudnn.so.9: cannot open shared object file"
    log = f"{warning}\n" + traceback("app/a.py", "RuntimeError: CUDA out of memory.")
    assert codes(log) == ["not-the-environment"]
