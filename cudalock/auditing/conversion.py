"""An environment file as a draft spec. Whatever is left out is reported."""

import re
from dataclasses import replace

from packaging.requirements import Requirement

from cudalock.auditing import conversion_stack as stack
from cudalock.auditing import indexes
from cudalock.auditing.conda_side import conda_framework, toolkit_names
from cudalock.auditing.draft import Draft
from cudalock.auditing.environments import Machine, environments
from cudalock.auditing.judge import take_inventory
from cudalock.auditing.survey import Survey
from cudalock.errors import BadInput
from cudalock.manifests.catalog import TOOLKIT_WHEEL, Catalog
from cudalock.manifests.dependencies import dependencies
from cudalock.model import CPU, PLATFORMS, Severity, numbers
from cudalock.net.http import without_credentials
from cudalock.pypi.pages import default_index
from cudalock.readers.listing import Entry, Listing, Place
from cudalock.spec import values
from cudalock.spec.model import DEFAULT_CHANNELS
from cudalock.spec.table import Invalid

NOT_CARRIED = "not-carried"
# Parts of the toolkit on conda channels that no component's row names.
_CONDA_PART = re.compile(
    r"cuda-(?!python|bindings|core|pathfinder).*|(lib(cu|n[pv])\w+)-(dev|static)"
)


def convert(catalog: Catalog, listings: list[Listing], python: str) -> Draft:
    found = [e for e in environments([listings], Machine(python)) if not e.is_incidental]
    found = [e for e in found if e.target.platform in PLATFORMS]
    if not found:
        raise BadInput(f"{listings[0].file} is not for a platform that cudalock locks for")
    first = min(found, key=lambda e: PLATFORMS.index(e.target.platform))
    alike = [e for e in found if e.listings == first.listings]
    choice = stack.choose_python(catalog, alike)
    environment = next(e for e in alike if choice in e.pythons)
    survey = Survey(catalog, replace(environment, pythons=(choice,)), is_guessing=True)
    conversion = _Conversion(survey, Draft(choice, platform=environment.target.platform))
    conversion.run()
    place = Place(listings[0].file)
    if sum(len(e.pythons) for e in alike) > 1:
        message = f"the file does not settle the Python version, so {choice} is a guess"
        conversion.report(place, "unchecked", "note", message, "Change `python` if it is wrong.")
    others = (
        e.variant if e.variant != first.variant else e.target.platform
        for e in found
        if e.listings != first.listings
    )
    for name in dict.fromkeys(others):
        conversion.lose(place, name, "Add its packages to the spec, or under [environments].")
    return conversion.draft


