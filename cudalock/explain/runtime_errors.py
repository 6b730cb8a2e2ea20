"""This module explains the errors that the driver and the frameworks raise after loading."""

import re
from collections.abc import Callable, Iterable, Iterator

from cudalock.classify.tags import cuda_from_tag
from cudalock.findings import Code, Finding, note
from cudalock.manifests.catalog import Catalog
from cudalock.manifests.schema import KnownError
from cudalock.model import numbers

_OLD_DRIVER = (
    r"driver version is insufficient|driver on your system is too old|Insufficient_?Driver"
)
_NEW_PTX = r"PTX was compiled with an unsupported toolchain|Unsupported_?Ptx_?Version"
_NO_KERNEL = r"no kernel image is available|NoKernelImageForDevice|CUDA_ERROR_NO_BINARY_FOR_GPU"


def runtime_errors(catalog: Catalog, text: str) -> Iterator[Finding]:
    hardware = catalog.hardware
    if re.search(_OLD_DRIVER, text, re.IGNORECASE):
        floors = [f"{row.linux} for CUDA {row.cuda}" for row in hardware.floors]
        if found := re.search(r"found version (\d{1,2})(\d\d)\d\b", text):
            major = found[1] if any(row.cuda == found[1] for row in hardware.floors) else ""
            about = {"major": major, "found": f"CUDA {found[1]}.{int(found[2])}"}
            yield note(
                Code.DRIVER_TOO_OLD, "older-cuda", component="driver", required=floors, **about
            )
        else:
            yield note(Code.DRIVER_TOO_OLD, "in-log", component="driver", required=floors)
    if re.search(_NEW_PTX, text, re.IGNORECASE):
        firsts = [f"{row.linux} for {row.cuda}" for row in hardware.paired[-6:]]
        yield note(Code.DRIVER_TOO_OLD, "newer-ptx", component="driver", required=firsts)
    elif found := re.search(
        r"Unsupported \.version (\d+\.\d+); current version is '(\d+\.\d+)'", text
    ):
        yield note(Code.DRIVER_TOO_OLD, "ptx-version", required=found[1], found=found[2])
    named = re.search(r"capability (?:sm_)?(\d{1,2})\.?(\d) is not compatible", text)
    if named or re.search(_NO_KERNEL, text, re.IGNORECASE):
        gpu = f"{named[1]}.{named[2]}" if named else ""
        first = min(
            (row.cuda for row in hardware.arches if gpu in row.targets), key=numbers, default=""
        )
        first = "" if first == hardware.arches[0].cuda else first
        yield note(Code.GPU_UNSUPPORTED, "in-log", component="gpu", found=gpu, required=first)


def known_errors(
    rows: Iterable[KnownError], text: str, package_at: Callable[[int], str]
) -> Iterator[Finding]:
    """`package_at` names the package that raised the error at a position in the text."""
    for row in rows:
        if found := re.search(row.pattern, text, re.IGNORECASE):
            package = package_at(found.start())
            values = found.groupdict("") | {"text": found[0], "package": package or "the package"}
            # A tag such as 131 stands for a CUDA series.
            values |= {"series": cuda_from_tag(values["tag"])} if values.get("tag") else {}
            cause, fix = row.cause.format(**values), row.fix.format(**values)
            yield Finding(row.code, "note", cause, fix, package)
