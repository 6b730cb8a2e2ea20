"""This flow makes a prefix equal to a lock. It solves nothing."""

import hashlib
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import msgspec

from cudalock.errors import BadInput, CudalockError
from cudalock.files import taking_turns
from cudalock.findings import Code, Finding, error, warning
from cudalock.host import Host, read_host
from cudalock.indexes.cache import cache_folder, own_manifests
from cudalock.indexes.pypi.repository import open_repository
from cudalock.indexes.uv import Uv
from cudalock.install import choice, journal, origins, pythons
from cudalock.install.building import Builder, identities_of
from cudalock.install.changes import Changes, changes_for
from cudalock.install.executor import Executor, compile_bytecode
from cudalock.install.layout import Layout, is_blank, refuse_if_in_the_way
from cudalock.install.own_files import write_own_files
from cudalock.install.staging import Stager
from cudalock.install.store import Store
from cudalock.inventory.lock import environments, register_logins
from cudalock.lockfile import PREFIX, Environment
from cudalock.lockfile.plan import (
    DEFAULT_GROUP,
    CheckImports,
    KeepToolchain,
    Plan,
    Selection,
    groups_of,
    install_plan,
)
from cudalock.manifests.catalog import Catalog
from cudalock.prefixes.location import DEFAULT_PREFIX
from cudalock.prefixes.state import Origin, State, read_state, write_state
from cudalock.project import staleness
from cudalock.run.survey import save_survey
from cudalock.spec.location import find_spec, noting_reads
from cudalock.spec.lock_folder import lock_folder

PathName = str | PathLike[str]


@dataclass
class InstallReport:
    prefix: Path
    environment: Environment
    # A conda package's name has "conda " before it.
    installed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    # These frameworks and requested packages were seen to import.
    imported: list[str] = field(default_factory=list)
    # It is unset if the checks were skipped, or had already passed on the same files.
    was_checked: bool = False
    findings: list[Finding] = field(default_factory=list)
    # The venv itself was made, or made again.
    has_new_venv: bool = False


@dataclass(frozen=True)
class Settings:
    """These say how to install. None of them changes which packages the environment gets."""

    from_folder: Path | None = None
    adopt: bool = False
    # It is given what would go, and answers whether to adopt the environment.
    confirm: Callable[[list[str]], bool] = lambda _: False
    dry_run: bool = False
    compile_bytecode: bool = True
    # A throw-away environment may share every file with uv's cache.
    is_scratch: bool = False
    # Builds get these in place of the variables of this process.
    build_variables: Mapping[str, str] | None = None
    progress: Callable[[str], None] = lambda _: None


def install(
    lock: PathName | None = None,
    prefix: PathName | None = None,
    *,
    environment: str | None = None,
    from_folder: PathName | None = None,
    spec: PathName | None = None,
    groups: Collection[str] | None = None,
    only_groups: bool = False,
    project: bool = True,
    adopt: bool = False,
    confirm: Callable[[list[str]], bool] = lambda _: False,
    dry_run: bool = False,
    compile_bytecode: bool = True,
    check: bool = True,
    check_host: bool = True,
    progress: Callable[[str], None] = lambda _: None,
) -> InstallReport:
    """Install the lock, or raise a `CudalockError`. What the closing checks find is returned.

    `groups` are the dependency groups to take, which by default is `dev` if there is one.
    """
    spec_path = Path(spec) if spec else None
    lock = Path(lock) if lock else lock_folder(find_spec(spec_path or Path()))
    folder = (lock if lock.is_dir() else lock.parent).resolve()
    with noting_reads() as spec_files:
        stale = staleness.against_its_spec(lock, spec_path)
    if stale:
        raise CudalockError(stale)
    home = origins.project_of(folder, spec_path)
    prefix = Path(prefix or home / DEFAULT_PREFIX).expanduser().resolve()
    refuse_if_in_the_way(prefix)
    host = read_host()
    chosen, findings = _for_this_host(environments(lock, environment), prefix, host, check_host)
    selection = _selection(chosen, groups, only_groups=only_groups, project=project)
    if from_folder and not Path(from_folder).is_dir():
        raise BadInput(f"{from_folder} is not a folder", "Make it with `cudalock download -o DIR`.")
    vault = Path(from_folder) if from_folder else None
    settings = Settings(vault, adopt, confirm, dry_run, compile_bytecode, progress=progress)
    origin = origins.origin_of(chosen, selection, folder, spec_path, spec_files)
    report = install_environment(chosen, folder, prefix, selection, settings, origin)
    report.findings[:0] = findings
    if check and not dry_run:
        judged = host if check_host else Host(host.platform, host.glibc)
        _check(report, install_plan(chosen, selection), judged, progress)
    return report


