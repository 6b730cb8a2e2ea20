"""This module finds compute capabilities in the names of GPUs, as nvidia-smi prints them."""

import re

from cudalock.manifests.catalog import Catalog
from cudalock.spec.table import Invalid, did_you_mean

_CAPABILITY = r"(1\d|[3-9])\.?(\d)[af]?"
# Among other words, a bare 80 would be a size of memory.
_AMONG_WORDS = re.compile(rf"(?i)(?<!\S)(?:(?:sm|compute)[_ -]?|(?=\d+\.)){_CAPABILITY}(?!\S)")


# A virtual GPU is named after its card and its share, as in H100L-4C, which is no L4.
_SHARE = re.compile(r"(?i)(?:-\d)?-\d+[ABCQ](?:4|ME)?\b|(?<=\d[A-Z])-\d+$")


def _words(name: str) -> list[str]:
    words = re.findall(r"[a-z]+|\d+", _SHARE.sub("", name).lower().replace("rtxa", "rtx a"))
    return [word for word in words if word not in ("nvidia", "tesla")]


def capabilities(catalog: Catalog, typed: str) -> list[str]:
    """Return the capability of every GPU in the text, or raise `Invalid` if it has none."""
    alone = [
        re.fullmatch(rf"(?i)(?:sm|compute)?[_-]?{_CAPABILITY}", word) for word in typed.split()
    ]
    if alone and all(alone):
        return [f"{match[1]}.{match[2]}" for match in alone if match]
    found = [f"{major}.{minor}" for major, minor in _AMONG_WORDS.findall(typed)]
    words = _words(_AMONG_WORDS.sub("", typed))
    known = {name: row.capability for row in catalog.gpu_names.gpus for name in row.names}
    # The longest name wins: "GTX TITAN X" is not "TITAN X".
    runs = sorted(((_words(name), known[name]) for name in known), key=lambda row: -len(row[0]))
    tails = [(run[1:], capability) for run, capability in runs if run[0] in ("rtx", "gtx")]
    # The part after RTX or GTX is enough where it is the whole entry, or is a model number.
    runs += [row for row in tails if row[0] == words or re.fullmatch(r"\d0[5-9]0", row[0][0])]
    for run, capability in runs:
        for start in range(len(words)):
            if words[start : start + len(run)] == run:
                words[start : start + len(run)] = [""] * len(run)
                found.append(capability)
    if found:
        return found
    fix = "Give its capability: `nvidia-smi --query-gpu=compute_cap --format=csv` prints it."
    raise Invalid(
        f"{typed!r} is not a GPU that cudalock knows", f"{did_you_mean(typed, known)} {fix}".strip()
    )
