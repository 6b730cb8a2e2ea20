"""A venv or conda prefix, filled by hand as its installers would fill it."""

import base64
import hashlib
import json
import sys
from pathlib import Path

from cudalock.doctor.flow import doctor
from cudalock.host import Host
from tests.support.archives import metadata

NO_DRIVER = Host("linux-64", "2.36", problem="nvidia-smi is not installed")
PYTHON = Path(sys.executable).resolve()


def content_of(source):
    if isinstance(source, Path):
        return source.read_bytes()
    return source.encode() if isinstance(source, str) else source


def put(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content_of(source))
    return path


class Prefix:
    def __init__(self, root, python="3.11"):
        self.root, self.site = root, root / f"lib/python{python}/site-packages"
        self.site.mkdir(parents=True)
        put(root / "pyvenv.cfg", f"home = {PYTHON.parent}\ninclude-system-site-packages = false\n")
        (root / "bin").mkdir()
        (root / "bin/python").symlink_to(PYTHON)

    def wheel(self, name, version, files, requires=(), site=None):
        info, site = f"{name.replace('-', '_')}-{version}.dist-info", site or self.site
        rows = [f"{info}/RECORD,,"]
        for path, source in (
            files | {f"{info}/METADATA": metadata(name, version, requires)}
        ).items():
            content = put(site / path, source).read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            rows.append(f"{path},sha256={digest.decode()},{len(content)}")
        put(site / info / "RECORD", "\r\n".join(rows) + "\r\n")

    def conda(self, name, version, files, build="0", depends=()):
        paths = []
        for path, source in files.items():
            content = put(self.root / path, source).read_bytes()
            digest = hashlib.sha256(content).hexdigest()
            paths.append({"_path": path, "sha256": digest, "size_in_bytes": len(content)})
        record = {"name": name, "version": version, "build": build, "depends": depends}
        record |= {"files": list(files), "paths_data": {"paths": paths}}
        put(self.root / f"conda-meta/{name}-{version}-{build}.json", json.dumps(record))

    def doctor(self, variables=None, host=NO_DRIVER, **options):
        return doctor(self.root, variables=variables or {}, host=host, **options)


def problems(diagnosis):
    return sorted((f.severity, f.code) for f in diagnosis.findings if f.severity != "note")


def the(diagnosis, code):
    (finding,) = (f for f in diagnosis.findings if f.code == code and f.severity != "note")
    return finding
