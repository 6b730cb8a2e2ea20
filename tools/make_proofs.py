"""Run the engine of `cudalock prove` over tools/proofs.toml, and add to proofs.jsonl.

Each result is saved in the work folder as it comes, so a run that is stopped goes on from there.
A result steers the resolves that follow it. Only new releases and the newest frameworks are run,
unless there are patterns: the jobs whose names match then run again, and their rows are replaced.

    python -m tools.make_proofs WORK_FOLDER [PATTERN...]
"""

import json
import os
import re
import shutil
import sys
import time
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from unittest import mock

import msgspec
from msgspec.structs import replace

from cudalock.errors import CudalockError
from cudalock.files import write_atomically
from cudalock.host import read_host
from cudalock.implied import ImpliedRequirement, Strength
from cudalock.indexes.pypi.interpreter import Interpreter
from cudalock.indexes.pypi.repository import Repository, open_repository, user_index
from cudalock.indexes.pypi.versions import releases_on
from cudalock.lockfile import Environment
from cudalock.manifests import saving, store
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.proofs import PROOFS, ProofRow
from cudalock.model import Target
from cudalock.project import locking
from cudalock.project.resolution import Options
from cudalock.prove import verdict
from cudalock.prove.blame import blame
from cudalock.prove.contents import PrefixFiles
from cudalock.prove.members import Members
from cudalock.prove.mending import DeadEnd, Mending
from cudalock.prove.sandbox import OutOfTime, Sandbox
from cudalock.prove.scratch import scratch_folder
from cudalock.prove.trials import Kind, Trial, requested_names
from cudalock.prove.workbench import Workbench
from cudalock.spec.reader import parse_spec
from tools.measure_modules import survey
from tools.read_sdists import GuardedBuilder, GuardedPrefix

PLAN = tomllib.loads(Path(__file__).with_name("proofs.toml").read_text("utf-8"))
PYTHONS = ("3.11", "3.10", "3.9", "3.12")
SECONDS_FOR_A_JOB = 1800
SHARING, FEWEST_SHARING = 20, 8


@dataclass(frozen=True)
class Job:
    framework: str
    package: str = ""
    machine: str = "newest"
    python: str = PYTHONS[0]
    more: str = ""

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.machine, self.framework, self.package)))

    @property
    def spec(self) -> str:
        lines = [f'python = "{self.python}"', PLAN["machines"][self.machine]["spec"], self.more]
        if self.framework:
            lines.append(f'framework = "{self.framework}"')
        if self.package:
            lines.append(f'packages = ["{self.package}"]')
        return "\n".join(lines)


class SurveyedPrefix(GuardedPrefix):
    def __init__(self, scratch: Path, work: Path) -> None:
        super().__init__(scratch, work / "project/lock", has_project=False)
        self._surveys = work / "surveys"

    def holding(self, environment: Environment, progress: Callable[[str], None]) -> PrefixFiles:
        contents = super().holding(environment, progress)
        for site in self.prefix.glob("lib/python3*/site-packages"):
            survey(site, self._surveys)
        return contents


class PackageWorkbench(Workbench):
    def trials(self, environment: Environment, contents: PrefixFiles) -> list[Trial]:
        """A framework has a job of its own, so a package's job runs only the package's trials."""
        trials = super().trials(environment, contents)
        requested = requested_names(environment)
        frameworks = {trial.owner for trial in trials if trial.kind == Kind.FRAMEWORK}
        own = {name for name in requested if name not in environment.frameworks}
        if not self.context.spec.packages:
            return trials
        own -= frameworks
        return [t for t in trials if t.kind != Kind.FIRST_USE or own & {t.owner, t.suspect}]


def jobs(repository: Repository) -> Iterator[Job]:
    for machine, about in PLAN["machines"].items():
        for group in PLAN["group"]:
            framework = group.get("framework", "")
            if framework:
                yield Job(framework, "", machine, about["python"])
            for package in group["packages"]:
                yield Job(framework, package, machine, about["python"])
    for framework in PLAN["series"]["frameworks"]:
        for version, python in last_of_each_series(repository, framework):
            yield Job(f"{framework}=={version}", python=python)
    for framework, python in PLAN["series"]["also"].items():
        yield Job(framework, python=python)
    for group in PLAN["beside"]:
        for framework in group["frameworks"]:
            for package in group["packages"]:
                yield Job(framework, package, more=group.get("spec", ""))


