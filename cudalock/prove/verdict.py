"""This module decides which failures count. A part that needs something optional does not."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from enum import IntEnum, auto

from packaging.utils import canonicalize_name

from cudalock.explain.log import flattened
from cudalock.explain.symptoms import symptoms
from cudalock.findings import Code
from cudalock.lockfile import THE_SPEC, Environment
from cudalock.manifests.modules import project_of
from cudalock.manifests.trials import curated_trials
from cudalock.prove.blame import Blamed
from cudalock.prove.contents import PrefixFiles
from cudalock.prove.fallbacks import is_a_fallback
from cudalock.prove.trials import Kind, Trial

_FEWEST_OF_MANY = 3
_ADVICE = re.compile(r"(?i)pip install|(not|to be) installed|please install|requires the")
_FRAMEWORKS = (
    "torch",
    "tensorflow",
    "jax",
    "keras",
    "flax",
    "cupy",
    "paddlepaddle",
    "mlx",
    "mxnet",
)


class Weight(IntEnum):
    # The lock is not proven until it is mended.
    ESSENTIAL = auto()
    # It is mended if it can be, and is a warning otherwise.
    WANTED = auto()
    # So is this, but it is not worth moving a framework for.
    MINOR = auto()


_WEIGHTS = {
    Kind.FRAMEWORK: Weight.ESSENTIAL,
    Kind.TOP_LEVEL: Weight.ESSENTIAL,
    Kind.PROJECT: Weight.ESSENTIAL,
    Kind.TEST_IMPORT: Weight.ESSENTIAL,
    Kind.TEST_COMMAND: Weight.ESSENTIAL,
    Kind.KERNEL: Weight.ESSENTIAL,
    Kind.KERNEL_OF_A_PART: Weight.WANTED,
    Kind.FIRST_USE: Weight.WANTED,
    Kind.PROJECT_SIDE: Weight.WANTED,
    Kind.DOCUMENTED: Weight.WANTED,
    Kind.PROMISED_NAMES: Weight.WANTED,
    Kind.PROJECT_PERHAPS: Weight.MINOR,
    Kind.PROGRAM: Weight.MINOR,
}


@dataclass(frozen=True)
class Weighed:
    weight: Weight
    fault: Blamed
    # This host lacks it, so no other pin would help.
    needs: str = ""


def need_of(fault: Blamed, environment: Environment, *, has_driver: bool) -> str:
    """Return what this host lacks that the trial needs, such as "a GPU", or else ""."""
    message = fault.raised.message
    for row in curated_trials().excuse:
        applies = not (row.only_without_driver and has_driver)
        if applies and re.search(row.pattern, message):
            return row.needs
    # What a package falls back on here, it never imports on the lock's machine.
    is_unseen_gpu = bool(environment.cuda) and not has_driver
    if fault.missing and is_unseen_gpu and any(map(is_a_fallback, fault.raised.frames[:1])):
        return "a GPU"
    for symptom in symptoms(flattened(message)):
        if not symptom.symbol and symptom.soname in environment.system_libraries:
            return symptom.soname
    return ""


def is_excused(found: Weighed) -> bool:
    """The user can supply a system library, and has asked that their own test pass."""
    is_up_to_the_user = found.fault.trial.is_the_specs_test or ".so" in found.needs
    return bool(found.needs) and not (is_up_to_the_user and found.weight == Weight.ESSENTIAL)


def code_of(fault: Blamed) -> Code:
    if fault.trial.is_a_kernel:
        return Code.KERNEL_FAILED
    return Code.TEST_FAILED if fault.trial.kind == Kind.TEST_COMMAND else Code.IMPORT_FAILED


def weighed(
    trials: Sequence[Trial],
    faults: Sequence[Blamed],
    contents: PrefixFiles,
    extras: Set[str],
    elsewhere: Set[str],
) -> list[Weighed]:
    """Return the faults that count, the weightiest first.

    `extras` names the packages that the project itself declares as optional, and `elsewhere`
    those of the spec's other environments.
    """
    found = list(_of_parts(trials, faults, contents))
    for fault in faults:
        is_projects = fault.trial.place and fault.asker == THE_SPEC
        if is_projects and not elsewhere.isdisjoint(_projects_meant(fault)):
            continue
        if not fault.trial.is_a_part and _counts(fault, contents, extras):
            found.append(Weighed(_WEIGHTS[fault.trial.kind], fault))
    return sorted(found, key=lambda each: (each.weight, each.fault.trial.kind))


def reweighed(found: Weighed, fault: Blamed) -> Weighed:
    """Packages that fail only together may never be imported together."""
    weight = max(found.weight, Weight.WANTED) if fault.passes_alone else found.weight
    return Weighed(weight, fault, found.needs)


def _counts(fault: Blamed, contents: PrefixFiles, extras: Set[str]) -> bool:
    kind = fault.trial.kind
    if _WEIGHTS[kind] == Weight.ESSENTIAL or fault.trial.is_a_kernel:
        return True
    if kind == Kind.PROJECT_PERHAPS:
        # A package may have lost the name. All else suggests that it is not the one meant.
        lack = fault.raised.lack
        return bool(lack and fault.lacker) and not fault.missing
    if kind == Kind.PROJECT_SIDE:
        return fault.asker != THE_SPEC or extras.isdisjoint(_projects_meant(fault))
    if kind == Kind.PROMISED_NAMES:
        # By catching the error, the package has said that a missing module is optional.
        is_absent = fault.missing and not fault.lacker
        return not (is_absent or _needs_an_extra(fault, contents))
    if _is_no_such_part(fault):
        return False
    if kind == Kind.FIRST_USE:
        return True
    # A README shows its package beside others, which nobody expects it to bring.
    is_beside_another = fault.missing and not project_of(fault.missing)
    return not (is_beside_another or _is_an_adapter(fault) or _needs_an_extra(fault, contents))


def _is_an_adapter(fault: Blamed) -> bool:
    """Tell whether the part is named after what it lacks, and so is for those who have that."""
    missing = fault.missing.partition(".")[0]
    parts = re.findall(r"\.(\w+)", fault.trial.statement)
    return bool(missing) and any(missing in part for part in parts)


def _of_parts(
    trials: Sequence[Trial], faults: Sequence[Blamed], contents: PrefixFiles
) -> Iterator[Weighed]:
    """Yield a fault for each cause that many of one package's parts share."""
    tried = Counter((trial.owner, trial.kind) for trial in trials)
    # A project's own imports show which parts it needs, so the others cannot condemn its lock.
    has_project = any(trial.kind == Kind.PROJECT for trial in trials)
    weight_of_most = Weight.WANTED if has_project else Weight.ESSENTIAL
    by_cause = defaultdict(list)
    for fault in faults:
        if fault.trial.is_a_part and not _is_no_such_part(fault):
            cause = fault.lacker or fault.missing.partition(".")[0] or fault.identity
            by_cause[fault.trial.owner, fault.trial.kind, cause].append(fault)
    for (owner, kind, _), alike in by_cause.items():
        distribution = contents.distributions[owner]
        sources = map(distribution.source, distribution.main_modules)
        works_alone = any(re.search(rb"(?m)^(from|import|def|class) ", text) for text in sources)
        share = len(alike) / (tried[owner, kind] + works_alone)
        is_many = len(alike) >= _FEWEST_OF_MANY
        if works_alone and _needs_an_extra(alike[0], contents):
            if share > 2 / 3 and is_many:
                yield Weighed(Weight.MINOR, alike[0])
        elif share > 1 / 2:
            yield Weighed(weight_of_most, alike[0])
        elif share >= 1 / 4 and is_many and not _needs_an_extra(alike[0], contents):
            yield Weighed(Weight.MINOR, alike[0])


