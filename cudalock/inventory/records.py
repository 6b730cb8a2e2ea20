"""A package's record lists its files, as a wheel's RECORD and conda's paths.json do."""

import base64
import re
from typing import NamedTuple


class RecordEntry(NamedTuple):
    """This is what a package says of one of its files. Any part may be unknown."""

    size: int | None = None
    algorithm: str = ""
    # This is in hexadecimal, or in base 64 as RECORD has it.
    digest: str = ""

    @property
    def hexadecimal(self) -> str:
        is_base64 = re.fullmatch(r"[\w-]{43}=?", self.digest, re.ASCII)
        return base64.urlsafe_b64decode(self.digest + "=").hex() if is_base64 else self.digest

    def contradicts(self, other: "RecordEntry") -> bool:
        if self.algorithm and self.algorithm == other.algorithm:
            return self.hexadecimal != other.hexadecimal
        return None not in (self.size, other.size) and self.size != other.size