def last_of_each_series(repository: Repository, name: str) -> Iterator[tuple[str, str]]:
    page = repository.page(repository.http.register(user_index(Path.cwd())).rstrip("/"), name)
    found = {}
    for python in PYTHONS:
        for release in releases_on(page, Interpreter(Target(python, "linux-64", "2.35")), None):
            file, series = release.file, release.version.release[:2]
            if file is None or file.yanked or release.version.is_prerelease or not file.is_wheel:
                continue
            day = datetime.fromtimestamp(file.uploaded or 0, UTC).date()
            is_later = series not in found or release.version > found[series][0]
            if day >= PLAN["series"]["since"] and is_later:
                found[series] = release.version, python
    for series in sorted(found, reverse=True):
        yield str(found[series][0]), found[series][1]


@contextmanager
def prepared(job: Job, prefix: SurveyedPrefix) -> Iterator[tuple[Workbench, Options]]:
    catalog, path = Catalog(), prefix.lock_folder.with_name("spec.toml")
    (spec,) = parse_spec(job.spec, catalog, path=path)
    options = Options(path, prefix.lock_folder, False, [], False, False, 600, len)
    sandbox = Sandbox(prefix.prefix.parent, time.monotonic() + SECONDS_FOR_A_JOB)
    with open_repository() as repository:
        repository.metadata_builder = GuardedBuilder(repository, sandbox, print)
        context = locking.context_for(repository, catalog, spec, options)
        yield PackageWorkbench(context, read_host(), sandbox, prefix, [], len), options


def resolved(job: Job, bench: Workbench, options: Options) -> Environment:
    repository, catalog = bench.context.repository, bench.catalog
    specs = parse_spec(job.spec, catalog, path=options.spec_path)
    try:
        return locking.search(repository, catalog, specs, None, options).lock.environments[0]
    finally:
        repository.limit_time(None)


def subject_of(job: Job, catalog: Catalog, environment: Environment) -> tuple[str, ...]:
    subject = [f"{name} {version}" for name, version in environment.frameworks.items()]
    if member := Members(catalog, environment).get(job.package):
        subject.insert(0, f"{member.name} {member.version}")
    return tuple(subject)


def run_together(group: list[Job], prefix: SurveyedPrefix) -> Iterator[ProofRow]:
    """Yield a row for each package that passes in a shared environment. The rest must run alone.

    Only locks that agree on every pin share one, and the framework is then imported once for all.
    """
    with prepared(group[0], prefix) as (bench, options):
        locks, shared = {}, None
        for job in group:
            with suppress(CudalockError):
                environment = resolved(job, bench, options)
                if joined := union(shared, environment):
                    locks[job], shared = environment, joined
        if shared is None:
            return
        contents = prefix.holding(shared, len)
        trials = bench.trials(shared, contents)
        failures = bench._runner(shared).failures(trials)
        faults = [blame(trial, raised, contents) for trial, raised in failures]
        counted = verdict.weighed(trials, faults, contents, set(), set())
        suspects = {each.fault.trial.owner for each in counted}
        for job, environment in locks.items():
            if suspects.isdisjoint({job.package, job.framework}):
                subject = subject_of(job, bench.catalog, environment)
                yield ProofRow(job.name, subject, job.python, "works", is_shared=True)


def union(shared: Environment | None, new: Environment) -> Environment | None:
    if new.source_builds or any(not each.file.endswith(".whl") for each in new.pypi):
        return None
    if shared is None:
        return new
    packages = {each.name: each for each in shared.pypi}
    for each in new.pypi:
        earlier = packages.get(each.name, each)
        if earlier.file != each.file:
            return None
        packages[each.name] = replace(each, needed_by=(*{*earlier.needed_by, *each.needed_by},))
    is_alike = (shared.variables, shared.target) == (new.variables, new.target)
    return replace(shared, pypi=tuple(packages.values())) if is_alike else None


def run(job: Job, prefix: SurveyedPrefix) -> dict[str, object]:
    """Return the job's row, or why it has none, with what was tried."""
    with prepared(job, prefix) as (bench, options):
        mending = Mending(bench)
        try:
            environment = resolved(job, bench, options)
            outcome = mending.run(environment)
        except (CudalockError, OutOfTime) as failure:
            return {"why": str(failure) or "out of time", "tried": list(map(str, mending.tried))}
    subject = subject_of(job, bench.catalog, environment)
    if isinstance(outcome, DeadEnd):
        word, learned, faults = "fails", [], [outcome.found]
    else:
        word = "mended" if outcome.lessons else "works"
        learned = [each.requirement for each in outcome.lessons if is_shipped(each.requirement)]
        faults = [*outcome.examination.faults, *outcome.examination.excused]
    row = ProofRow(job.name, subject, job.python, word, tuple(learned))
    left = [f"{each.weight.name} {each.fault.trial}: {each.fault.raised.line}" for each in faults]
    return {"row": msgspec.to_builtins(row), "tried": list(map(str, mending.tried)), "left": left}