class _Conversion:
    def __init__(self, survey: Survey, draft: Draft) -> None:
        self._survey, self._catalog, self.draft = survey, survey.catalog, draft
        self._listing = survey.environment.listings[0]
        # Before the survey adds what they bring and settles their ranges.
        self._entries = list(survey.entries.values())
        self._inventory = take_inventory(survey)
        self._frameworks = stack.gpu_frameworks(self._catalog, self._entries)

    def run(self) -> None:
        draft, survey = self.draft, self._survey
        draft.findings += [f for f in survey.findings if f.code == "unsatisfiable"]
        for finding in self._listing.unread:
            place = Place(str(finding.file), finding.line or 1)
            self.report(
                place, NOT_CARRIED, "warning", finding.message, "Add it to the spec by hand."
            )
        draft.framework = [stack.spelled(name, found) for name, found in self._frameworks.items()]
        chosen = [entry for found in self._frameworks.values() for entry in found]
        draft.source = "conda" if any(entry.ecosystem == "conda" for entry in chosen) else "pip"
        draft.cuda = stack.choose_cuda(survey, self._inventory, chosen, draft.source)
        applying = set(survey.environment.entries)
        elsewhere = [e for e in self._listing.entries if e not in applying and not e.is_constraint]
        for entry in self._entries:
            if entry not in chosen:
                self._carry(entry)
            elif entry.url or (draft.source == "conda" and entry.ecosystem == "pypi"):
                message = f"{entry} now comes from {draft.source}, like the other frameworks"
                self.report(entry.place, "dropped", "note", message, "")
        for entry in elsewhere:
            if entry.ecosystem == "pypi" and not stack.is_cuda_related(self._catalog, entry.name):
                self._carry_wheel(entry)
            else:
                self.drop(
                    entry, f"it does not apply to {draft.platform} with Python {draft.python}"
                )
        self._carry_sources(chosen)
        self._carry_channels(chosen)
        self._report_the_rest()
        if not (draft.framework or draft.packages or draft.conda_packages):
            message = f"{self._listing.file} names no package that a spec can hold"
            raise BadInput(message, "Run `cudalock init` with no file, and edit the spec.")

    def report(self, place: Place, code: str, severity: Severity, message: str, fix: str) -> None:
        self.draft.findings.append(place.finding(code, severity, message, fix))

    def drop(self, entry: Entry, reason: str) -> None:
        self.report(entry.place, "dropped", "note", f"{entry} is dropped: {reason}", "")

    def lose(self, place: Place, what: str, fix: str) -> None:
        self.report(place, NOT_CARRIED, "warning", f"{what} is not carried over", fix)

    def _carry(self, entry: Entry) -> None:
        is_conda, draft = entry.ecosystem == "conda", self.draft
        if is_conda and entry.name in ("python", "pip", "python_abi"):
            if entry.name != "python" and entry.specifier:
                self.drop(entry, "the lock supplies it")
        elif draft.framework and (reason := self._why_needless(entry)):
            self.drop(entry, reason)
        elif draft.framework and self._components(entry):
            (draft.conda_packages if is_conda else draft.packages).append(entry.name)
            if entry.specifier:
                message = f"{entry} loses its version: the lock picks one that fits the rest"
                self.report(entry.place, "dropped", "note", message, "")
        elif is_conda:
            # An exported build string is one solver's choice; a pattern is the user's.
            build = f"[build='{entry.build}']" if "*" in entry.build else ""
            is_own = entry.channel and entry.coverage == "open" and entry.channel != "defaults"
            channel = f"{without_credentials(entry.channel)}::" if is_own else ""
            draft.conda_packages.append(f"{channel}{entry.name} {entry.specifier}".strip() + build)
        else:
            self._carry_wheel(entry)

    def _components(self, entry: Entry) -> list[str]:
        if entry.ecosystem == "conda":
            return [component.name for component in self._catalog.conda_components(entry.name)]
        component = self._catalog.wheel_component(entry.name)
        return [component.name] if component else []

    def _why_needless(self, entry: Entry) -> str:
        catalog, draft, known = self._catalog, self.draft, dependencies()
        is_conda, components = entry.ecosystem == "conda", self._components(entry)
        if stack.is_part_of(catalog, entry, self._frameworks):
            return "it comes with its framework"
        compilers = (*known.conda_compilers, *catalog.components["nvcc"].conda, "cudatoolkit-dev")
        if is_conda and entry.name in compilers and draft.cuda != CPU:
            first = (12,) if draft.source == "conda" else (13,)
            draft.compiler = not draft.cuda or numbers(draft.cuda) >= first
            if not draft.compiler:
                fix = 'compiler = true needs CUDA 12 with source = "conda", or CUDA 13.'
                self.lose(entry.place, f"the nvcc of {entry}", fix)
        is_toolkit = entry.name in toolkit_names(catalog) or _CONDA_PART.fullmatch(entry.name)
        if (is_conda and is_toolkit) or entry.name == TOOLKIT_WHEEL:
            return "the lock supplies the CUDA that the frameworks need"
        if is_conda and entry.name in known.conda_cpu and conda_framework(catalog, entry.name):
            return "`cuda` selects the build"
        if not components:
            return ""
        major = None if is_conda else catalog.wheel_major(entry.name)
        if draft.cuda == CPU or (major and draft.cuda and major != numbers(draft.cuda)[0]):
            return f'it does not go with cuda = "{draft.cuda}"'
        supplied = stack.supplied(self._inventory, self._frameworks)
        return "the lock supplies it" if supplied.intersection(components) else ""

    def _carry_wheel(self, entry: Entry) -> None:
        requirement = Requirement(entry.name)
        requirement.extras = set(entry.extras)
        text = f"{requirement}{entry.specifier}"
        if re.match(r"https?://|git\+(https?|ssh)://", entry.url):
            text = f"{requirement} @ {self._address(entry.url, entry.place)} "
        elif entry.url:
            fix = (
                f"The spec takes {entry.name} from the index; remove it if that is another package."
            )
            self.lose(entry.place, f"the local path of {entry.name}", fix)
        self.draft.packages.append(f"{text}; {entry.marker}" if entry.marker else text.strip())
        index = entry.sources.index if entry.sources and entry.coverage == "open" else ""
        if index and not entry.url and (url := self._index(index, entry.place)):
            self.draft.package_indexes[entry.name] = url

    def _address(self, url: str, place: Place) -> str:
        if without_credentials(url) != url:
            self.lose(place, f"the password in {url}", "Put it in ~/.netrc.")
        return without_credentials(url)

    def _index(self, url: str, place: Place) -> str:
        if url.rstrip("/") == default_index().rstrip("/"):
            return ""
        try:
            return values.url(self._address(url, place))
        except Invalid:
            self.lose(place, f"the index {url}", "A spec takes only http(s) indexes.")
            return ""

    def _carry_sources(self, chosen: list[Entry]) -> None:
        draft, survey, place = self.draft, self._survey, Place(self._listing.file)
        shared = self._listing.sources
        if draft.source == "pip":
            address = stack.pytorch_index(survey, chosen, draft.cuda)
            draft.pytorch_index = (
                self._index(address, place) if isinstance(address, str) else address
            )
        for url in shared.urls:
            place = self._listing.mentions.get(url, Place(self._listing.file))
            if indexes.variants_in((url,)) or indexes.has_all_variants(url):
                if not draft.pytorch_index:
                    self.report(
                        place, "dropped", "note", f"{url} is dropped: no build needs it", ""
                    )
            elif url == shared.index:
                draft.index_url = self._index(url, place)
            elif url.rstrip("/") != default_index().rstrip("/"):
                fix = 'Name each package that comes from it: index.packages = { name = "URL" }.'
                self.lose(place, f"the source {url}", fix)

    def _carry_channels(self, chosen: list[Entry]) -> None:
        listing, own = self._listing, dependencies().channel.name
        named = [entry.channel for entry in chosen if entry.coverage == "open"]
        # Listed after its rivals, a framework's own channel would never be used.
        names = sorted(filter(None, (*listing.channels, *named)), key=lambda name: name != own)
        channels: list[str] = []
        stand_ins: tuple[str, ...] = ()
        for name in dict.fromkeys(names):
            place = listing.mentions.get(name, Place(listing.file))
            try:
                channels.append(values.channel(self._address(name, place)))
            except Invalid as problem:
                stand_ins = DEFAULT_CHANNELS
                fix = f"{stand_ins[0]} stands in for it, as {problem}. {problem.fix}"
                self.lose(place, f"the channel {name}", fix)
        channels = [name for name in dict.fromkeys((*channels, *stand_ins)) if name != "nodefaults"]
        self.draft.channels = channels if tuple(channels) != DEFAULT_CHANNELS else []

    def _report_the_rest(self) -> None:
        used = {entry.name for entry in self._entries}
        for entry in self._survey.constraints.values():
            if entry.name not in used:
                fix = "If the package is installed, add it to `packages`."
                self.lose(entry.place, f"the constraint {entry}", fix)
        built = [e for e in self._entries if e.build and "*" not in e.build]
        if built:
            message = f"the build strings of {len(built)} conda packages are dropped"
            self.report(built[0].place, "dropped", "note", message, "")
        if image := self._listing.image:
            self.lose(image.place, f"the base image {image.name}", "The lock brings CUDA itself.")