def install_environment(
    environment: Environment,
    lock_folder: Path,
    prefix: Path,
    selection: Selection,
    settings: Settings,
    origin: Origin | None = None,
) -> InstallReport:
    """Make the prefix equal to one environment of a lock, which need not have been written.

    Local packages' paths start from `lock_folder`. Neither the host nor the result is checked.
    """
    layout, plan = (
        Layout(prefix.resolve(), environment.target),
        install_plan(environment, selection),
    )
    identities = identities_of(plan.pypi, environment, lock_folder)
    if settings.dry_run:
        changes = changes_for(layout, plan, _state_of(layout, settings), identities)
        report = _report(layout, environment, changes)
        if changes.foreign:
            about = {"prefix": layout.prefix, "found": changes.foreign}
            report.findings.append(warning(Code.FILE_IN_THE_WAY, "not-ours", **about))
        return report
    home = Path(origin.project) if origin else lock_folder.parent
    is_offline = settings.from_folder is not None
    with open_repository(offline=is_offline) as repository, taking_turns(layout.prefix):
        state = _state_of(layout, settings)
        if state.is_made_here and state.is_unfinished:
            # From here on, the folder is known to be cudalock's.
            write_state(layout.prefix, state)
        journal.recover(layout.prefix)
        changes = changes_for(layout, plan, state, identities)
        if changes.foreign:
            about = {"prefix": layout.prefix, "found": changes.foreign}
            refusal = error(Code.FILE_IN_THE_WAY, "not-ours", **about)
            _get_consent(state, settings, changes.foreign, refusal)
        may_fetch = not changes.is_empty or plan.steps_of(KeepToolchain)
        if may_fetch:
            spec = Path(origin.spec) if origin and origin.spec else None
            register_logins(repository.http, [environment], lock_folder, spec)
        files = (settings.from_folder or cache_folder() / "files").resolve()
        store = Store(repository, files, settings.progress, home)
        uv = Uv(repository.http, home)
        stager = Stager(layout, uv, store, copies_files=not settings.is_scratch)
        variables = settings.build_variables or os.environ
        builder = Builder(environment, lock_folder, identities, stager, variables)

        def confirm_files(paths: list[str]) -> None:
            refusal = error(Code.FILE_IN_THE_WAY, "unrecorded", prefix=layout.prefix, found=paths)
            _get_consent(state, settings, paths, refusal)

        Executor(plan, changes, state, builder, confirm_files).run()
        _finish(layout, environment, state, settings, origin)
    return _report(layout, environment, changes)


def _for_this_host(
    offered: list[Environment], prefix: Path, host: Host, check_host: bool
) -> tuple[Environment, list[Finding]]:
    """Return the environment to install, with notes on the host, or refuse the host."""
    catalog, state = Catalog(own_manifests()), read_state(prefix)
    earlier = [each for each in offered if state and each.name == state.environment]
    chosen = choice.choose(catalog, earlier or offered, host)
    findings = list(choice.misfits(catalog, chosen, host))
    if not check_host:
        findings = [finding for finding in findings if finding.code == Code.NO_WHEEL]
    if errors := [finding for finding in findings if finding.severity == "error"]:
        raise CudalockError(errors)
    return chosen, findings


def _selection(
    environment: Environment, groups: Collection[str] | None, *, only_groups: bool, project: bool
) -> Selection:
    known = sorted({*environment.inputs.get("groups", ()), *groups_of(environment)})
    # The default group is asked for whether or not there is one.
    allowed = known if only_groups else [*known, DEFAULT_GROUP]
    if unknown := sorted(set(groups or ()).difference(allowed)):
        fix = f"It has {', '.join(known) or 'none'}."
        raise BadInput(f"the lock has no dependency group {unknown[0]}", fix, Code.USAGE)
    chosen = (DEFAULT_GROUP,) if groups is None else tuple(sorted(set(groups)))
    return Selection(chosen, project and not only_groups, only_groups)


def _state_of(layout: Layout, settings: Settings) -> State:
    state = read_state(layout.prefix)
    if state is None:
        is_new = is_blank(layout.prefix)
        state = State(str(layout.prefix), is_ours=is_new, is_made_here=is_new, is_unfinished=is_new)
    state.is_ours = state.is_ours or settings.adopt
    return state


def _get_consent(state: State, settings: Settings, going: list[str], refusal: Finding) -> None:
    """Raise an error unless the user agrees to lose what cudalock did not put there."""
    if not (settings.adopt or settings.confirm(going)):
        raise BadInput(refusal.message, refusal.fix, refusal.code)
    state.is_ours = True


def _finish(
    layout: Layout,
    environment: Environment,
    state: State,
    settings: Settings,
    origin: Origin | None,
) -> None:
    prefix = layout.prefix
    write_own_files(layout, environment, state)
    if settings.compile_bytecode and not state.has_bytecode:
        settings.progress("Compiling bytecode")
        compile_bytecode(layout)
        state.has_bytecode = True
    if environment.target.is_linux and not settings.is_scratch:
        save_survey(prefix, has_changed=state.is_unfinished)
    state.variables = [
        (each.name, each.separator.join(each.values).replace(PREFIX, str(prefix)), each.separator)
        for each in environment.variables
    ]
    state.prefix, state.environment = str(prefix), environment.name
    state.origin, state.is_unfinished = origin, False
    if state != read_state(prefix):
        write_state(prefix, state)


def _report(layout: Layout, environment: Environment, changes: Changes) -> InstallReport:
    names = changes.installed_names, changes.removed_names
    return InstallReport(layout.prefix, environment, *names, has_new_venv=changes.makes_venv)


def _check(report: InstallReport, plan: Plan, host: Host, progress: Callable[[str], None]) -> None:
    """Run the closing checks, unless they have passed on the same files, Python and driver."""
    environment, prefix = report.environment, report.prefix
    layout, (step,) = Layout(prefix, environment.target), plan.steps_of(CheckImports)
    everything = environment, step, host.driver, pythons.version_of(layout.python)
    identity = hashlib.sha256(msgspec.json.encode(everything)).hexdigest()
    with taking_turns(prefix):
        state = read_state(prefix)
        if state is None or state.checked == identity:
            return
        from cudalock.install.checks import run_checks

        checked = run_checks(layout, environment, step, host, progress)
        if all(finding.severity != "error" for finding in checked.findings):
            state.checked = identity
            write_state(prefix, state)
    report.imported, report.was_checked = checked.imported, True
    report.findings += checked.findings
