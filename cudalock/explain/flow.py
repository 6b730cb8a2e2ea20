"""This flow names the cause of a pasted error."""

import re
from dataclasses import dataclass, field

from cudalock.explain.availability import Availability, availability
from cudalock.explain.runtime_errors import runtime_errors
from cudalock.explain.symptoms import Symptom, flattened, symptoms
from cudalock.findings import Code, Finding, error, note, warning
from cudalock.indexes.cache import own_manifests
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.links import links_of
from cudalock.manifests.schema import Component

MOST_SYMPTOMS = 20
_INSTALLERS = {"pypi": "pip", "conda": "conda"}


@dataclass
class Explanation:
    # Causes are notes. What could not be explained is `unchecked`.
    findings: list[Finding] = field(default_factory=list)
    lookups: list[Availability] = field(default_factory=list)


def explain(log: str) -> Explanation:
    """If nothing in the log is recognised, one finding is an error."""
    text, catalog = flattened(log), Catalog(own_manifests())
    platform = "linux-aarch64" if re.search("aarch64|sbsa", text) else "linux-64"
    explainer = _Explainer(catalog, platform)

    def is_cudas(symptom: Symptom) -> bool:
        library = symptom.soname or symptom.version
        return bool(link_names.component_of(library) or link_names.owner_of(symptom.symbol))

    # A log full of other libraries' errors must not crowd out CUDA's.
    seen = sorted(symptoms(text), key=is_cudas, reverse=True)
    findings = [*map(explainer.cause, seen[:MOST_SYMPTOMS]), *runtime_errors(catalog, text)]
    if seen[MOST_SYMPTOMS:]:
        findings.append(warning(Code.UNCHECKED, "too-many", most=MOST_SYMPTOMS, count=len(seen)))
    if all(finding.code == Code.UNCHECKED for finding in findings):
        only = "Linux" if re.search(r"\.dll\b|DLL load failed|\.dylib\b", text) else ""
        findings.append(error(Code.UNCHECKED, "unknown-error" if text else "empty-log", only=only))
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
            component = self._component(soname or "libcudnn")
            return note(Code.MISSING_SYMBOL, "private", component=component, required=symbol)
        if not soname:
            return _other_symbol(symbol)
        found = availability(self._catalog, self._platform, soname, symbol)
        if not any(package.has for package in found.holders):
            return warning(Code.UNCHECKED, "unknown-symbol", required=symbol, found=soname)
        return note(
            Code.MISSING_SYMBOL, "in-log", required=symbol, found=soname, **self._listed(found)
        )

    def _library(self, soname: str) -> Finding:
        if link_names.is_driver(soname):
            return note(Code.NO_DRIVER, "driver-library", component="driver", required=soname)
        if host := link_names.host_of(soname):
            return note(
                Code.ABI_MISMATCH, "framework-library", package=host.framework, required=soname
            )
        for row in self._catalog.known_errors.libraries:
            if re.match(row.pattern, soname):
                return note(row.code, row.message, required=soname)
        if not link_names.component_of(soname):
            return warning(Code.UNCHECKED, "other-library", required=soname)
        found = availability(self._catalog, self._platform, soname)
        if not any(package.has for package in found.holders):
            return note(
                Code.MISSING_LIBRARY,
                "in-no-package",
                component=self._component(soname),
                required=soname,
            )
        return note(Code.MISSING_LIBRARY, "in-log", required=soname, **self._listed(found))

    def _listed(self, found: Availability) -> dict[str, object]:
        """Record a look-up, and return the values that its finding is worded from."""
        self.lookups.append(found)
        component, packages = self._component(found.soname), found.holders
        first = f"{component.title} {found.first_version}".strip()
        first = f"CUDA {found.first_release} ({first})" if found.first_release else first
        # The oldest version that has it is the nearest to what is installed.
        installs = [
            f"{_INSTALLERS[p.ecosystem]} install {p.package}=={p.has[0]}" for p in packages if p.has
        ]
        return {"component": component, "first": first, "packages": packages, "installs": installs}

    def _component(self, soname: str) -> Component:
        return self._catalog.components[link_names.component_of(soname) or ""]


def _other_symbol(symbol: str) -> Finding:
    if re.match("cu[A-Z]|nvml[A-Z]", symbol):
        return note(Code.DRIVER_TOO_OLD, "driver-symbol", component="driver", required=symbol)
    for host in link_names.conventions().hosts:
        if re.match(host.symbols, symbol):
            return note(
                Code.ABI_MISMATCH, "framework-symbol", package=host.framework, required=symbol
            )
    return warning(Code.UNCHECKED, "other-symbol", required=symbol)


def _version(version: str) -> Finding:
    if link_names.component_of(version):
        return note(Code.FAKE_SONAME, "in-log", required=version)
    if version.startswith("GLIBC_"):
        return note(
            Code.ABI_MISMATCH, "glibc", component="glibc", required=version.removeprefix("GLIBC_")
        )
    if version.startswith(("GLIBCXX_", "CXXABI_")):
        return note(Code.ABI_MISMATCH, "libstdcxx", required=version)
    return warning(Code.UNCHECKED, "other-version", required=version)
