"""Lock the census's packages for linux-aarch64, and let Arm's real loader judge them under qemu.

ROOT is a Debian root for arm64 with python3, libstdc++6, libgomp1, libatomic1 and libnuma1. The
host needs Debian's qemu-user-static and gcc-aarch64-linux-gnu. The driver is a stub with the
symbols of NVIDIA's stub for linux-64.

    python -m benchmarks.census_arm WORK_FOLDER ROOT [PACKAGE...]
"""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from benchmarks.census import (
    BIN,
    EPILOGUE,
    PACKAGES,
    errors_of,
    last_error,
    run,
    stubs,
    write_spec,
)
from cudalock.indexes.pypi.repository import user_index

# This is CUDA_ERROR_STUB_LIBRARY.
STUB_STATUS = 34


def arm_driver(work: Path) -> Path:
    folder = work / "arm-driver"
    folder.mkdir(exist_ok=True)
    for soname in ("libcuda.so.1", "libnvidia-ml.so.1"):
        listed = run(work, "nm", "-D", "--defined-only", stubs(None) / soname)
        names = [line.split()[2] for line in listed.stdout.splitlines() if " T " in line]
        source = "".join(f"int {n}() {{ return {STUB_STATUS}; }}\n" for n in names if n[0] != "_")
        options = [
            "-shared",
            "-nostdlib",
            f"-Wl,-soname,{soname}",
            "-o",
            folder / soname,
            "-xc",
            "-",
        ]
        subprocess.run(["aarch64-linux-gnu-gcc", *options], input=source, text=True, check=True)
    return folder


def describe_processor(root: Path) -> None:
    """torch crashes on the host's own description, and qemu looks for files in the root first."""
    about = (
        "Features\t: fp asimd\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
        "CPU variant\t: 0x4\nCPU part\t: 0xd0c\nCPU revision\t: 1\n"
    )
    files = {
        "proc/cpuinfo": "".join(f"processor\t: {n}\n{about}\n" for n in range(os.cpu_count())),
        "sys/devices/system/cpu/cpu0/regs/identification/midr_el1": "0x00000000414fd0c1\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def emulated_prefix(prefix: Path, root: Path) -> None:
    shutil.rmtree(prefix, ignore_errors=True)
    (prefix / "bin").mkdir(parents=True)
    (prefix / "pyvenv.cfg").write_text(f"home = {root}/usr/bin\n")
    (prefix / "bin/python3").symlink_to(root / "usr/bin/python3")
    emulator = f'{shutil.which("qemu-aarch64-static")} -cpu neoverse-n1 -L "{root}"'
    (prefix / "bin/python").write_text(f'#!/bin/sh\nexec {emulator} "{prefix}/bin/python3" "$@"\n')
    (prefix / "bin/python").chmod(0o755)


def judge(work: Path, root: Path, name: str, driver: Path) -> dict[str, object]:
    case, folder, prefix = PACKAGES[name], work / "project", work / "env"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    write_spec(folder, name, 'machine = { platform = "linux-aarch64", glibc = "2.36" }')
    locked = run(folder, BIN / "cudalock", "resolve", "--json")
    if locked.returncode:
        return {"verdict": "refused", "why": errors_of(locked)[0]["message"]}
    pins = json.loads(locked.stdout)["environments"][0]["pypi"]
    warnings = [each["message"] for each in errors_of(locked, "warning")]
    result = {"pins": {n: pins.get(n) for n in (name, "torch")}, "warnings": warnings}
    emulated_prefix(prefix, root)
    options = "--no-build", "--no-deps", "--require-hashes", f"--default-index={user_index(work)}"
    target = "--python-platform=aarch64-manylinux_2_36", "--python", sys.executable
    where = "--target", prefix / "lib/python3.11/site-packages", "-r", "lock/requirements.txt"
    done = run(folder, BIN / "uv", "pip", "install", *options, *target, *where)
    if not done.returncode:
        (folder / "load.py").write_text(case["load"] + EPILOGUE)
        variables = {
            "PATH": f"{prefix}/bin:/usr/bin:/bin",
            "LD_LIBRARY_PATH": str(driver),
            "PYTHONPYCACHEPREFIX": str(work / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        done = run(folder, "bash", "-c", ". lock/env.sh 2>/dev/null; python load.py", **variables)
    if done.returncode:
        is_warned = any(name in message for message in warnings)
        return result | {"verdict": "warned" if is_warned else "broken", "why": last_error(done)}
    return result | {"verdict": "loads"}


def main() -> None:
    work, root = (Path(each).resolve() for each in sys.argv[1:3])
    work.mkdir(parents=True, exist_ok=True)
    describe_processor(root)
    driver, verdicts = arm_driver(work), Counter()
    for name in sys.argv[3:] or PACKAGES:
        result = judge(work, root, name, driver)
        verdicts[result["verdict"]] += 1
        print(name, result, flush=True)
        if shutil.disk_usage(work).free < 25 << 30:
            run(work, BIN / "uv", "cache", "clean")
    shutil.rmtree(work / "env", ignore_errors=True)
    print(dict(verdicts))


if __name__ == "__main__":
    main()
