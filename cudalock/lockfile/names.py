"""These names stand in a lock for places in the environment."""

import re
from collections.abc import Iterable

# This stands for the environment's folder in the values of variables.
PREFIX = "{prefix}"
# A toolchain that stays is in this folder of the environment's.
TOOLCHAIN_FOLDER = "toolchain"
# This folder holds links to the libraries of conda's that go on the library path. It is as deep as
# conda's targets/x86_64-linux/lib, so that a run path from there still leads to the prefix's lib.
LINKS_FOLDER = "etc/cudalock/lib"
# This is CUDA_HOME where nvcc is a wheel. It has the layout of a toolkit, and is made of links.
HOME_FOLDER = "etc/cudalock/cuda"


def library_patterns(sonames: Iterable[str]) -> list[str]:
    """Return glob patterns for the files in a prefix's lib whose names match these expressions."""
    starts = {re.split(r"[^\w-]", soname)[0] for soname in sonames}
    shortest = [
        s for s in starts if not any(s != other and s.startswith(other) for other in starts)
    ]
    return [f"lib/{start}*.so*" for start in sorted(shortest)]
