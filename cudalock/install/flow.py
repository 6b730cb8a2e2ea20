"""This flow makes a prefix equal to a lock. It solves nothing."""

import hashlib
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import msgspec

from cudalock.errors import BadInput, CudalockError
from cudalock.files import taking_turns
from cudalock.findings import Code, Finding
from cudalock.formats.write import selection
from cudalock.host import Host, read_host
from cudalock.indexes.cache import cache_folder, own_manifests
from cudalock.indexes.pypi.repository import open_repository, user_index
from cudalock.indexes.uv import Uv
from cudalock.install import checks, choice, conda
from cudalock.install import prefix as prefixes
from cudalock.install.activation import write_activation
from cudalock.install.builds import Builder
from cudalock.install.state import Layout, State, damaged, read_state, write_state, written_at
from cudalock.install.store import Store
from cudalock.install.wheels import install_wheels
from cudalock.inventory.lock import environments, register_logins
from cudalock.lockfile import TOOLCHAIN_FOLDER, Environment, PypiPackage
from cudalock.manifests.catalog import Catalog
from cudalock.project import staleness
from cudalock.run.activation import DEFAULT_PREFIX

PathName = str | PathLike[str]


@dataclass
class InstallReport:
    prefix: Path
    environment: Environment
    # A conda package's name has "conda " before it.
    installed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    # These frameworks and compiled packages were seen to import.
    imported: list[str] = field(default_factory=list)
    # It is unset if the checks were skipped, or had already passed on the same files.
    was_checked: bool = False
    findings: list[Finding] = field(default_factory=list)


def install(
    lock: PathName = "lock",
    prefix: PathName | None = None,
    *,
    environment: str | None = None,
    from_folder: PathName | None = None,
    spec: PathName | None = None,
    groups: Collection[str] | None = None,
    project: bool = True,
    check: bool = True,
    check_host: bool = True,
    progress: Callable[[str], None] = lambda _: None,
) -> InstallReport:
    """Install the lock, or raise a `CudalockError`. What the closing checks find is returned.

    `groups` are the dependency groups to take, which by default is `dev` if there is one.
    """
    lock, catalog, host = Path(lock), Catalog(own_manifests()), read_host()
    folder = (lock if lock.is_dir() else lock.parent).resolve()
    if stale := staleness.against_its_spec(lock, Path(spec) if spec else None):
        raise CudalockError(stale)
    home = Path(spec).resolve().parent if spec else folder.parent
    prefix = Path(prefix or home / DEFAULT_PREFIX).expanduser().resolve()
    prefixes.refuse_if_in_the_way(prefix)
    offered = environments(lock, environment)
    earlier = [each for each in offered if each.name == read_state(prefix).environment]
    chosen = choice.choose(catalog, earlier or offered, host)
    result = InstallReport(prefix, chosen, findings=list(choice.misfits(catalog, chosen, host)))
    if not check_host:
        result.findings = [f for f in result.findings if f.code == Code.NO_WHEEL]
    if errors := [finding for finding in result.findings if finding.severity == "error"]:
        raise CudalockError(errors)
    wanted = [p for p in _with_groups(chosen, groups) if project or not p.is_project]
    if from_folder and not Path(from_folder).is_dir():
        raise BadInput(f"{from_folder} is not a folder", "Make it with `cudalock download -o DIR`.")
    layout = Layout(prefix, chosen.target)
    with open_repository(offline=bool(from_folder)) as repository, taking_turns(prefix):
        files = Path(from_folder or cache_folder() / "files").resolve()
        store = Store(repository, files, progress, home)
        register_logins(repository.http, [chosen], folder)
        uv = Uv(repository.http, chosen.index_url or repository.http.register(user_index(home)))
        prefixes.prepare(layout, chosen, uv, store)
        state = _sync(Builder(layout, chosen, folder, uv, store), wanted, result)
        write_activation(layout, chosen)
        everything = msgspec.json.encode((chosen, sorted(state.wheels.items()), host.driver))
        identity = hashlib.sha256(everything).hexdigest()
        if check and state.checked != identity:
            _check(
                catalog,
                layout,
                host if check_host else Host(host.platform, host.glibc),
                result,
                progress,
            )
            if all(finding.severity != "error" for finding in result.findings):
                write_state(prefix, msgspec.structs.replace(state, checked=identity))
    return result


