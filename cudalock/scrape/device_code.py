"""This module finds the GPUs of a framework build that states them nowhere but in its code."""

import re
import zipfile

from msgspec.structs import replace

from cudalock.indexes.remote_zip import open_member
from cudalock.linking import fatbin
from cudalock.manifests.schema import Build, Framework


def with_device_code(build: Build, framework: Framework, archive: zipfile.ZipFile) -> Build:
    """Return the build with the GPUs of its main binary. This reads most of the wheel."""
    if build.cubins or not (build.major and framework.scan):
        return build
    for name in archive.namelist():
        if re.fullmatch(framework.scan, name):
            with open_member(archive, name) as member:
                code = fatbin.anywhere_in(member.read())
            return replace(build, cubins=code.cubins, ptx=code.ptx)
    return build
