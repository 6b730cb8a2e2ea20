"""This module keeps a resolve's threads from holding on to memory that they have freed."""

import ctypes
import sys

_M_ARENA_MAX = -8


def share_memory_between_threads() -> None:
    """glibc gives each thread a heap, and each heap stays as large as the largest page it read."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 2)
