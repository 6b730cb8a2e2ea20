"""Naming the cause of a pasted error."""

import re
from dataclasses import dataclass, field

from cudalock.explain.availability import Availability, availability
from cudalock.explain.runtime_errors import runtime_errors
from cudalock.explain.symptoms import Symptom, flattened, symptoms
from cudalock.findings import Code, Finding
from cudalock.indexes.cache import own_manifests
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.links import links_of

MOST_SYMPTOMS = 20
_DOCTOR = "`cudalock doctor` shows which copy wins, and why"
_FORCE = "`cudalock run -- COMMAND` makes the environment's copy win"


@dataclass
class Explanation:
    # Causes are notes. What could not be explained is `unchecked`.
    findings: list[Finding] = field(default_factory=list)
    lookups: list[Availability] = field(default_factory=list)


def explain(log: str) -> Explanation:
    """If nothing in the log is recognised, one finding is an error."""
    text, catalog = flattened(log), Catalog(own_manifests())
    explainer = _Explainer(
        catalog, "linux-aarch64" if re.search("aarch64|sbsa", text) else "linux-64"
    )
    seen = list(symptoms(text))
    # A log full of other libraries' errors must not crowd out CUDA's.
    seen.sort(
        key=lambda s: (
            not (link_names.component_of(s.soname or s.version) or link_names.owner_of(s.symbol))
        )
    )
    findings = [*map(explainer.cause, seen[:MOST_SYMPTOMS]), *runtime_errors(catalog, text)]
    if seen[MOST_SYMPTOMS:]:
        message = f"only the first {MOST_SYMPTOMS} of {len(seen)} loader errors are explained"
        findings.append(Finding(Code.UNCHECKED, "warning", message, "Fix these, and try again."))
    if all(finding.code == Code.UNCHECKED for finding in findings):
        message = (
            "no CUDA error that cudalock knows is in this text" if text else "the log is empty"
        )
        if re.search(r"\.dll\b|DLL load failed|\.dylib\b", text):
            message += "; link checks are for Linux"
        fix = "Paste the whole error, with no line broken mid-word, or run `cudalock doctor`."
        findings.append(Finding(Code.UNCHECKED, "error", message, fix))
    return Explanation(list(dict.fromkeys(findings)), explainer.lookups)


class _Explainer:
    def __init__(self, catalog: Catalog, platform: str) -> None:
        self._catalog, self._links = catalog, links_of(catalog)
        has_facts = any(row.platform == platform for row in self._links.manifest.rows)
        self._platform = platform if has_facts else "linux-64"
        self.lookups: list[Availability] = []

    def cause(self, symptom: Symptom) -> Finding:
        if symptom.symbol:
            return self._symbol(symptom.symbol, symptom.soname or symptom.version)
        return self._library(symptom.soname) if symptom.soname else _version(symptom.version)

    def _symbol(self, symbol: str, soname: str) -> Finding:
        if not link_names.component_of(soname):
            owner, soname = link_names.owner_of(symbol), ""
            if owner:
                known = self._links.libraries_naming(symbol)
                soname = owner.files if owner.files in known or not known else known[0]
        if symbol.startswith("_Z") and (soname or re.match(r"_Z[A-Z]*5cudnn", symbol)):
            title = self._title(soname or "libcudnn")
            message = f"{symbol} is private to one {title} release, so parts of two were loaded"
            return Finding(Code.MISSING_SYMBOL, "note", message, f"Keep one: {_DOCTOR}; {_FORCE}.")
        if not soname:
            return _other_symbol(symbol)
        found = availability(self._catalog, self._platform, soname, symbol)
        if not any(holder.has for holder in found.holders):
            message = f"no copy of {soname} that cudalock knows has {symbol}"
            return Finding(Code.UNCHECKED, "warning", message, "Run `cudalock manifests links`.")
        title = self._title(soname)
        message = f"{symbol} is missing from the {soname} that was loaded"
        fix = f"If one is installed, another {title} comes first.\n{_DOCTOR}.\n{_FORCE}."
        return self._listed(Code.MISSING_SYMBOL, message, found, fix)

    def _library(self, soname: str) -> Finding:
        if link_names.is_driver(soname):
            message = f"{soname} comes with the NVIDIA driver, and from no wheel or conda package"
            fix = "Install the driver; a container needs `--gpus all`. Never use a toolkit's stub."
            return Finding(Code.NO_DRIVER, "note", message, fix)
        if host := link_names.host_of(soname):
            message = f"{soname} comes with some builds of {host.framework}, and none is loaded"
            fix = f"Import {host.framework} first; if that fails too, rebuild the extension for it."
            return Finding(Code.ABI_MISMATCH, "note", message, fix)
        if soname.startswith("libnvinfer"):
            message = f"{soname} is TensorRT's, which TensorFlow and ONNX Runtime can run without"
            return Finding(
                Code.MISSING_LIBRARY, "note", message, "Ignore it, unless you use TensorRT."
            )
        if not link_names.component_of(soname):
            return Finding(
                Code.UNCHECKED,
                "warning",
                f"{soname} is missing, and is not a CUDA library that cudalock knows",
            )
        found = availability(self._catalog, self._platform, soname)
        if not any(holder.has for holder in found.holders):
            message = f"{soname} is a {self._title(soname)} library that no known package has"
            fix = "Use a build for a newer CUDA, or run `cudalock manifests links`."
            return Finding(Code.MISSING_LIBRARY, "note", message, fix)
        fix = f"If one is installed, it is not on the search path.\n{_FORCE}."
        return self._listed(Code.MISSING_LIBRARY, f"the loader did not find {soname}", found, fix)

    def _listed(self, code: Code, problem: str, found: Availability, fix: str) -> Finding:
        self.lookups.append(found)
        first = f"{self._title(found.soname)} {found.first_version}".strip()
        first = f"CUDA {found.first_release} ({first})" if found.first_release else first
        lines = [
            f"{problem}. The first release known to have it is {first}.",
            *map(str, found.holders),
        ]
        return Finding(code, "note", "\n".join(lines), f"{_installs(found)}\n{fix}")

    def _title(self, soname: str) -> str:
        return self._catalog.components[link_names.component_of(soname) or ""].title


