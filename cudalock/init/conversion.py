"""This module turns an environment file into a draft spec. Whatever is left out is reported."""

import re
from dataclasses import replace

from cudalock.errors import BadInput
from cudalock.findings import Code, Place, note, phrase, warning
from cudalock.formats.read.listing import Entry, Listing
from cudalock.init import sources, stack
from cudalock.init.draft import Draft
from cudalock.inventory.files import files_inventory
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.inventory.files.environments import FileEnvironment, Machine, environments
from cudalock.manifests.catalog import TOOLKIT_WHEEL, Catalog
from cudalock.model import CPU, PLATFORMS, numbers

# Parts of the toolkit on conda channels that no component's row names.
_CONDA_PART = re.compile(
    r"cuda-(?!python|bindings|core|pathfinder).*|(lib(cu|n[pv])\w+)-(dev|static)"
)


def convert(catalog: Catalog, listings: list[Listing], python: str) -> Draft:
    """A spec holds one environment: the first with a framework, on the first platform."""
    found = [e for e in environments([listings], Machine(python)) if not e.is_incidental]
    found = [e for e in found if e.target.platform in PLATFORMS]
    if not found:
        message = f"{listings[0].file} is not for a platform that cudalock locks for"
        raise BadInput(message, f"Convert a file for one of {', '.join(PLATFORMS)}.")

    def rank(environment: FileEnvironment) -> tuple[int, bool, bool]:
        has_none = not stack.gpu_frameworks(catalog, environment.entries)
        return PLATFORMS.index(environment.target.platform), has_none, CPU in environment.variant

    first, place = min(found, key=rank), Place(listings[0].file)
    alike = [e for e in found if e.listings[0] is first.listings[0]]
    draft = Draft(stack.choose_python(catalog, alike), platform=first.target.platform)
    environment = next(e for e in alike if draft.python in e.pythons)
    builder = InventoryBuilder(
        catalog, replace(environment, pythons=(draft.python,)), is_guessing=True
    )
    _Conversion(builder, draft).run()
    if sum(len(e.pythons) for e in alike) > 1:
        draft.report(place, note(Code.UNCHECKED, "python-guessed", found=draft.python))
    others = {e.variant for e in found} | {e.target.platform for e in found}
    for name in sorted(others - {"", first.variant, draft.platform}):
        draft.report(place, warning(Code.NOT_CARRIED, "variant", found=name))
    return draft


