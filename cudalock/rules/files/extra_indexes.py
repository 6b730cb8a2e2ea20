"""These rules say whether the files' indexes and channels give the builds that are meant."""

import re
from collections.abc import Iterator

from cudalock.classify.conda import channel_builds
from cudalock.classify.tags import local_variant, variants_in
from cudalock.findings import Code, Finding, Severity, error, note, phrase, warning, worded
from cudalock.formats.read.listing import Entry
from cudalock.indexes.pypi.pages import default_index
from cudalock.inventory.files import channels, indexes
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Framework, FrameworkChannel
from cudalock.model import numbers


def misdirected(builder: InventoryBuilder) -> Iterator[Finding]:
    if not builder.platform.startswith("osx"):
        for framework, entry in builder.open_builds:
            if finding := _open_build(builder, framework, entry):
                yield entry.mark(finding)
    for channel in builder.catalog.indexes.channel:
        selector = builder.entries.get(("conda", channel.selector))
        if selector and selector.build in channel.loose_builds:
            yield selector.mark(warning(Code.RELEASE_SKEW, "loose-selector", package=selector))
    if builder.has_only_constraints:
        return
    for entry in builder.written:
        is_wheel = entry.ecosystem == "pypi" and ("pypi", entry.name) in builder.entries
        if is_wheel and entry.version and not (entry.is_installed or entry.url):
            yield from map(entry.mark, _missing_index(builder, entry))


def _missing_index(builder: InventoryBuilder, entry: Entry) -> Iterator[Finding]:
    """Say whether an installer can find a pin such as 2.5.1+cu121, which PyPI cannot hold."""
    catalog, local, variant = (
        builder.catalog,
        entry.version.partition("+")[2],
        local_variant(entry.version),
    )
    sources, index = indexes.sources_of(builder, entry), catalog.variant_index_of(entry.name)
    wanted, variants = variant or "".join(variants_in([sources.index])), variants_in(sources.urls)
    about = {"package": entry, "required": wanted, "found": variants, "index": index}
    if index and entry.completeness == "open" and indexes.lacks(catalog, entry, wanted):
        severity: Severity = "error" if variant or len(sources.urls) == 1 else "warning"
        yield worded(
            severity,
            Code.MISSING_INDEX,
            "no-such-variant",
            fix=indexes.other_variants(catalog, entry),
            **about,
        )
        return
    others = {url.rstrip("/") for url in sources.urls if not (index and variants_in([url]))}
    is_offered = others - {default_index().rstrip("/")} or any(
        v.startswith(variant) for v in variants
    )
    if re.search(r"cu|cpu|rocm", local) and not is_offered:
        fix = (
            phrase("add-variant-index", index=index, variant=variant, local=local) if index else ""
        )
        yield error(Code.MISSING_INDEX, "other-index" if variants else "no-index", fix=fix, **about)


def _open_build(builder: InventoryBuilder, framework: Framework, entry: Entry) -> Finding | None:
    """Say how a conda framework that names no build can become a CPU build."""
    channel, toolkit = builder.catalog.channel_of(framework.name), channels.toolkit_entry(builder)
    first = channels.first_channel(builder, entry)
    about = {
        "package": entry,
        "found": toolkit,
        "channel": channel,
        "version": entry.version or "*",
    }
    if framework.one_conda_build or (toolkit is None and framework.optional):
        return None
    if toolkit is None or not framework.conda_cpu:
        # Nothing here shows that a GPU is meant.
        return note(Code.UNCHECKED, "open-build", **about)
    if channel and first == channel.name:
        rows = channel_builds(builder.catalog, framework, "")
        if not toolkit.version or () < numbers(entry.version) < numbers(rows[0].version)[:2]:
            return warning(Code.UNCHECKED, "unknown-channel-build", **about)
        fix = _other_toolkits(builder.catalog, framework, channel, entry)
        return warning(Code.CPU_BUILD, "not-on-channel", fix=fix, **about)
    if channel and first and channel.name in map(channels.short_name, builder.environment.channels):
        return warning(Code.CPU_BUILD, "channel-order", first=first, **about)
    if channel and toolkit.name == channel.selector:
        return warning(Code.MISSING_INDEX, "channel-not-listed", **about)
    return warning(Code.CPU_BUILD, "open-build", **about)


def _other_toolkits(
    catalog: Catalog, framework: Framework, channel: FrameworkChannel, entry: Entry
) -> str:
    if rows := channel_builds(catalog, framework, entry.version)[-3:]:
        names = dict.fromkeys(f"{channels.selector_of(channel, r.version)}={r.cuda}" for r in rows)
        return phrase("use-toolkits", names=names)
    return phrase("channel-ends", last=channel_builds(catalog, framework, "")[-1].version)