def is_shipped(requirement: ImpliedRequirement) -> bool:
    """A package that only a minor part imports is not worth adding to everyone's lock."""
    is_for_a_minor_part = requirement.installs and requirement.strength <= Strength.PREFERRED
    return bool(requirement.package) and not is_for_a_minor_part


@contextmanager
def uv_cache_for(job: Job, work: Path) -> Iterator[None]:
    """Each release of a framework takes gigabytes, and a pinned one is needed only for a while."""
    if "==" not in job.framework:
        yield
        return
    cache = work / f"uv-cache-{os.getpid()}"
    with mock.patch.dict(os.environ, UV_CACHE_DIR=str(cache)):
        yield
    shutil.rmtree(cache, ignore_errors=True)


def shipped_rows() -> list[ProofRow]:
    return store.RowStore([store.SHIPPED]).rows(PROOFS)


def save(work: Path) -> None:
    """Add the results so far to the shipped rows."""
    results = (json.loads(path.read_text()) for path in work.glob("results/*.json"))
    rows = [msgspec.convert(result["row"], ProofRow) for result in results if "row" in result]
    saving.add_rows(store.SHIPPED, PROOFS, rows, replacing=True)


def forget(job: Job, subject: tuple[str, ...] | None = None) -> None:
    """Drop the rows of a job that is to run again. What it found last time would hide the fault."""
    kept = [
        row for row in shipped_rows() if row.job != job.name or subject not in (None, row.subject)
    ]
    write_atomically({PROOFS.path(store.SHIPPED): saving.encode_rows(kept)})


def with_new_releases(planned: list[Job], work: Path, prefix: SurveyedPrefix) -> Iterator[Job]:
    """Yield the jobs that now resolve to releases which no row of theirs is about.

    A newest framework always runs, since a dependency's new release can break it for everyone.
    """
    save(work)
    proven = {(row.job, row.subject) for row in shipped_rows()}
    for job in planned:
        with suppress(CudalockError), prepared(job, prefix) as (bench, options):
            subject = subject_of(job, bench.catalog, resolved(job, bench, options))
            is_a_newest_framework = not job.package and "==" not in job.framework
            if (job.name, subject) in proven and not is_a_newest_framework:
                continue
            result = work / "results" / f"{job.name}.json"
            if result.exists() and "row" in json.loads(result.read_text()):
                result.unlink()
            forget(job, subject)
            yield job


def main() -> None:
    work, patterns = Path(sys.argv[1]).resolve(), sys.argv[2:]
    (work / "results").mkdir(parents=True, exist_ok=True)
    with open_repository() as repository:
        planned = list(dict.fromkeys(jobs(repository)))
    due = [job for pattern in patterns for job in planned if re.search(pattern, job.name)]
    (work / "project").mkdir(exist_ok=True)
    with scratch_folder() as scratch:
        prefix = SurveyedPrefix(scratch, work)
        if not patterns:
            due = list(with_new_releases(planned, work, prefix))
        for _, alike in groupby(due, lambda job: (job.machine, job.framework)):
            group = list(alike)
            run_shared(group, work, prefix)
            run_all(group, work, prefix, replaces=bool(patterns))


def run_shared(group: list[Job], work: Path, prefix: SurveyedPrefix) -> None:
    """Settle the packages that simply work, which is most of them."""
    (work / "shared").mkdir(exist_ok=True)
    done = {path.stem for folder in ("results", "shared") for path in work.glob(f"{folder}/*")}
    # A job with a shipped lesson must find it again.
    done |= {row.job for row in shipped_rows() if row.learned}
    due = [job for job in group if job.package and job.name not in done]
    for start in range(0, len(due), SHARING) if len(due) >= FEWEST_SHARING else ():
        batch, rows = due[start : start + SHARING], []
        with suppress(CudalockError, OutOfTime):
            rows += run_together(batch, prefix)
        for row in rows:
            result = {"row": msgspec.to_builtins(row), "tried": [], "left": []}
            (work / "results" / f"{row.job}.json").write_text(json.dumps(result))
        for job in batch:
            (work / "shared" / f"{job.name}.tried").touch()
        print(f"{len(rows)} of {len(batch)} passed together", flush=True)


def run_all(due: list[Job], work: Path, prefix: SurveyedPrefix, *, replaces: bool) -> None:
    for job in due:
        saved, started = work / "results" / f"{job.name}.json", time.monotonic()
        if not saved.exists():
            save(work)
            if replaces:
                forget(job)
            with uv_cache_for(job, work):
                result = run(job, prefix)
            saved.write_text(json.dumps(result))
            save(work)
            print(f"{job.name} ({time.monotonic() - started:.0f} s): {result}", flush=True)
    save(work)


if __name__ == "__main__":
    main()
