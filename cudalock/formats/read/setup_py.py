"""This module reads what setup.py and setup.cfg write out as literals. It runs no code."""

import re
from typing import Any

from cudalock.formats.read.documents import Document, bad_file
from cudalock.formats.read.listing import Listing
from cudalock.formats.read.requirements import PipInstall
from cudalock.spec.local import setup_options

NAMES = ("setup.py", "setup.cfg")


def read(document: Document) -> list[Listing]:
    options = setup_options(document.path.parent)
    required = _lines(options.get("install_requires", None if "**" in options else ()))
    if required is None:
        place = document.find(r"install_requires")
        fix = "Give the requirements file that it reads, or the output of `pip freeze`."
        raise bad_file(place, "`install_requires` cannot be read without running the code", fix)
    python, extras = options.get("python_requires"), options.get("extras_require")
    variants = {"": required}
    for name, value in extras.items() if isinstance(extras, dict) else ():
        if re.fullmatch(r"[\w.-]+", str(name)) and (added := _lines(value)):
            variants[f"extra {name}"] = [*required, *added]
    listings = []
    for variant, texts in variants.items():
        listing = Listing(document.name, variant=variant)
        listing.requires_python = python if isinstance(python, str) else ""
        install = PipInstall(listing, document.path.parent.joinpath)
        for text in texts:
            place = document.find(rf"""(^\s*|["']){re.escape(text.partition(";")[0])}(?![\w.-])""")
            install.read_line(text, place)
        listing.entries, listing.sources = install.entries, install.sources
        listings.append(listing)
    return listings


def _lines(value: Any) -> list[str] | None:
    """Return the requirements in a text or a list of texts, or None for anything else."""
    if isinstance(value, list | tuple) and all(isinstance(each, str) for each in value):
        value = "\n".join(value)
    if not isinstance(value, str):
        return None
    if value.strip().startswith("file:"):
        return [f"-r {name.strip()}" for name in value.strip().removeprefix("file:").split(",")]
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in value.splitlines())
    return [line for line in lines if line]
