"""Builds from a framework's own conda channel, and the ways to get a CPU build instead."""

import re

from cudalock.findings import Code
from cudalock.formats.read.listing import Entry
from cudalock.inventory.files.survey import Survey
from cudalock.manifests.catalog import CONDA_MONOLITH
from cudalock.manifests.dependencies import ChannelBuild, dependencies
from cudalock.manifests.schema import Build, Framework
from cudalock.model import numbers, series_of, starts_with

# Such as py3.10_cuda11.8_cudnn8.7.0_0.
_OWN_BUILD = re.compile(r"py3\.\d+_cuda(\d+\.\d+)")


def _short(channel: str) -> str:
    return re.sub(r"/(linux|win|osx)-\w+$", "", channel.rstrip("/")).rpartition("/")[2]


def first_channel(survey: Survey, entry: Entry) -> str:
    """The first that is known to have frameworks; empty if the files name none."""
    channel = dependencies().channel
    names = map(_short, survey.environment.channels)
    return _short(entry.channel) or next(
        (n for n in names if n in (channel.name, *channel.rivals)), ""
    )


def _toolkit(survey: Survey) -> Entry | None:
    names = (dependencies().channel.selector, CONDA_MONOLITH, "cuda-version")
    return next(filter(None, (survey.entries.get(("conda", name)) for name in names)), None)


def _rows(entry: Entry) -> list[ChannelBuild]:
    return [row for row in dependencies().channel.builds if starts_with(row.version, entry.version)]


def _selector_of(version: str) -> str:
    channel = dependencies().channel
    return (
        channel.selector if numbers(version) >= numbers(channel.selector_since) else CONDA_MONOLITH
    )


def from_channel(survey: Survey, framework: Framework, entry: Entry) -> Build | None:
    """The CUDA build, if the entry is one of that channel's or is sure to become one."""
    channel, toolkit = dependencies().channel, _toolkit(survey)
    if framework.name != channel.framework:
        return None
    if stated := _OWN_BUILD.match(entry.build):
        cuda, rows = stated[1], [row for row in _rows(entry) if row.cuda == stated[1]]
    elif entry.build or first_channel(survey, entry) != channel.name or toolkit is None:
        return None
    else:
        cuda = series_of(toolkit.version)
        rows = [
            r for r in _rows(entry) if (r.cuda, _selector_of(r.version)) == (cuda, toolkit.name)
        ]
        if not rows:
            return None
    if not survey.catalog.releases_within(cuda):
        return None
    agreed = {row.cubins for row in rows}
    cubins = agreed.pop() if len(agreed) == 1 and survey.platform == "linux-64" else ()
    source = entry.build or f"py3.*_cuda{cuda}*"
    return Build(
        framework.pip, entry.version, survey.platform, "conda", cuda, source, cubins=cubins
    )


def report_open_choice(survey: Survey, framework: Framework, entry: Entry) -> None:
    """For a framework whose build the solver will choose."""
    channel, toolkit, first = dependencies().channel, _toolkit(survey), first_channel(survey, entry)
    listed = [_short(name) for name in survey.environment.channels]
    is_its_framework = framework.name == channel.framework
    code, fix = (
        Code.CPU_BUILD,
        f'Ask for the CUDA build: "{entry.name}={entry.version or "*"}=*cuda*".',
    )
    if survey.platform.startswith("osx") or (toolkit is None and framework.optional):
        return
    if toolkit is None or framework.name not in dependencies().conda_cpu.values():
        code, message = Code.UNCHECKED, f"{entry} names no build, so the solver chooses one"
    elif is_its_framework and first == channel.name:
        rows, oldest = _rows(entry), min((row.version for row in channel.builds), key=numbers)
        if not toolkit.version or (entry.version and numbers(entry.version) < numbers(oldest)[:2]):
            code, message = Code.UNCHECKED, f"the manifests do not know {entry} with {toolkit}"
        else:
            message = (
                f"the {channel.name} channel has no build of {entry} for {toolkit}, "
                "so the solver can take a CPU build"
            )
            offers = [f"{_selector_of(row.version)}={row.cuda}" for row in rows[-3:]]
            last = channel.builds[-1].version
            fix = (
                f"Use one of {', '.join(dict.fromkeys(offers))}."
                if offers
                else f"That channel ends at {last}: use conda-forge's CUDA build, or pip's."
            )
    elif is_its_framework and first and channel.name in listed:
        message = (
            f"{first} comes before the {channel.name} channel, so {entry} can come from there, "
            f"as a CPU build or one that ignores {toolkit}"
        )
        fix = f"Write {channel.name}::{entry.name}, and list the {channel.name} channel first."
    elif is_its_framework and toolkit.name == channel.selector:
        code = Code.MISSING_INDEX
        message = f"{toolkit} is only on the {channel.name} channel, which is not listed"
        fix = f"List the {channel.name} and nvidia channels first."
    else:
        message = (
            f"{entry} names no build, so the solver can take a CPU build despite {toolkit}, "
            "as it does on a machine with no GPU"
        )
    survey.report(entry, code, "warning", message, fix)
