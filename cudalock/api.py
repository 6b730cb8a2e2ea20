"""cudalock for Python programs. Nothing here prints or exits; docs/api.md describes it."""

from cudalock.auditing.check import check_files
from cudalock.auditing.init import NewSpec, init_spec
from cudalock.diagnosis.doctor import Diagnosis, doctor
from cudalock.diagnosis.explain import Explanation, explain
from cudalock.diagnosis.launch import ordered_libraries
from cudalock.diagnosis.verify import Verified, verify
from cudalock.errors import BadInput, CudalockError, NetworkError, Unsatisfiable
from cudalock.lockfile import Environment, Lock, read_lock
from cudalock.locking.flow import Resolution, resolve
from cudalock.locking.staleness import check as check_lock
from cudalock.model import Finding

__all__ = [
    "BadInput",
    "CudalockError",
    "Diagnosis",
    "Environment",
    "Explanation",
    "Finding",
    "Lock",
    "NetworkError",
    "NewSpec",
    "Resolution",
    "Unsatisfiable",
    "Verified",
    "check_files",
    "check_lock",
    "doctor",
    "explain",
    "init_spec",
    "ordered_libraries",
    "read_lock",
    "resolve",
    "verify",
]
