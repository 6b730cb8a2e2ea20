"""This module tells which index a wheel comes from, as far as addresses say."""

import re

from cudalock.classify import pins
from cudalock.classify.tags import local_variant, variants_in
from cudalock.findings import Code, phrase, warning
from cudalock.formats.read.listing import Entry, Sources
from cudalock.inventory.files.builder import InventoryBuilder
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import Framework


def sources_of(builder: InventoryBuilder, entry: Entry) -> Sources:
    return Sources(index=entry.url) if entry.url else entry.sources or builder.environment.sources


def variant_and_feed(
    builder: InventoryBuilder, entry: Entry, framework: Framework
) -> tuple[str, str]:
    """Return a pinned entry's variant, and any address that may hold a build that is not known.

    Both are empty for PyPI's own build. pip prefers a local version to it, and uv an extra index.
    """
    sources, index = sources_of(builder, entry), builder.catalog.variant_index_of(entry.name)
    if index is None:
        # A feed named after the framework can hold the same version, built for another CUDA.
        feeds = (re.sub(rf"(/{entry.name})?/[^/]*\.whl.*", "", url) for url in sources.urls)
        return "", next((url for url in feeds if framework.name in url), "")
    if variant := local_variant(entry.version):
        return variant, ""
    variant, *others = variants_in(sources.urls) or [""]
    if others or (not variant and any(re.search(index.all_variants, url) for url in sources.urls)):
        return "", sources.urls[-1]
    if not variants_in([sources.index]) and lacks(builder.catalog, entry, variant):
        if not framework.companion_of:
            fix = other_variants(builder.catalog, entry)
            builder.report(
                entry,
                warning(Code.MISSING_INDEX, "falls-back", package=entry, required=variant, fix=fix),
            )
        return "", ""
    return variant, ""


def lacks(catalog: Catalog, entry: Entry, variant: str) -> bool:
    """Tell whether the variant is known not to exist. Rows with Pythons are from a full listing."""
    rows = pins.index_builds(catalog, entry.name, entry.version) if variant.startswith("cu") else []
    return bool(rows) and all(row.pythons and row.variant != variant for row in rows)


def other_variants(catalog: Catalog, entry: Entry) -> str:
    rows = pins.index_builds(catalog, entry.name, entry.version)
    return phrase("other-variants", variants=dict.fromkeys(row.variant for row in rows))