class _Conversion:
    def __init__(self, builder: InventoryBuilder, draft: Draft) -> None:
        self._builder, self._catalog, self.draft = builder, builder.catalog, draft
        self._listing = builder.environment.listings[0]
        # Before the builder adds what they bring and settles their ranges.
        self._entries, self._conflicts = builder.written, list(builder.findings)
        self._inventory = files_inventory(builder)
        self._frameworks = stack.gpu_frameworks(self._catalog, self._entries)

    def run(self) -> None:
        draft, builder = self.draft, self._builder
        draft.framework = [stack.spelled(name, found) for name, found in self._frameworks.items()]
        chosen = [entry for found in self._frameworks.values() for entry in found]
        draft.source = "conda" if any(entry.ecosystem == "conda" for entry in chosen) else "pip"
        draft.cuda = stack.choose_cuda(builder, self._inventory, chosen, draft.source)
        draft.overrides = [
            sources.address(draft, text, Place(self._listing.file))
            for text in self._listing.overrides
        ]
        for entry in self._entries:
            if entry not in chosen:
                self._carry(entry)
            elif entry.url or (draft.source == "conda" and entry.ecosystem == "pypi"):
                draft.report(
                    entry.place,
                    note(Code.DROPPED, "other-source", found=entry, source=draft.source),
                )
        self._carry_inapplicable()
        sources.carry_indexes(draft, builder, chosen)
        sources.carry_channels(draft, builder, chosen)
        self._report_the_rest()
        if not (draft.framework or draft.packages or draft.conda_packages):
            message = f"{self._listing.file} names no package that a spec can hold"
            raise BadInput(message, "Run `cudalock init` with no file, and edit the spec.")

    def _carry(self, entry: Entry) -> None:
        is_conda, draft = entry.ecosystem == "conda", self.draft
        if is_conda and entry.name in ("python", "pip", "python_abi"):
            if entry.name != "python" and entry.specifier:
                draft.drop(entry.place, entry, phrase("lock-supplies-it"))
        elif draft.framework and (reason := self._why_needless(entry)):
            draft.drop(entry.place, entry, reason)
        elif draft.framework and self._components(entry):
            (draft.conda_packages if is_conda else draft.packages).append(entry.name)
            if entry.specifier:
                draft.report(entry.place, note(Code.DROPPED, "version", found=entry))
        elif is_conda:
            # An exported build string is one solver's choice; a pattern is the user's.
            build = f"[build='{entry.build}']" if "*" in entry.build else ""
            is_own = entry.channel and entry.completeness == "open" and entry.channel != "defaults"
            channel = f"{sources.address(draft, entry.channel, entry.place)}::" if is_own else ""
            draft.conda_packages.append(f"{channel}{entry.name} {entry.specifier}".strip() + build)
        else:
            self._carry_wheel(entry)

    def _carry_inapplicable(self) -> None:
        """`packages` takes markers; `framework` and `conda-packages` do not."""
        applying, draft = set(self._builder.environment.entries), self.draft
        for entry in self._listing.entries:
            if entry in applying or entry.is_constraint:
                continue
            if entry.ecosystem == "pypi" and not stack.is_cuda_related(self._catalog, entry.name):
                self._carry_wheel(entry)
            else:
                draft.drop(entry.place, entry, phrase("not-for-target", draft=draft))

    def _components(self, entry: Entry) -> list[str]:
        if entry.ecosystem == "conda":
            return [component.name for component in self._catalog.conda_components(entry.name)]
        component = self._catalog.wheel_component(entry.name)
        return [component.name] if component else []

    def _why_needless(self, entry: Entry) -> str:
        catalog, draft, known = self._catalog, self.draft, self._catalog.naming
        is_conda, components = entry.ecosystem == "conda", self._components(entry)
        if stack.is_part_of(catalog, entry, self._frameworks):
            return phrase("part-of-framework")
        compilers = (*known.conda_compilers, *catalog.components["nvcc"].conda, "cudatoolkit-dev")
        if is_conda and entry.name in compilers and draft.cuda != CPU:
            first = (12,) if draft.source == "conda" else (13,)
            draft.compiler = not draft.cuda or numbers(draft.cuda) >= first
            if not draft.compiler:
                draft.report(entry.place, warning(Code.NOT_CARRIED, "compiler", found=entry))
        is_toolkit = entry.name in known.conda_toolkits or _CONDA_PART.fullmatch(entry.name)
        if (is_conda and is_toolkit) or entry.name == TOOLKIT_WHEEL:
            return phrase("lock-supplies-cuda")
        rows = catalog.frameworks.values()
        if is_conda and any(entry.name in (row.conda_cpu, row.cpu_selector) for row in rows):
            return phrase("cuda-selects")
        if not components:
            return ""
        major = None if is_conda else catalog.wheel_major(entry.name)
        if draft.cuda == CPU or (major and draft.cuda and major != numbers(draft.cuda)[0]):
            return phrase("other-cuda", cuda=draft.cuda)
        supplied = stack.supplied(self._inventory, self._frameworks)
        return phrase("lock-supplies-it") if supplied.intersection(components) else ""

    def _carry_wheel(self, entry: Entry) -> None:
        name = f"{entry.name}[{','.join(sorted(entry.extras))}]".removesuffix("[]")
        text = name + entry.specifier
        if re.match(r"https?://|git\+(https?|ssh)://", entry.url):
            text = f"{name} @ {sources.address(self.draft, entry.url, entry.place)} "
        elif entry.url:
            self.draft.report(entry.place, warning(Code.NOT_CARRIED, "local-path", name=name))
        self.draft.packages.append(f"{text}; {entry.marker}" if entry.marker else text.strip())

    def _report_the_rest(self) -> None:
        draft, used = self.draft, {entry.name for entry in self._entries}
        for finding in (*self._listing.unread, *self._conflicts):
            place = Place(str(finding.file), finding.line or 1)
            draft.report(place, warning(Code.NOT_CARRIED, "unread", finding=finding))
        for entry in self._builder.constraints.values():
            if entry.name not in used:
                draft.report(entry.place, warning(Code.NOT_CARRIED, "constraint", found=entry))
        if built := [e for e in self._entries if e.build and "*" not in e.build]:
            draft.report(built[0].place, note(Code.DROPPED, "build-strings"))
        if image := self._listing.image:
            draft.report(image.place, warning(Code.NOT_CARRIED, "image", found=image.name))
