"""This flow names the cause of a pasted error."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from msgspec.structs import replace

from cudalock.explain import blame, extension_errors
from cudalock.explain.availability import Availability, availability
from cudalock.explain.python_errors import unmet_requests
from cudalock.explain.runtime_errors import known_errors, runtime_errors
from cudalock.explain.symptoms import Symptom, flattened, symptoms
from cudalock.findings import Code, Finding, error, note, phrase, warning
from cudalock.indexes.cache import own_manifests
from cudalock.linking.export_rows import exports_of
from cudalock.linking.library_rows import links_of
from cudalock.manifests import link_names
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Component, KnownError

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
    explainer, places = _Explainer(catalog, platform, text), symptoms(text)

    def is_cudas(symptom: Symptom) -> bool:
        library = symptom.soname or symptom.version
        return bool(link_names.component_of(library) or link_names.owner_of(symptom.symbol))

    # A log full of other libraries' errors must not crowd out CUDA's.
    seen = sorted(places, key=is_cudas, reverse=True)
    findings = [explainer.cause(each, places[each]) for each in seen[:MOST_SYMPTOMS]]
    findings += [*runtime_errors(catalog, text), *extension_errors.measured_errors(catalog, text)]
    rows, package = catalog.known_errors.logged, partial(blame.failing_package, catalog, text)
    # One fault often shows in several lines, so a row speaks only of what is not yet explained.
    for finding in known_errors((row for row in rows if not row.is_vague), text, package):
        if all(other.code != finding.code for other in findings):
            findings.append(finding)
    if all(finding.code == Code.UNCHECKED for finding in findings):
        findings += islice(known_errors((row for row in rows if row.is_vague), text, package), 1)
    findings += unmet_requests(text, findings)
    if seen[MOST_SYMPTOMS:]:
        findings.append(warning(Code.UNCHECKED, "too-many", most=MOST_SYMPTOMS, count=len(seen)))
    if all(finding.code == Code.UNCHECKED for finding in findings):
        findings.append(error(Code.UNCHECKED, "unknown-error" if text else "empty-log"))
    return Explanation(list(dict.fromkeys(findings)), explainer.lookups)


class _Explainer:
    def __init__(self, catalog: Catalog, platform: str, text: str) -> None:
        self._text, self._package = text, ""
        self._catalog, self._links = catalog, links_of(catalog)
        has_facts = any(row.platform == platform for row in self._links.manifest.rows)
        self._platform = platform if has_facts else "linux-64"
        self.lookups: list[Availability] = []

    def cause(self, symptom: Symptom, position: int) -> Finding:
        self._package = blame.failing_package(self._catalog, self._text, position)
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
            return self._other_symbol(symbol)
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
        for finding in self._known(self._catalog.known_errors.libraries, soname):
            return replace(finding, required=soname)
        if not link_names.component_of(soname):
            return warning(Code.UNCHECKED, "other-library", required=soname)
        found = availability(self._catalog, self._platform, soname)
        who = self._package or phrase("what-needs-it")
        if soname.endswith(".so") and f"{soname}: cannot open" in self._text:
            named = {"component": self._component(soname), "package": self._package, "who": who}
            return note(Code.MISSING_LIBRARY, "bare-name", required=soname, **named)
        if not any(package.has for package in found.holders):
            return note(
                Code.MISSING_LIBRARY,
                "in-no-package",
                component=self._component(soname),
                required=soname,
                who=who,
            )
        about = self._listed(found) | {"required": soname, "who": who}
        majors = self._majors(found)
        if not about["fix"] and self._declares_its_wheels(majors):
            return note(Code.MISSING_LIBRARY, "not-installed", **about)
        if not self._package or len(majors) != 1 or self._catalog.framework_of(self._package):
            return note(Code.MISSING_LIBRARY, "in-log", **about)
        others = extension_errors.releases_without(self._catalog, self._package, soname)
        return note(Code.MISSING_LIBRARY, "of-package", others=others, major=majors[0], **about)

    def _declares_its_wheels(self, majors: list[int]) -> bool:
        builds = self._catalog.builds_named(self._package)
        return any(build.requires and build.major in majors for build in builds)

    def _majors(self, found: Availability) -> list[int]:
        wheels = (each.package for each in found.holders if each.has and each.ecosystem == "pypi")
        return sorted(set(filter(None, map(self._catalog.wheel_major, wheels))))

    def _listed(self, found: Availability) -> dict[str, object]:
        """Record a look-up, and return the values that its finding is worded from."""
        self.lookups.append(found)
        component, packages = self._component(found.soname), found.holders
        first = f"{component.title} {found.first_version}".strip()
        first = f"CUDA {found.first_release} ({first})" if found.first_release else first
        # The oldest version that has it is the nearest to what is installed.
        major, installs = blame.stated_major(self._text), []
        for each in (each for each in packages if each.has):
            own = self._catalog.wheel_major(each.package) if each.ecosystem == "pypi" else None
            command = f"{_INSTALLERS[each.ecosystem]} install {each.package}=={each.has[0]}"
            if major is None or own == major:
                installs.append(command + (f"  # only with CUDA {own}" if own else ""))
        fix = "" if installs else phrase("other-major", major=major)
        about = {"component": component, "first": first, "installs": installs, "fix": fix}
        return about | {"package": self._package}

    def _other_symbol(self, symbol: str) -> Finding:
        if re.match("cu[A-Z]|nvml[A-Z]", symbol):
            library = "libcuda" if symbol.startswith("cu") else "libnvidia-ml"
            series = exports_of(self._catalog).driver_series(library).get(symbol, "")
            rows = (row.linux for row in self._catalog.hardware.paired if row.cuda == series)
            about = {"component": "driver", "required": symbol, "driver": next(rows, "")}
            return note(Code.DRIVER_TOO_OLD, "driver-symbol", package=self._package, **about)
        for finding in self._known(self._catalog.known_errors.symbols, symbol):
            return replace(finding, required=symbol)
        for host in link_names.conventions().hosts:
            if re.match(host.symbols, symbol):
                if self._package == host.framework:
                    about = {"package": host.framework, "required": symbol}
                    return note(Code.ABI_MISMATCH, "mixed-framework", **about)
                installed = blame.stated_version(self._text, host.framework)
                return extension_errors.framework_symbol(
                    self._catalog, host.framework, symbol, self._package, installed
                )
        return warning(Code.UNCHECKED, "other-symbol", required=symbol)

    def _known(self, rows: Iterable[KnownError], name: str) -> Iterator[Finding]:
        return known_errors(rows, name, lambda _: self._package)

    def _component(self, soname: str) -> Component:
        return self._catalog.components[link_names.component_of(soname) or ""]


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
