"""This module tells which conda channel a framework comes from, and which build that implies."""

import re

from cudalock.classify.conda import channel_builds
from cudalock.formats.read.listing import Entry
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.manifests.catalog import CONDA_MONOLITH
from cudalock.manifests.schema import Framework, FrameworkChannel
from cudalock.model import numbers, series_of


def short_name(channel: str) -> str:
    return re.sub(r"/(linux|win|osx)-\w+$", "", channel.rstrip("/")).rpartition("/")[2]


def first_channel(builder: InventoryBuilder, entry: Entry) -> str:
    """Return the first channel that is known to have frameworks, or "" if the files name none."""
    known = {name for row in builder.catalog.indexes.channel for name in (row.name, *row.rivals)}
    names = map(short_name, builder.environment.channels)
    return short_name(entry.channel) or next(filter(known.__contains__, names), "")


def toolkit_entry(builder: InventoryBuilder) -> Entry | None:
    selectors = (row.selector for row in builder.catalog.indexes.channel)
    names = (*selectors, CONDA_MONOLITH, "cuda-version")
    return next(filter(None, (builder.entries.get(("conda", name)) for name in names)), None)


def selector_of(channel: FrameworkChannel, version: str) -> str:
    """Return the package whose version selects among the channel's builds of that release."""
    return (
        channel.selector if numbers(version) >= numbers(channel.selector_since) else CONDA_MONOLITH
    )


def implied_build(builder: InventoryBuilder, framework: Framework, entry: Entry) -> str:
    """Return a pattern for the build that the entry is sure to get from the framework's channel."""
    channel, toolkit = builder.catalog.channel_of(framework.name), toolkit_entry(builder)
    if not (channel and toolkit and first_channel(builder, entry) == channel.name):
        return ""
    cuda, rows = (
        series_of(toolkit.version),
        channel_builds(builder.catalog, framework, entry.version),
    )
    exists = any((r.cuda, selector_of(channel, r.version)) == (cuda, toolkit.name) for r in rows)
    return f"{channel.build_prefix}*_cuda{cuda}*" if exists else ""
