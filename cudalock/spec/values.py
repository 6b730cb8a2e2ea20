"""These functions turn spec values, as people type them, into normal form."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from cudalock.indexes.redaction import VARIABLE, without_credentials, without_logins
from cudalock.manifests.catalog import Catalog, major_in_name
from cudalock.model import CPU, PLATFORMS, numbers
from cudalock.spec.gpu_names import capabilities
from cudalock.spec.model import Listed, path_url
from cudalock.spec.table import Invalid, did_you_mean

_PLATFORM_ALIASES = {
    "linux": "linux-64",
    "linux-x86-64": "linux-64",
    "linux-amd64": "linux-64",
    "linux-arm64": "linux-aarch64",
    "windows": "win-64",
    "win-amd64": "win-64",
    "macos": "osx-arm64",
    "macos-arm64": "osx-arm64",
}


def text(value: Any) -> str:
    """Return one line of text. Unquoted numbers count, and arrive as they were typed."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise Invalid(f"expected text, not {value!r}", "Write one value, in quotes.")
    stripped = str(value).strip()
    if not stripped or not stripped.replace("\t", "").isprintable():
        raise Invalid(f"{value!r} is empty or holds a control character", "Write it on one line.")
    return stripped


def _matching(pattern: str, what: str, example: str) -> Callable[[Any], str]:
    def convert(value: Any) -> str:
        match = re.fullmatch(pattern, text(value), re.ASCII | re.IGNORECASE)
        if match is None:
            raise Invalid(f"{text(value)!r} is not {what}", f'Write it like "{example}".')
        return match[1]

    return convert


_python = _matching(
    r"(?:python|py|==?)?\s*(3\.\d\d?(?:\.\d+)?t?)(?:\.\*)?", "one Python version", "3.11"
)
glibc = _matching(r"(2\.\d\d)", "a glibc version", "2.28")
driver = _matching(
    r"r?(\d{3}(?:\.\d+){0,2})", "a driver version as nvidia-smi prints it", "535.161.08"
)
image = _matching(r"([\w][\w./:@-]*)", "an image name", "ubuntu:24.04")
environment_name = _matching(r"(\w[\w-]{0,63})", "usable as a folder name", "old-cluster")


def python(value: Any) -> str:
    version = _python(value).lower()
    if version.endswith("t") and numbers(version) < (3, 13):
        raise Invalid(f"there is no free-threaded Python {version[:-1]}", 'Write "3.13t" or later.')
    if numbers(version) < (3, 6):
        raise Invalid(f"Python {version} is older than 3.6", 'Did you mean "3.10" or later?')
    return version


def boolean(value: Any) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    raise Invalid(f"{value!r} is neither true nor false", "Write true or false.")


def cuda(value: Any) -> str:
    typed = text(value).lower()
    if typed == CPU:
        return CPU
    if tag := re.fullmatch(r"(?:\+?cu(?:da)?)?(1\d)(\d)", typed):
        return f"{tag[1]}.{tag[2]}"
    if plain := re.fullmatch(r"(?:cu(?:da)?[ -]?|v|==?)?(\d\d?(?:\.\d+){0,2})(?:\.?[x*])?", typed):
        return ".".join(map(str, numbers(plain[1])))
    raise Invalid(f"{typed!r} is not a CUDA version", 'Write "12", "12.4", "12.4.1" or "cpu".')


def source(value: Any) -> Any:
    typed = text(value).lower()
    if route := {"pip": "pip", "pypi": "pip", "conda": "conda", "mamba": "conda"}.get(typed):
        return route
    raise Invalid(f"{typed!r} is not a source", 'Write "pip" or "conda".')


def platform(value: Any) -> str:
    typed = re.sub(r"[_/]", "-", text(value).lower())
    if (name := _PLATFORM_ALIASES.get(typed, typed)) in PLATFORMS:
        return name
    raise Invalid(f"{typed!r} is not a supported platform", f"Use one of: {', '.join(PLATFORMS)}.")


def _without_literal_secret(typed: str) -> str:
    """Refuse a secret that a lock would have to repeat. A login is not one: it is dropped."""
    if (public := without_credentials(typed)) != without_logins(typed):
        name = next(n for n in VARIABLE.findall(public) if f"${{{n}}}" not in typed)
        fix = f'Keep it in the variable {name}, and write "{public}".'
        raise Invalid("holds a secret, which the lock would repeat", fix)
    return typed


def url(value: Any) -> str:
    """Check an index's address. Variables such as ${TOKEN} are expanded only when it is used."""
    typed = text(value)
    # A variable may hold the whole address, and need not be set to check a lock.
    if not re.fullmatch(r"(https?://|file://|(?=\$[{\w]))[^\s\"'\\#]+", without_logins(typed)):
        raise Invalid("is not an http(s) URL", 'Write it like "https://mirror.example/simple".')
    return _without_literal_secret(typed).rstrip("/")