def _installs(found: Availability) -> str:
    """The oldest version of each package that has it, which is nearest to what is installed."""
    installers = {"pypi": "pip", "conda": "conda"}
    commands = [
        f"  {installers[holder.ecosystem]} install {holder.package}=={holder.has[0]}"
        for holder in found.holders
        if holder.has
    ]
    return "\n".join(["Install one of these, for your installer and your CUDA major:", *commands])


def _other_symbol(symbol: str) -> Finding:
    if re.match("cu[A-Z]|nvml[A-Z]", symbol):
        message = f"{symbol} is the driver's, and the driver that was loaded is too old to have it"
        return Finding(
            Code.DRIVER_TOO_OLD, "note", message, "Upgrade the driver, or use an older CUDA."
        )
    for host in link_names.conventions().hosts:
        if re.match(host.symbols, symbol):
            message = (
                f"{symbol} is {host.framework}'s: the extension that needs it was built for "
                f"another version or build of {host.framework}, or for another C++ ABI"
            )
            fix = (
                "Install the matching build, or rebuild it with `pip install --no-build-isolation`."
            )
            return Finding(Code.ABI_MISMATCH, "note", message, fix)
    return Finding(Code.UNCHECKED, "warning", f"{symbol} is missing, and is not a symbol of CUDA's")


def _version(version: str) -> Finding:
    if link_names.component_of(version):
        message = f"the file that was loaded as {version} is another version under that name"
        fix = f"Remove the symlink or copy, and install the real {version}; {_DOCTOR}."
        return Finding(Code.FAKE_SONAME, "note", message, fix)
    if version.startswith("GLIBC_"):
        message = (
            f"a binary needs glibc {version.removeprefix('GLIBC_')}, and this system's is older"
        )
        fix = (
            "Set glibc under [machine] to what `ldd --version` prints, and run `cudalock resolve`."
        )
        return Finding(Code.ABI_MISMATCH, "note", message, fix)
    if version.startswith(("GLIBCXX_", "CXXABI_")):
        message = f"a binary needs {version}, and the libstdc++ that was loaded is older"
        fix = "In a conda prefix, run `conda install libstdcxx`; elsewhere, load a newer GCC."
        return Finding(Code.ABI_MISMATCH, "note", message, fix)
    return Finding(Code.UNCHECKED, "warning", f"version {version} is missing, and is not CUDA's")
