"""Made-up Python indexes and conda channels on a loopback server.

Toolkit releases are the real ones from the manifests; every package's content is made up.
"""

import hashlib
import json
import tomllib
from collections import defaultdict
from datetime import datetime
from functools import cache
from pathlib import Path
from urllib.parse import quote

from cudalock.manifests.catalog import Catalog
from tests.support import archives

CATALOG = Catalog()
LINUX = "py3-none-manylinux_2_17_x86_64"
DATE = "2024-01-01T00:00:00Z"
# What a made-up framework pins, where the release has it.
PINNED = ("cudart", "cublas", "cusparse", "nvjitlink")
PUBLISHED = (*PINNED, "nvrtc", "cufft", "curand", "cusolver", "nvcc", "nvvm", "crt", "cccl")
NEEDS = {"cusolver": ("cublas", "cusparse", "nvjitlink"), "cusparse": ("nvjitlink",)}


def _components(release, names):
    (found,) = CATALOG.releases_within(release)
    return [
        (CATALOG.components[name], found.components[name], found)
        for name in names
        if name in found.components
    ]


def wheel_pins(release, names=PINNED):
    return [
        f"{component.wheel_name(found.major)}=={version}"
        for component, version, found in _components(release, names)
        if found.major in component.majors
    ]


@cache
def read_world(path):
    return tomllib.loads(Path(path).read_text("utf-8"))


class World:
    def __init__(self, server):
        self.server, self.url = server, server.url
        self._pages = defaultdict(dict)
        self._repodata = defaultdict(lambda: {"packages": {}, "packages.conda": {}})

    def load_base(self):
        return self.load(read_world(Path(__file__).with_name("base_world.toml")))

    def load(self, table):
        for release in table.get("wheel-toolkits", ()):
            self.wheel_toolkit(release)
        for release in table.get("conda-toolkits", ()):
            self.conda_toolkit(release)
        for key, details in table.get("pypi", {}).items():
            self.pypi(*key.split()[:2], **details)
        for key, details in table.get("conda", {}).items():
            self.conda(*key.split()[:3], **details)
        return self

    def wheel_toolkit(self, release):
        for pin in wheel_pins(release, PUBLISHED):
            needed = next((names for stem, names in NEEDS.items() if stem in pin), ())
            requires = [text.partition("==")[0] for text in wheel_pins(release, needed)]
            self.pypi(*pin.split("=="), requires)

    def conda_toolkit(self, release, channel="conda-forge", tied=True):
        """Unless `tied`, nothing holds a component to its release, as on the nvidia channel."""
        for component, version, found in _components(release, PUBLISHED):
            depends = [f"cuda-version {found.series}.*"] if tied else []
            depends += [
                c.conda[0] for c, _, _ in _components(release, NEEDS.get(component.name, ()))
            ]
            for name in dict.fromkeys((component.conda[0], component.conda[-1])):
                self.conda(name, version, depends=depends, channel=channel)
        if tied:
            self.conda("cuda-version", found.series, channel=channel, subdir="noarch")

    def pypi(
        self,
        name,
        version,
        requires=(),
        pins="",
        cuda="",
        files=None,
        tags=("py3-none-any",),
        python="",
        source=None,
        index="simple",
        **listed,
    ):
        """`pins` names a toolkit release, `cuda` goes in version.py, `source` is an sdist's files.

        `listed` overrides what the page says of the file.
        """
        files = dict(files or {})
        if cuda:
            tag = "cpu" if cuda == "cpu" else f"cu{cuda.replace('.', '')}"
            stated = f"__version__ = '{version.partition('+')[0]}+{tag}'\n"
            stated += f"cuda = {None if cuda == 'cpu' else cuda!r}\n"
            files |= {f"{name}/version.py": stated, f"{name}/__init__.py": "from . import version"}
            tags = [LINUX] if tags == ("py3-none-any",) else tags
        requires = [*requires, *(wheel_pins(pins) if pins else ())]
        metadata = archives.metadata(name, version, requires, python)
        made = {
            f"{name.replace('-', '_')}-{version}-{tag}.whl": archives.wheel(
                name, version, tag, metadata, files
            )
            for tag in (tags if source is None else ())
        }
        if source is not None:
            made[f"{name}-{version}.tar.gz"] = archives.sdist(name, version, source)
        for file_name, body in made.items():
            folder = index if index.startswith("whl/") else f"files/{index}"
            self.server.put(f"/{folder}/{file_name}", body)
            if listed.get("core-metadata"):
                self.server.put(f"/{folder}/{file_name}.metadata", metadata.encode())
            self._pages[index, name][file_name] = {
                "filename": file_name,
                "url": f"/{folder}/{quote(file_name)}",
                "hashes": {"sha256": hashlib.sha256(body).hexdigest()},
                "size": len(body),
                "upload-time": DATE,
                "requires-python": python or None,
            } | listed
        self._publish(index, name)
        return f"{self.url}/{folder}/{quote(file_name)}"

    def forget(self, name, index="simple"):
        """Take every file of a project off its page."""
        self._pages[index, name].clear()
        self._publish(index, name)

    def _publish(self, index, name):
        entries, path = list(self._pages[index, name].values()), f"/{index}/{name}/"
        if index.startswith("whl/"):
            # PyTorch's index has static HTML with root-relative links, and no dates.
            links = (
                '<a href="{url}#sha256={hashes[sha256]}">{filename}</a><br/>'.format(**entry)
                for entry in entries
            )
            self.server.put(path, "\n".join(links).encode(), "text/html")
        else:
            page = {"meta": {"api-version": "1.0"}, "name": name, "files": entries}
            self.server.put(path, json.dumps(page).encode(), "application/vnd.pypi.simple.v1+json")

    def conda(
        self,
        name,
        version,
        build="0",
        depends=(),
        provides="",
        requires=(),
        files=None,
        channel="conda-forge",
        subdir="linux-64",
        date=DATE,
        suffix=".conda",
        **listed,
    ):
        """`provides` names a Python distribution inside it, which `requires` others."""
        files = dict(files or {})
        if provides:
            info = f"lib/python3.11/site-packages/{provides.replace('-', '_')}-{version}.dist-info"
            files[f"{info}/METADATA"] = archives.metadata(provides, version, requires)
            depends = ["python 3.11.*", *depends]
        record = {"name": name, "version": version, "build": build, "build_number": 0}
        record |= {"depends": list(depends), "subdir": subdir}
        record |= {"timestamp": int(datetime.fromisoformat(date).timestamp() * 1000)} | listed
        body, file_name = archives.conda_package(record, files, suffix), f"{name}-{version}-{build}"
        self.server.put(f"/{channel}/{subdir}/{file_name}{suffix}", body)
        section = "packages.conda" if suffix == ".conda" else "packages"
        self._repodata[channel, subdir][section][file_name + suffix] = record | {
            "sha256": hashlib.sha256(body).hexdigest(),
            "md5": hashlib.md5(body).hexdigest(),
            "size": len(body),
        }
        for folder in (subdir, "noarch"):
            repodata = {"info": {"subdir": folder}} | self._repodata[channel, folder]
            self.server.put(f"/{channel}/{folder}/repodata.json", json.dumps(repodata).encode())
