"""This module answers with the rows of curated/errors.toml."""

import re
from collections.abc import Iterable, Iterator

from cudalock.classify.tags import cuda_from_tag
from cudalock.explain import blame
from cudalock.explain.setting import Setting
from cudalock.findings import Finding
from cudalock.manifests.schema import KnownError


def matching_rows(
    setting: Setting, rows: Iterable[KnownError], text: str, *, package: str = ""
) -> Iterator[Finding]:
    """Yield a cause for each row that matches. With no `package`, the text's paths name it."""
    for row in rows:
        found = re.search(row.pattern, text, re.IGNORECASE)
        if not found:
            continue
        blamed = package or blame.failing_package(setting.catalog, text, found.start())
        values = found.groupdict("") | {"text": found[0], "package": blamed or "the package"}
        if values.get("tag"):
            # A tag such as 131 stands for a CUDA series.
            values["series"] = cuda_from_tag(values["tag"])
        fix = row.fix_for.get(setting.framework, row.fix)
        yield Finding(row.code, "note", row.cause.format(**values), fix.format(**values), blamed)