def _with_groups(environment: Environment, groups: Collection[str] | None) -> list[PypiPackage]:
    known = sorted({*environment.inputs.get("groups", ()), *selection.groups(environment)})
    if unknown := sorted(set(groups or ()) - {*known, selection.DEFAULT_GROUP}):
        fix = f"It has {', '.join(known) or 'none'}."
        raise BadInput(f"the lock has no dependency group {unknown[0]}", fix, Code.USAGE)
    return selection.with_groups(
        environment, [selection.DEFAULT_GROUP] if groups is None else groups
    )


def _sync(builder: Builder, wanted: list[PypiPackage], result: InstallReport) -> State:
    """Save the state after each step, so that a run that is cut short can be taken up again."""
    layout, environment, store = builder.layout, builder.environment, builder.store
    where = "--python", layout.python
    state, identities = read_state(layout.prefix), {p.name: builder.identity(p) for p in wanted}
    state.environment = environment.name
    present = layout.distributions()
    # A lock of wheels alone says nothing of the installer that the user adds packages with.
    result.removed = sorted(
        present.keys() - identities.keys() - (set() if environment.conda else {"pip"})
    )
    if result.removed:
        store.progress(f"Removing {len(result.removed)} packages")
        builder.uv.run("pip", "uninstall", *where, *result.removed)
    if environment.conda:
        added, removed = conda.sync(layout.prefix, environment.conda, store)
        result.installed += (f"conda {name}" for name in added)
        result.removed += (f"conda {name}" for name in removed)
    if environment.source_builds and environment.source_builds.keeps_toolchain:
        builder.toolchain()
    elif (layout.prefix / TOOLCHAIN_FOLDER / "conda-meta").is_dir():
        shutil.rmtree(layout.prefix / TOOLCHAIN_FOLDER)
    seed = (
        []
        if "pip" in (*present, *identities) or environment.conda
        else prefixes.bundled_pip(layout)
    )
    # Replacing a package can take away files that it shared, which the second round restores.
    for _ in range(2):
        present = {n: info for n, info in layout.distributions().items() if n in identities}
        sound = {
            n
            for n, info in present.items()
            if state.wheels.get(n) == (identities[n], written_at(info))
        }
        sound -= damaged(layout.site, present)
        if not ((due := [package for package in wanted if package.name not in sound]) or seed):
            break
        wheels = [package for package in due if package.file.endswith(".whl")]
        if files := [*(builder.local_path(p) if p.path else p for p in wheels), *seed]:
            store.progress(f"Installing {len(wheels)} wheels")
            # Files are hard links into uv's cache, so an edit to one can have spoiled that too.
            is_spoiled = any(package.name in result.installed for package in wheels)
            install_wheels(builder.uv, store, [*where, *["--no-cache"] * is_spoiled], files)
            _record(layout, state, {package.name: identities[package.name] for package in wheels})
        for package in sorted((p for p in due if p not in wheels), key=builder.position):
            builder.install(package)
            _record(layout, state, {package.name: identities[package.name]})
        result.installed += [
            package.name for package in due if package.name not in result.installed
        ]
        seed = []
    if result.installed or result.removed or state != read_state(layout.prefix):
        state.wheels = {name: each for name, each in state.wheels.items() if name in identities}
        state.checked = ""
        write_state(layout.prefix, state)
    return state


def _record(layout: Layout, state: State, identities: dict[str, str]) -> None:
    present = layout.distributions()
    state.wheels |= {
        n: (own, written_at(present[n])) for n, own in identities.items() if n in present
    }
    write_state(layout.prefix, state)


def _check(
    catalog: Catalog,
    layout: Layout,
    host: Host,
    result: InstallReport,
    progress: Callable[[str], None],
) -> None:
    statements = checks.statements(catalog, layout, result.environment)
    for name, finding in checks.imports(layout, statements, host, progress):
        if finding:
            result.findings.append(finding)
        else:
            result.imported.append(name)
    progress("Checking how the libraries load")
    result.findings += checks.diagnosis(layout, result.environment, host)
    result.was_checked = True
