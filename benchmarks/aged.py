"""Lock the census's specs with the manifests cut back by some months, and with the whole of them.

A lock that differs is judged by `cudalock verify`, with the whole manifests. With `--install`, the
real loader judges it instead, as in the census. A broken one is wrong unless it names its package
as unchecked.

    python -m benchmarks.aged MONTHS [--only PATTERN] [--install]
"""

import argparse
import json
import re
import shutil
import sys
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from functools import cache
from pathlib import Path

from benchmarks import census
from benchmarks.other_rows import Rows, copy_with
from benchmarks.tail import census_projects
from benchmarks.tools import WORK
from cudalock.indexes.conda.channels import Channels
from cudalock.indexes.pypi.repository import Repository, open_repository, user_index
from cudalock.indexes.pypi.versions import file_version
from cudalock.manifests.catalog import CONDA_MONOLITH, TOOLKIT_WHEEL, Catalog
from cudalock.model import Target, numbers


def without_zeros(version: str) -> str:
    return re.sub(r"(\.0)+$", "", version)


class Calendar:
    """Rows hold no dates, so this asks the index and the channel when each release came out."""

    def __init__(self, repository: Repository, cutoff: date) -> None:
        self._repository = repository
        self._cutoff = datetime(cutoff.year, cutoff.month, cutoff.day, tzinfo=UTC).timestamp()
        self._index = repository.http.register(user_index(Path.cwd())).rstrip("/")
        target = Target("3.11", "linux-64", "2.28")
        self._channels = Channels(["conda-forge"], target, None, repository.http, repository.cache)
        self._later = cache(self._later_versions)
        self.counts = Counter()

    def cut_back(self, table: str, rows: Rows) -> Rows:
        kept = [row for row in rows if not self._is_later(table, row)]
        if table == "exports":
            # Each row builds on the one before, so a late patch of an old series has to stay.
            last = {row["platform"]: rows.index(row) for row in kept}
            kept = [row for at, row in enumerate(rows) if at <= last.get(row["platform"], -1)]
        self.counts.update(kept=len(kept), cut=len(rows) - len(kept))
        return kept

    def _is_later(self, table: str, row: dict) -> bool:
        if table == "toolkits":
            later = {numbers(each)[:3] for each in self._later(TOOLKIT_WHEEL, False)}
            return numbers(without_zeros(row["release"])) in later
        if table == "proofs":
            pins = (text.split() for text in row["subject"])
            return any(without_zeros(version) in self._later(name, False) for name, version in pins)
        if "package" not in row:
            return False
        is_conda = table.startswith("conda") or row.get("ecosystem") == "conda"
        later = self._later(row["package"], is_conda or row["package"] == CONDA_MONOLITH)
        return without_zeros(row.get("package-version") or row["version"]) in later

    def _later_versions(self, name: str, is_conda: bool) -> set[str]:
        if is_conda:
            uploads = [(each.version, each.uploaded) for each in self._channels.records(name)]
        else:
            files = self._repository.files(self._index, name)
            uploads = [(str(file_version(name, file)), file.uploaded) for file in files]
        earlier = {version for version, moment in uploads if (moment or 0) < self._cutoff}
        return {without_zeros(version) for version, _ in uploads if version not in earlier}


def resolved(project: Path, **variables: str) -> dict | None:
    shutil.rmtree(project / "lock", ignore_errors=True)
    command = sys.executable, "-m", "cudalock", "resolve", "--json", "--budget=900"
    done = census.run(project, *command, **variables)
    return None if done.returncode else json.loads(done.stdout)


def fault_of(project: Path, name: str, *, installs: bool) -> str:
    package, _, machine = name.partition(" on ")
    if installs:
        statement = census.PACKAGES[package]["load"]
        return census.load(WORK / "aged", project, "lock/requirements.txt", statement, machine)
    errors = census.errors_of(census.run(project, census.BIN / "cudalock", "verify", "--json"))
    return errors[0]["message"] if errors else ""


def verdict(name: str, project: Path, aged_copy: Path, *, installs: bool) -> tuple[str, str]:
    whole, aged = resolved(project), resolved(project, PYTHONPATH=str(aged_copy))
    if aged is None:
        return "refused by both" if whole is None else "refused only when aged", ""
    pins = aged["environments"][0]["pypi"]
    if whole and whole["environments"][0]["pypi"] == pins:
        return "same lock", ""
    whole_pins = whole["environments"][0]["pypi"] if whole else {}
    moved = " ".join(f"{n}=={v}" for n, v in pins.items() if whole_pins.get(n) != v)
    fault = fault_of(project, name, installs=installs)
    if not fault:
        return "another lock, sound", moved
    package = name.partition(" on ")[0]
    unchecked = (each["message"] for each in aged["findings"] if each["code"] == "unchecked")
    is_named = any(package in message for message in unchecked)
    return "broken, and named as unchecked" if is_named else "wrong", fault


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("months", type=int)
    parser.add_argument("--only", default="")
    parser.add_argument("--install", action="store_true")
    chosen = parser.parse_args()
    cutoff = Catalog().store.date - timedelta(days=chosen.months * 365 // 12)
    with open_repository() as repository:
        calendar = Calendar(repository, cutoff)
        aged_copy = copy_with(WORK / "aged" / f"{chosen.months}-months", calendar.cut_back)
    index = aged_copy / "data" / "manifests" / "index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"date": str(cutoff)}))
    print(f"Rows as of {cutoff}: {dict(calendar.counts)}", flush=True)
    verdicts = Counter()
    for name, project in census_projects(WORK / "aged"):
        if re.search(chosen.only, name):
            found, why = verdict(name, project, aged_copy, installs=chosen.install)
            verdicts[found] += 1
            print(f"{name}: {found}. {why}", flush=True)
    print(dict(verdicts))
    return int(verdicts["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
