"""This module reads this computer's platform, glibc, driver and GPUs."""

import platform
import re
import subprocess
from dataclasses import dataclass

TIMEOUT_SECONDS = 10.0
_PLATFORMS = {
    ("linux", "x86_64"): "linux-64",
    ("linux", "aarch64"): "linux-aarch64",
    ("windows", "amd64"): "win-64",
    ("darwin", "arm64"): "osx-arm64",
}
_ROW = re.compile(r"(\d+(?:\.\d+)+), *([^,]+)(?:, *(?:(\d+\.\d)|.*))?")


@dataclass(frozen=True)
class Gpu:
    name: str
    # Empty where the driver is too old to report it; `spec.values.gpu` knows most names.
    capability: str


@dataclass(frozen=True)
class Host:
    # One of model.PLATFORMS, or None for any other.
    platform: str | None
    glibc: str | None
    driver: str | None = None
    gpus: tuple[Gpu, ...] = ()
    # Why there is no driver to report.
    problem: str = ""


class _NoAnswer(Exception):
    pass


def read_host(timeout: float = TIMEOUT_SECONDS, *, with_gpus: bool = True) -> Host:
    """This never raises: what nvidia-smi cannot tell stays unknown. It runs only `with_gpus`."""
    name = _PLATFORMS.get((platform.system().lower(), platform.machine().lower()))
    library, version = platform.libc_ver()
    glibc = ".".join(version.split(".")[:2]) if library == "glibc" else None
    if not with_gpus:
        return Host(name, glibc)
    try:
        rows = _rows(timeout)
    except _NoAnswer as problem:
        return Host(name, glibc, problem=str(problem))
    gpus = dict.fromkeys(Gpu(row[2].strip(), row[3] or "") for row in rows)
    return Host(name, glibc, rows[0][1], tuple(gpus))


def _rows(timeout: float) -> list[re.Match[str]]:
    # Old drivers refuse the whole query if it names compute_cap.
    for fields in ("driver_version,name,compute_cap", "driver_version,name"):
        command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=timeout
            )
        except FileNotFoundError:
            raise _NoAnswer("nvidia-smi is not installed") from None
        except subprocess.TimeoutExpired:
            raise _NoAnswer(f"nvidia-smi did not answer within {timeout:g} s") from None
        except OSError as error:
            raise _NoAnswer(f"nvidia-smi cannot run: {error.strerror}") from None
        if rows := [row for line in done.stdout.splitlines() if (row := _ROW.fullmatch(line))]:
            return rows
    said = (done.stdout + done.stderr).strip().partition("\n")[0]
    raise _NoAnswer(f"nvidia-smi lists no GPU{f': {said}' if said else ''}")
