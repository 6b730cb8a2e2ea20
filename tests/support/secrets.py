"""Looking for a secret in everything that a run leaves behind."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec
import zstandard


def _layers(content):
    """The bytes, and whatever is compressed within them."""
    yield content
    with suppress(zstandard.ZstdError, msgspec.DecodeError):
        plain = zstandard.decompress(content, 1 << 26)
        yield plain
        waiting = [msgspec.msgpack.decode(plain)]
        for value in waiting:
            if isinstance(value, list):
                waiting += value
            elif isinstance(value, bytes):
                yield from _layers(value)


def leaks(secret, *texts):
    """The files and texts that hold the secret, plain or quoted."""
    folders = Path("lock"), Path(os.environ["CUDALOCK_CACHE_DIR"])
    places = {text: [text.encode()] for text in texts}
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        places[path] = [bytes(path), *_layers(path.read_bytes())]
    forms = [form.encode() for form in (secret, quote(secret), quote(secret, ""))]
    return [place for place, all_ in places.items() if any(f in c for f in forms for c in all_)]