def location(value: Any) -> str:
    """Check an index's address, or its path from the spec's folder, which begins with a dot."""
    typed = text(value).replace("\\", "/")
    if typed.partition("/")[0] in (".", ".."):
        return path_url(unquote(typed).rstrip("/"))
    return url(value)


def variable(name: str, value: Any) -> str:
    """Check a value that goes between double quotes in a shell script and a Dockerfile."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise Invalid(f"{name!r} cannot name a variable", "Use letters, digits and underscores.")
    typed = "" if value == "" else text(value)
    typed = re.sub(rf":\$\{{{name}\}}$", f":${name}", typed)
    if re.search(r'["`$\\]', typed.removesuffix(f":${name}")):
        fix = f'Write {{prefix}} for the environment, and end in ":${name}" to add to a path.'
        raise Invalid(f"{name} holds a double quote, a backtick, a backslash or a $", fix)
    return typed


def match_spec(value: Any) -> str:
    return _without_literal_secret(text(value))


def channel(value: Any) -> str:
    typed = text(value).rstrip("/")
    if typed.lower() == "defaults":
        raise Invalid("'defaults' stands for several channels", "Give each one's full URL.")
    address = r"(https?://|file://|(?=\$\{))[^\s\"'\\#]+"
    if not re.fullmatch(rf"\w[\w./-]*|{address}", without_logins(typed), re.ASCII):
        raise Invalid(f"{typed!r} is not a channel", 'Give a name such as "conda-forge", or a URL.')
    return _without_literal_secret(typed) if "://" in typed or "$" in typed else typed.lower()


def package_name(value: Any) -> str:
    try:
        return canonicalize_name(text(value), validate=True)
    except InvalidName:
        raise Invalid(f"{value!r} is not a package name", "Give the name alone.") from None


def version(value: Any) -> str:
    try:
        return str(Version(text(value)))
    except InvalidVersion:
        raise Invalid(f"{value!r} is not a version", 'Write it like "1.2.3".') from None


def _parse_requirement(value: Any) -> Requirement:
    typed = text(value)
    try:
        parsed = Requirement(typed)
    except InvalidRequirement:
        fix = 'Write one requirement an entry, like "name>=1.2" or "name @ URL".'
        if conda_style := re.fullmatch(r"([\w.-]+)\s*[= ]\s*(\d[\w.*+]*)", typed):
            fix = f'Did you mean "{conda_style[1]}=={conda_style[2]}"?'
        raise Invalid(f"{typed!r} is not a requirement", fix) from None
    parsed.name = canonicalize_name(parsed.name)
    parsed.extras = {canonicalize_name(extra) for extra in parsed.extras}
    return parsed


def requirement(value: Any) -> str:
    return _without_literal_secret(str(_parse_requirement(value)))


def framework(catalog: Catalog, value: Any) -> Listed:
    parsed = _parse_requirement(value)
    known = catalog.framework_named(parsed.name)
    if known is None:
        names = list(catalog.frameworks)
        fix = f"Put it under `packages`. The frameworks are {', '.join(names)}."
        aliases = [alias for row in catalog.frameworks.values() for alias in row.aliases]
        problem = f"{parsed.name!r} is not a framework that cudalock knows"
        raise Invalid(problem, did_you_mean(parsed.name, names + aliases) or fix)
    if parsed.url or parsed.marker:
        raise Invalid(f"{parsed.name} has a URL or a marker", "Put that entry under `packages`.")
    majors = [major_in_name(parsed.name), *(major_in_name(f"-{e}") for e in sorted(parsed.extras))]
    extras = tuple(sorted(extra for extra in parsed.extras if not major_in_name(f"-{extra}")))
    return Listed(known.name, str(parsed.specifier), extras, next(filter(None, majors), None))


def gpus(catalog: Catalog, value: Any) -> tuple[str, ...]:
    """Return the compute capability of each GPU that the text names, as in "V100, A100"."""
    found: list[str] = []
    for part in re.split(r"(?i)[,;/|&+]|\s(?:and|or)\s", text(value)):
        # nvidia-smi can print the memory after a name.
        if not re.fullmatch(r"(?i)\s*(\d+\s*[MG]i?B|PTX|PCIe|SSE2)?\s*", part):
            found += capabilities(catalog, part.strip())
    return tuple(sorted(set(found or capabilities(catalog, text(value))), key=numbers))


def gpu(catalog: Catalog, value: Any) -> str:
    """Return the compute capability of one GPU, from itself or from its name."""
    first, *others = gpus(catalog, value)
    if others:
        raise Invalid(f"{text(value)!r} names several GPUs", "Give each as an entry of its own.")
    return first
