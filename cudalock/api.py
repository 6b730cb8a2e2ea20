"""This is cudalock for Python programs. Nothing here prints or exits; docs/api.md describes it."""

from cudalock.check.flow import check_files
from cudalock.doctor.flow import Diagnosis, doctor
from cudalock.errors import BadInput, CudalockError, NetworkError, Unsatisfiable
from cudalock.explain.flow import Explanation, explain
from cudalock.findings import Finding
from cudalock.init.flow import NewSpec, init_spec
from cudalock.install.download import download
from cudalock.install.flow import InstallReport, install
from cudalock.lockfile import Environment, Lock, read_lock
from cudalock.lockfile.queries import PinChange
from cudalock.project.flow import resolve
from cudalock.project.resolution import Resolution
from cudalock.project.staleness import check as check_lock
from cudalock.prove.flow import Proving, prove
from cudalock.run.flow import ordered_libraries
from cudalock.verify.flow import Verified, verify

__all__ = [
    "BadInput",
    "CudalockError",
    "Diagnosis",
    "Environment",
    "Explanation",
    "Finding",
    "InstallReport",
    "Lock",
    "NetworkError",
    "NewSpec",
    "PinChange",
    "Proving",
    "Resolution",
    "Unsatisfiable",
    "Verified",
    "check_files",
    "check_lock",
    "doctor",
    "download",
    "explain",
    "init_spec",
    "install",
    "ordered_libraries",
    "prove",
    "read_lock",
    "resolve",
    "verify",
]
