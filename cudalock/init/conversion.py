"""This module turns an environment file into a draft spec. Whatever is left out is reported."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.findings import Code, Place, note, phrase, warning
from cudalock.formats.read.listing import Entry, Listing, holds
from cudalock.init import history, index_options, requested, stack
from cudalock.init.draft import Draft
from cudalock.init.python_choice import choose_python
from cudalock.inventory.files import files_inventory
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.inventory.files.environments import FileEnvironment, StatedMachine, environments
from cudalock.lockfile import PREFIX
from cudalock.manifests.catalog import TOOLKIT_WHEEL, Catalog
from cudalock.model import CPU, PLATFORMS, numbers
from cudalock.spec import values
from cudalock.spec.location import FOREIGN_LOCKS
from cudalock.spec.table import Invalid

# Parts of the toolkit on conda channels that no component's row names.
_CONDA_PART = re.compile(
    r"cuda-(?!python|bindings|core|pathfinder).*|(lib(cu|n[pv])\w+)-(dev|static)"
)
_GPU_VARIANT = re.compile(
    r"(?:extra|environment) (?!.*(?:cpu|no-|rocm|amd)).*(gpu|cuda|\bcu-?\d\d)"
)


def _candidates(listings: list[Listing], python: str) -> list[FileEnvironment]:
    found = [e for e in environments([listings], StatedMachine(python)) if not e.is_incidental]
    found = [e for e in found if e.target.platform in PLATFORMS]
    if not found:
        message = f"{listings[0].file} is not for a platform that cudalock locks for"
        raise BadInput(message, f"Convert a file for one of {', '.join(PLATFORMS)}.")
    return found


def choose_environment(
    catalog: Catalog, listings: list[Listing], python: str, draft: Draft
) -> FileEnvironment:
    """Return the environment that is most plainly meant for a GPU.

    The draft gets its Python, and the date of the file's history if the file needs one.
    """

    def rank(environment: FileEnvironment) -> tuple[int, bool, bool, bool]:
        has_none = not stack.gpu_frameworks(catalog, environment.entries)
        is_for_gpu = _GPU_VARIANT.search(environment.variant)
        platform = PLATFORMS.index(environment.target.platform)
        return platform, not is_for_gpu, has_none, CPU in environment.variant

    found = _candidates(listings, python)
    first = min(found, key=rank)
    listing, place = first.listings[0], Place(listings[0].file)
    alike = [e for e in found if e.listings[0] is listing]
    if _leaves_versions_open(first) and (day := history.date_if_old(Path(listing.file))):
        draft.exclude_newer = day
        draft.report(place, note(Code.UNCHECKED, "dated", found=day))
    draft.python = choose_python(catalog, alike, draft.exclude_newer)
    if sum(len(each.pythons) for each in alike) > 1:
        draft.report(place, note(Code.UNCHECKED, "python-guessed", found=draft.python))
    return next(e for e in alike if draft.python in e.pythons)


def _leaves_versions_open(environment: FileEnvironment) -> bool:
    listing = environment.listings[0]
    if listing.is_lock or any(Path(listing.file).with_name(n).is_file() for n in FOREIGN_LOCKS):
        return False
    pinned = {entry.name for entry in environment.entries if entry.version or entry.url}
    return any(entry.name not in {*pinned, "python", "pip"} for entry in environment.entries)


def convert(catalog: Catalog, listings: list[Listing], python: str, folder: Path) -> Draft:
    """Paths in the draft are relative to the folder."""
    found, draft = _candidates(listings, python), Draft(python)
    environment = choose_environment(catalog, listings, python, draft)
    listing = environment.listings[0]
    draft.platform, draft.glibc = environment.target.platform, listing.glibc
    draft.driver, draft.gpus = listing.driver, list(listing.gpus)
    environment = replace(environment, pythons=(draft.python,))
    _Conversion(InventoryBuilder(catalog, environment, is_guessing=True), draft, folder).run()
    report_gpu_choice(catalog, draft, environment.entries)
    others = {e.variant for e in found} | {e.target.platform for e in found}
    for name in sorted(others - {"", environment.variant, draft.platform}):
        draft.report(Place(listing.file), warning(Code.NOT_CARRIED, "variant", found=name))
    return draft


def report_gpu_choice(catalog: Catalog, draft: Draft, entries: Sequence[Entry]) -> None:
    """Where a file has several frameworks, say which got the GPU, and how to change that."""
    places: dict[str, Place] = {}
    for entry in entries:
        row = catalog.framework_by_any_name(entry.ecosystem, entry.name)
        if row and not (row.companion_of or row.any_cuda or entry.is_constraint):
            places.setdefault(row.name, entry.place)
    on_the_cpu = stack.left_on_the_cpu(catalog, draft.packages, draft.conda_packages)
    on_the_gpu = [name for name in places if name not in on_the_cpu]
    if len(places) < 2 or not on_the_gpu or draft.cuda == CPU:
        return
    for name in places:
        if name in on_the_cpu:
            finding = note(Code.CPU_BUILD, "left-on-the-cpu", package=name, names=on_the_gpu)
            draft.report(places[name], finding)
        elif name != on_the_gpu[0] and catalog.frameworks[name].cpu:
            finding = note(Code.CUDA_BUILD, "both-on-the-gpu", package=name, other=on_the_gpu[0])
            draft.report(places[name], finding)


class _Conversion:
    def __init__(self, builder: InventoryBuilder, draft: Draft, folder: Path) -> None:
        self._folder = folder
        self._builder, self._catalog, self.draft = builder, builder.catalog, draft
        self._listing = builder.environment.listings[0]
        # Before the builder adds what they bring and settles their ranges.
        self._entries, self._conflicts = builder.written, list(builder.findings)
        self._inventory = files_inventory(builder)
        has_image = bool(self._inventory.system.release)
        self._frameworks = stack.gpu_frameworks(self._catalog, self._entries, has_image=has_image)
        manifest = requested.manifest_of(builder.environment)
        self._overrides = (manifest or self._listing).overrides
        # Each entry that the user asked for, with the requirement as they wrote it.
        self._asked = {entry: entry for entry in self._entries}
        if self._listing.is_lock:
            asked = manifest.entries if manifest else self._listing.requested
            self._asked = requested.as_requested(self._entries, asked)

    def run(self) -> None:
        draft, builder, asked = self.draft, self._builder, self._asked
        chosen = [entry for found in self._frameworks.values() for entry in found]
        draft.source = "conda" if any(entry.ecosystem == "conda" for entry in chosen) else "pip"
        cuda = stack.choose_cuda(builder, self._inventory, chosen, draft.source)
        draft.cuda, draft.is_cuda_guessed = cuda.version, not cuda.is_stated
        draft.framework = [
            stack.spelled(name, [asked[e] for e in found if e in asked and not e.url])
            for name, found in self._frameworks.items()
        ]
        for entry in self._entries:
            if entry.url:
                # Whoever asked for it, an index may have another project of its name.
                self._carry_wheel(asked.get(entry, entry), draft.packages)
            elif (
                cuda.keeps_conda_toolkit and entry.ecosystem == "conda" and self._components(entry)
            ):
                draft.conda_packages.append(f"{entry.name} {entry.specifier}".strip())
            elif entry not in chosen and entry in asked:
                self._carry(asked[entry])
            elif entry in chosen and draft.source == "conda" and entry.ecosystem == "pypi":
                draft.report(
                    entry.place,
                    note(Code.DROPPED, "other-source", found=entry, source=draft.source),
                )
        needs_cudnn = any("cudnn" in self._catalog.frameworks[n].needs for n in self._frameworks)
        if cuda.keeps_conda_toolkit and needs_cudnn and ("conda", "cudnn") not in builder.entries:
            draft.conda_packages.append("cudnn")
        self._carry_overrides()
        self._carry_constraints()
        self._carry_locked_pins()
        self._carry_activation()
        self._carry_inapplicable()
        index_options.IndexCarrier(draft, builder, self._folder).carry(chosen, asked.values())
        index_options.carry_channels(draft, builder, chosen)
        self._report_the_rest()
        if not (draft.framework or draft.packages or draft.conda_packages):
            message = f"{self._listing.file} names no package that a spec can hold"
            raise BadInput(message, "Run `cudalock init` with no file, and edit the spec.")

    def _carry_overrides(self) -> None:
        draft, target = self.draft, self._builder.environment.target
        applying = {entry.name for entry in self._overrides if holds(entry.marker, target)}
        for entry in self._overrides:
            if entry.name in applying:
                self._carry_wheel(replace(entry, is_editable=False), draft.overrides)
            elif entry.name not in draft.exclude:
                # To uv, an override that does not apply removes the requirement.
                draft.exclude.append(entry.name)
        draft.exclude += [name for name in self._listing.excluded if name not in draft.exclude]
        for name in self._listing.scoped:
            about = warning(Code.NOT_CARRIED, "scoped", name=name)
            draft.report(Place(self._listing.file), about)

    def _carry_constraints(self) -> None:
        draft, used = self.draft, {entry.name for entry in self._entries}
        for entry in self._listing.entries:
            if not entry.is_constraint or entry.name in used:
                continue
            if entry.url:
                self._carry_wheel(entry, draft.overrides)
            elif draft.framework and self._bound(entry):
                self._carry(entry)
            elif draft.framework and (reason := self._why_needless(entry)):
                draft.drop(entry.place, entry, reason)
            elif entry.ecosystem == "pypi":
                self._carry_wheel(replace(entry, extras=frozenset()), draft.constraints)
            else:
                draft.report(entry.place, warning(Code.NOT_CARRIED, "constraint", found=entry))

    def _carry_locked_pins(self) -> None:
        """Keep the versions that a lock has of its dependencies, unless `resolve` will read it."""
        is_read_again = Path(self._listing.file).name in FOREIGN_LOCKS
        is_beside = Path(self._listing.file).parent.resolve() == self._folder.resolve()
        count = 0
        for entry in self._entries:
            if entry in self._asked or entry.url:
                continue
            is_of_stack = self.draft.framework and self._is_of_stack(entry)
            if (is_read_again and is_beside) or is_of_stack or entry.ecosystem == "conda":
                count += 1
            elif entry.version:
                self.draft.constraints.append(f"{entry.name}=={entry.version}")
        if count:
            dropped = note(Code.DROPPED, "dependencies", count=count)
            self.draft.report(Place(self._listing.file), dropped)

    def _is_of_stack(self, entry: Entry) -> bool:
        """The frameworks' own versions decide those of CUDA's libraries and of their parts."""
        catalog = self._catalog
        is_part = stack.is_part_of(catalog, entry, self._frameworks) or "+" in entry.version
        return bool(is_part or self._components(entry) or entry.name == TOOLKIT_WHEEL)

    def _carry_activation(self) -> None:
        draft, place = self.draft, Place(self._listing.file)
        for name, typed in self._listing.variables.items():
            value = re.sub(r"\$CONDA_PREFIX\b|\$\{CONDA_PREFIX\}", PREFIX, typed)
            try:
                draft.variables[name] = values.variable(name, value)
            except Invalid as problem:
                draft.report(place, warning(Code.NOT_CARRIED, "variable", name=name, why=problem))
        for script in self._listing.scripts:
            draft.report(place, warning(Code.NOT_CARRIED, "script", found=script))

    def _carry(self, entry: Entry) -> None:
        is_conda, draft = entry.ecosystem == "conda", self.draft
        if draft.framework and (bound := self._bound(entry)):
            (draft.conda_packages if draft.source == "conda" else draft.packages).append(bound)
        elif is_conda and entry.name in ("python", "pip", "python_abi"):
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
            pattern = entry.build if "*" in entry.build else stack.cuda_pattern(entry.build)
            build = f"[build='{pattern}']" if pattern else ""
            is_own = entry.channel and entry.completeness == "open" and entry.channel != "defaults"
            channel = ""
            if is_own:
                channel = f"{index_options.address(draft, entry.channel, entry.place)}::"
            draft.conda_packages.append(f"{channel}{entry.name} {entry.specifier}".strip() + build)
        else:
            self._carry_wheel(entry, draft.packages)

    def _bound(self, entry: Entry) -> str:
        """Spell a cap on a CUDA library, or a range of CUDA, for the source that supplies it."""
        catalog, draft = self._catalog, self.draft
        if entry.version or draft.cuda == CPU:
            return ""
        if entry.name == "cuda-version" and entry.specifier and draft.source == "conda":
            return f"{entry.name} {entry.specifier}"
        names = self._components(entry)
        if len(names) != 1 or not re.search("<|!=", entry.specifier):
            return ""
        component = catalog.components[names[0]]
        stated = next(iter(numbers(draft.cuda)), 0)
        own = None if entry.ecosystem == "conda" else catalog.wheel_major(entry.name, stated)
        major = stated or own
        if own not in (None, major):
            return ""
        if draft.source == "conda":
            # The last name is the one that every version has.
            return f"{component.conda[-1]} {entry.specifier}"
        is_pep_440 = re.fullmatch(r"([<>!]=?\d[\d.]*,?)+", entry.specifier)
        return component.wheel_name(major) + entry.specifier if major and is_pep_440 else ""

    def _carry_inapplicable(self) -> None:
        """`packages` takes markers; `framework` and `conda-packages` do not."""
        applying, draft = set(self._builder.environment.entries), self.draft
        for entry in self._listing.entries:
            if entry in applying or entry.is_constraint or self._listing.is_lock:
                continue
            if entry.ecosystem == "pypi" and not stack.is_cuda_related(self._catalog, entry.name):
                self._carry_wheel(entry, draft.packages)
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
        stated = next(iter(numbers(draft.cuda)), 0)
        major = None if is_conda else catalog.wheel_major(entry.name, stated)
        if draft.cuda == CPU or (major and stated and major != stated):
            return phrase("other-cuda", cuda=draft.cuda)
        supplied = stack.supplied(self._inventory, self._frameworks)
        return phrase("lock-supplies-it") if supplied.intersection(components) else ""

    def _carry_wheel(self, entry: Entry, into: list[str]) -> None:
        if text := index_options.requirement(self.draft, entry, self._folder):
            into.append(text)

    def _report_the_rest(self) -> None:
        draft = self.draft
        # A local package is carried over, though `check` does not read it.
        unread = (finding for finding in self._listing.unread if not finding.package)
        for finding in (*unread, *self._conflicts):
            place = Place(str(finding.file), finding.line or 1)
            draft.report(place, warning(Code.NOT_CARRIED, "unread", finding=finding))
        if built := [e for e in self._asked.values() if e.build and "*" not in e.build]:
            draft.report(built[0].place, note(Code.DROPPED, "build-strings"))
        if image := self._listing.image:
            draft.report(image.place, warning(Code.NOT_CARRIED, "image", found=image.name))