def _is_no_such_part(fault: Blamed) -> bool:
    """Tell whether the trial is at fault: a README may be stale, and a module may be a script."""
    raised = fault.raised
    if raised.kind == "SystemExit":
        return True
    lacks_its_own = raised.lack and not (fault.lacker or fault.missing or fault.callers)
    is_in_the_trial = [frame.file for frame in raised.frames[:1]] == ["<trial>"]
    return bool(lacks_its_own) or (is_in_the_trial and not fault.missing)


def _needs_an_extra(fault: Blamed, contents: PrefixFiles) -> bool:
    """Tell whether the failure is for want of a package that is declared as optional."""
    optional: set[str] = set()
    for name in (fault.asker, *fault.callers):
        if distribution := contents.distributions.get(name):
            optional.update(canonicalize_name(r.name) for r in distribution.optional_requirements)
    # A package that works without a framework has parts for several.
    optional.update(_FRAMEWORKS)
    absent = optional - contents.distributions.keys()
    # A package that catches the failed import tells the user what to install.
    gives_advice = _ADVICE.search(fault.raised.message)
    return not absent.isdisjoint(_projects_meant(fault)) or bool(gives_advice and not fault.lacker)


def _projects_meant(fault: Blamed) -> set[str]:
    """These are guesses, fit to excuse a failure and never to install anything."""
    if not fault.missing:
        return set()
    name = canonicalize_name(fault.missing.partition(".")[0])
    return {project_of(fault.missing), name, f"py{name}", f"python-{name}", f"{name}-python"}
