"""This module finds what a log shows of how things were installed, whatever the error says."""

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from cudalock.explain.installer_errors import PACKAGE
from cudalock.explain.setting import Setting
from cudalock.findings import Code, Finding, note
from cudalock.manifests.recipes import recipe_for

_VERSION = r"(?P<version>\d[\w.]{0,40}?)"
_SDIST = re.compile(
    rf"(?:Downloading|Using cached) (?:\S{{0,400}}/)?"
    rf"(?P<name>{PACKAGE}?)-{_VERSION}\.(?:tar\.gz|zip)"
)
# pip builds wheels after it has fetched everything, and reads an sdist's metadata at once.
_WHEEL_FAILED = re.compile(
    rf"(?:Failed building wheel for|Could not build wheels for) (?P<name>{PACKAGE})"
    rf"|Building wheel for (?P<other>{PACKAGE}) \([\w.]+\) (?:\.\.\. error|did not run)"
)
_METADATA_FAILED = re.compile(
    r"(?:requirements to build wheel|Preparing metadata \([\w.]+\)|egg_info|build dependencies)"
    r" (?:\.\.\. error|did not run)"
)
_FAILED_IN_UV = re.compile(
    rf"Failed to (?:download and )?build:? '?(?P<name>{PACKAGE})=={_VERSION}['\s]"
)
_PYTHON = re.compile(r"(?:/python|cpython-|\bPython|-cp)(3)\.?(\d\d?)\b")
_SITE = re.compile(r"File '(/[^']{0,300}?/python3[.\d]*/(?:site|dist)-packages)/")
_OF_AN_ENVIRONMENT = re.compile(r"conda|mamba|forge|env|\.pixi")


def failed_sdist(setting: Setting, causes: list[Finding]) -> Iterator[Finding]:
    """Yield a cause if the installer turned to a release's sdist, and could not build it."""
    name, version = _failed_release(setting.text)
    if not name or any(each.code == Code.STUB_PACKAGE for each in causes):
        return
    if recipe_for(name):
        # Such a package never has wheels, so any other cause says more.
        if not causes:
            yield note(Code.BUILD_FAILED, "extension-in-log", package=name, found=version)
        return
    pythons = {".".join(each) for each in _PYTHON.findall(setting.text)}
    python = pythons.pop() if len(pythons) == 1 else ""
    yield note(Code.SOURCE_BUILD, "in-log", package=name, found=version, python=python)


def _failed_release(text: str) -> tuple[str, str]:
    if in_uv := _FAILED_IN_UV.search(text):
        return canonicalize_name(in_uv["name"]), in_uv["version"]
    if failed := _WHEEL_FAILED.search(text):
        name = canonicalize_name(failed["name"] or failed["other"])
        for sdist in _SDIST.finditer(text):
            if canonicalize_name(sdist["name"]) == name:
                return name, sdist["version"]
    elif failed := _METADATA_FAILED.search(text):
        # Only what pip was collecting can have failed: a local project has no such line.
        collecting = re.split(r"Collecting|Obtaining|Processing", text[: failed.start()])[-1]
        if last := _SDIST.search(collecting):
            return canonicalize_name(last["name"]), last["version"]
    return "", ""


def mixed_environments(setting: Setting) -> Iterator[Finding]:
    """Yield a cause if an environment's traceback goes through the user's own site-packages."""
    sites = list(dict.fromkeys(_SITE.findall(setting.log.last_report)))
    users = [site for site in sites if "/.local/lib/" in site]
    own = [site for site in sites if site not in users and _OF_AN_ENVIRONMENT.search(site)]
    if users and own and "pip-build-env" not in own[0]:
        yield note(Code.IMPORT_FAILED, "user-site", found=users[0], prefix=own[0])
