"""This module explains the dynamic loader's errors from the link facts."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from cudalock.explain import blame, extension_errors
from cudalock.explain.availability import Availability, availability
from cudalock.explain.known_errors import matching_rows
from cudalock.explain.setting import Setting
from cudalock.explain.symptoms import Symptom, symptoms
from cudalock.findings import Code, Finding, note, phrase, warning
from cudalock.linking.export_rows import exports_of
from cudalock.linking.library_rows import links_of
from cudalock.manifests import link_names
from cudalock.manifests.extensions import debian_package
from cudalock.manifests.schema import Component, KnownError

MOST_SYMPTOMS = 20
_INSTALLERS = {"pypi": "pip", "conda": "conda"}
_CONDA_PREFIX = re.compile(r"required by (/\S*(?:conda|mamba|forge|\.pixi|/envs/)\S*?)/lib/")


class LoaderErrors:
    """It explains those in one part of a log."""

    def __init__(self, setting: Setting, text: str) -> None:
        self._setting, self._text, self._package = setting, text, ""
        self._catalog, self._links = setting.catalog, links_of(setting.catalog)
        has_facts = setting.platform.startswith("linux")
        self._platform = setting.platform if has_facts else "linux-64"
        self.lookups: list[Availability] = []

    def findings(self) -> Iterator[Finding]:
        places = symptoms(self._text)
        # A log full of other libraries' errors must not crowd out CUDA's.
        seen = sorted(places, key=_is_cudas, reverse=True)
        for symptom in seen[:MOST_SYMPTOMS]:
            self._package = blame.failing_package(self._catalog, self._text, places[symptom])
            if symptom.symbol:
                yield self._symbol(symptom.symbol, symptom.soname or symptom.version)
            elif symptom.soname:
                yield self._library(symptom.soname)
            else:
                yield self._version(symptom.version, places[symptom])
        if len(seen) > MOST_SYMPTOMS:
            yield warning(Code.UNCHECKED, "too-many", most=MOST_SYMPTOMS, count=len(seen))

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
        who = self._package or phrase("what-needs-it")
        if not link_names.component_of(soname):
            return self._other_library(soname)
        found = availability(self._catalog, self._platform, soname)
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
        if holder := self._setting.holder_of(soname):
            about |= {"holder": holder, "where": self._setting.where, "fix": ""}
            return note(Code.MISSING_LIBRARY, "is-there", **about)
        if not about["fix"] and self._declares_its_wheels(majors):
            return note(Code.MISSING_LIBRARY, "not-installed", **about)
        if not self._package or len(majors) != 1 or self._catalog.framework_of(self._package):
            return note(Code.MISSING_LIBRARY, "in-log", **about)
        others = extension_errors.releases_without(self._catalog, self._package, soname)
        return note(Code.MISSING_LIBRARY, "of-package", others=others, major=majors[0], **about)

    def _other_library(self, soname: str) -> Finding:
        who = self._package or phrase("the-program")
        about = {"package": self._package, "who": who, "required": soname}
        if debian := debian_package(soname):
            return note(Code.SYSTEM_LIBRARY, "in-log", debian=debian, **about)
        if python := re.match(r"libpython(3\.\d+)", soname):
            return note(Code.ABI_MISMATCH, "other-python", python=python[1], **about)
        return warning(Code.UNCHECKED, "other-library", required=soname)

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
        major, installs = self._setting.cuda_major, []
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
        framework = self._framework_with(symbol)
        if not framework:
            return warning(Code.UNCHECKED, "other-symbol", required=symbol)
        if self._package == framework:
            return note(Code.ABI_MISMATCH, "mixed-framework", package=framework, required=symbol)
        installed = self._setting.version_of(framework)
        return extension_errors.framework_symbol(
            self._catalog, framework, symbol, self._package, installed
        )

    def _framework_with(self, symbol: str) -> str:
        """Name the framework that should have supplied the symbol, or return ""."""
        hosts = link_names.conventions().hosts
        for host in hosts:
            if re.match(host.symbols, symbol):
                return host.framework
        if self._package and symbol.startswith("_Z"):
            # A framework also exports the C++ libraries that are built into it.
            callers = blame.packages_before(self._catalog, self._text, len(self._text))
            for host in hosts:
                if host.framework in callers and host.framework != self._package:
                    return host.framework
        return ""

    def _known(self, rows: Iterable[KnownError], name: str) -> Iterator[Finding]:
        return matching_rows(self._setting, rows, name, package=self._package)

    def _component(self, soname: str) -> Component:
        return self._catalog.components[link_names.component_of(soname) or ""]

    def _version(self, version: str, position: int) -> Finding:
        if link_names.component_of(version):
            return note(Code.FAKE_SONAME, "in-log", required=version)
        if version.startswith("GLIBC_"):
            required = version.removeprefix("GLIBC_")
            return note(Code.ABI_MISMATCH, "glibc", component="glibc", required=required)
        if not version.startswith(("GLIBCXX_", "CXXABI_", "GCC_")):
            return warning(Code.UNCHECKED, "other-version", required=version)
        loaded = self._text[max(position - 1000, 0) : position].rstrip(": ").rpartition(" ")[2]
        prefix = _CONDA_PREFIX.search(self._text, position, position + 1000)
        if prefix and loaded.startswith("/") and not loaded.startswith(prefix[1]):
            about = {"required": version, "found": loaded, "prefix": prefix[1]}
            return note(Code.SHADOWED_LIBRARY, "systems-libstdcxx", **about)
        return note(Code.ABI_MISMATCH, "libstdcxx", required=version)


def _is_cudas(symptom: Symptom) -> bool:
    library = symptom.soname or symptom.version
    return bool(link_names.component_of(library) or link_names.owner_of(symptom.symbol))
