"""This module reads an index with a folder for each CUDA variant, as PyTorch's has.

Such an index lies in object storage, which answers 403 for whatever it does not have.
"""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from cudalock.errors import NetworkError
from cudalock.indexes.addresses import child
from cudalock.indexes.http import Http
from cudalock.indexes.pypi.pages import File
from cudalock.indexes.pypi.simple_api import page_url

_VARIANT = re.compile(r"cu\d|cpu|rocm|xpu")


def belongs(variant: str, file: File, *, is_marked: bool) -> bool:
    """Say whether a file is of the variant, such as "cu124".

    Pages also list look-alikes (cu121_full, +cu121.with.pypi.cudnn) and, for a few releases,
    wheels that only their folder marks as CUDA builds. Unless a project `is_marked`, its files
    name no variant and suit all.
    """
    folder = unquote(file.url.partition("?")[0]).rpartition("/")[0].rpartition("/")[2]
    if _VARIANT.match(folder) and folder != variant:
        return False
    # A nightly's local version may name a commit instead, as in +git4b3bb1f8.
    local = re.search(r"\+([^-]+)-", file.name)
    if local and _VARIANT.match(local[1]):
        return local[1] == variant
    return folder == variant or not is_marked


def refuses_everything(
    http: Http, index: str, projects: Iterable[str], variants: Iterable[str]
) -> bool:
    """Ask for pages that a working index would have, until one is not refused."""
    folders = [index, *(child(index, variant) for variant in variants)]
    urls = [page_url(folder, project) for project in projects for folder in folders]
    for url in dict.fromkeys((*urls, child(index, ""))):
        try:
            http.get(url)
        except NetworkError as error:
            if error.status == 403:
                continue
            if error.status != 404:
                raise
        return False
    return True
