"""This module finds the errors in which Python code asked for something that is not there."""

import re
from typing import NamedTuple

_MODULE = r"(?P<module>[A-Za-z_]\w{0,200}(?:\.\w{1,200}){0,20})"
_NAME = r"(?P<name>\w{1,200})"
_HOLDER = r"(?P<holder>[A-Za-z_]\w{0,200})"
_CALL = rf"(?<![\w.>]){_HOLDER}(?:\.[\w.<>]{{1,200}})?(?P<call>\(\))"
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"No module named '?{_MODULE}",
        rf"[Cc]annot import name '?{_NAME}'? from (?:partially initialized module )?'?{_MODULE}",
        rf"[Mm]odule '?{_MODULE}'? has no attribute '?{_NAME}",
        # NumPy, SciPy and JAX word it in their own ways.
        rf"Error: '?(?P<module>(?:np|numpy|scipy|jax)(?:\.\w+){{0,9}})\.{_NAME}'? "
        r"(?:was removed|has been removed|was deprecated in \S+ \S+ and removed)",
        rf"Can't get attribute '?{_NAME}'? on <module '?{_MODULE}",
        rf"type object '?{_HOLDER}'? has no attribute '?{_NAME}",
        rf"(?<![\w.])(?:{_MODULE}\.)?{_HOLDER}'? object has no attribute '?{_NAME}",
        rf"{_CALL} got (?:an unexpected|multiple values for)(?: keyword)? argument '?{_NAME}",
        rf"{_CALL} (?:missing \d+ required|takes (?:from \d+ to )?\d+ positional)",
        rf"{_CALL}: incompatible (?:function|constructor) arguments",
    )
]
# An error about one of these says nothing of any package.
_NO_HOLDERS = ("NoneType", "str", "int", "list", "dict", "tuple", "function")
# Before 3.10, Python names a method without its class.
CONSTRUCTORS = ("__init__", "__new__")


class Lack(NamedTuple):
    """A module lacks a name, a class or function (the holder) does, or the module is absent."""

    module: str = ""
    name: str = ""
    holder: str = ""
    # It is "()" if the holder was called with arguments that it does not take.
    call: str = ""

    @property
    def is_whole_module(self) -> bool:
        return bool(self.module) and not self.name

    def __str__(self) -> str:
        return ".".join(part for part in (self.module, self.holder, self.name) if part)


def lacks(text: str) -> dict[Lack, int]:
    """Return those of a flattened log, in its order, with where each first begins."""
    matches = [match for pattern in _PATTERNS for match in pattern.finditer(text)]
    found: dict[Lack, int] = {}
    for match in sorted(matches, key=lambda match: match.start()):
        lack = Lack(**match.groupdict(""))
        if lack.module == "np":
            lack = lack._replace(module="numpy")
        if lack.holder not in _NO_HOLDERS:
            found.setdefault(lack, match.start())
    return found
