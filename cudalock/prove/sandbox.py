"""This module runs other people's code away from the user's files, secrets and network."""

import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# No name tells whether a variable holds a secret, so only these are passed on.
_PASSED_ON = re.compile(
    r"PATH|LANG|LC_(ALL|CTYPE)|TZ|USER|LOGNAME|CUDA_VISIBLE_DEVICES|SYSTEMROOT|COMSPEC|PATHEXT"
)
# A build also has to find the user's compilers.
_FOR_BUILDS = re.compile(
    r"HOME|USERPROFILE|TMPDIR|TEMP|CC|CXX|FC|(C|CXX|CPP|LD)FLAGS|CPATH|(LD_)?LIBRARY_PATH"
    r"|(PKG_CONFIG|CMAKE_PREFIX)_PATH|(CARGO|RUSTUP|JAVA)_HOME|MAX_JOBS|SSL_CERT_(FILE|DIR)"
)
_FIXED = {
    "PYTHONFAULTHANDLER": "1",
    "PYTHONNOUSERSITE": "1",
    "PYTHONUTF8": "1",
    "NO_COLOR": "1",
    "HF_HUB_OFFLINE": "1",
    "MPLBACKEND": "Agg",
}
BYTECODE = "bytecode"
_POLL_SECONDS = 0.25
_SHORTEST_STALL = 5
_KEPT_BYTES = 200_000
_LONGEST_ALARM = 10**8


class OutOfTime(BaseException):
    """The budget of the whole proof is spent. Like Ctrl-C, it can interrupt any code."""


@dataclass(frozen=True)
class Patience:
    """A step hangs if it lasts this long without any work, or works this long without progress."""

    idle_seconds: float
    busy_seconds: float = float("inf")
    # This counts the work of the compilers that it starts too.
    total_seconds: float = float("inf")


@dataclass(frozen=True)
class Ending:
    status: int
    # This is the end of its two streams, as one.
    output: str
    has_hung: bool


@cache
def network_guard() -> tuple[str, ...]:
    """Return the words that cut a command off the network, or none if the system forbids it."""
    if sys.platform != "linux":
        return ()
    words = sys.executable, "-I", "-S", str(Path(__file__).with_name("no_network.py"))
    done = subprocess.run([*words, sys.executable, "-I", "-S", "-c", ""], capture_output=True)
    return words if done.returncode == 0 else ()


def build_variables() -> dict[str, str]:
    names = [n for n in os.environ if _PASSED_ON.fullmatch(n) or _FOR_BUILDS.fullmatch(n)]
    return {name: os.environ[name] for name in names}


class Sandbox:
    def __init__(self, folder: Path, deadline: float) -> None:
        """`deadline` is a time of `time.monotonic`."""
        self.folder, self.deadline = folder, deadline
        # Mending a hang takes several, and all must fit in the budget.
        self._longest_stall = max((deadline - time.monotonic()) / 8, _SHORTEST_STALL)
        self._late = deadline - (deadline - time.monotonic()) / 4
        self.home, self.work, self._temporary = folder / "home", folder / "work", folder / "tmp"
        for each in (self.home, self.work, self._temporary):
            each.mkdir(parents=True, exist_ok=True)

    def variables(self) -> dict[str, str]:
        kept = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
        homes = dict.fromkeys(("HOME", "USERPROFILE"), str(self.home))
        temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self._temporary))
        bytecode = {"PYTHONPYCACHEPREFIX": str(self.folder / BYTECODE)}
        return kept | homes | temporary | bytecode | _FIXED

    def is_late(self) -> bool:
        """Tell whether only the last quarter of the budget is left."""
        return time.monotonic() >= self._late

    def check_time(self) -> None:
        if time.monotonic() >= self.deadline:
            raise OutOfTime

    @contextmanager
    def within_time(self) -> Iterator[None]:
        """End work that has no time limit of its own, such as a build, when the time is up."""
        self.check_time()
        if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
            yield
            return

        def interrupt(*_: object) -> None:
            raise OutOfTime

        earlier = signal.signal(signal.SIGALRM, interrupt)
        signal.alarm(math.ceil(min(self.deadline - time.monotonic(), _LONGEST_ALARM)) or 1)
        try:
            yield
        finally:
            signal.alarm(0)
            signal.signal(signal.SIGALRM, earlier)

    def run(
        self,
        command: Sequence[str | Path],
        variables: Mapping[str, str],
        folder: Path,
        patience: Sequence[Patience],
        steps: Path | None = None,
    ) -> Ending:
        """Run the command to its end, and end whatever it has started.

        It has a patience for each of its steps. It ends a line of the file `steps` after each,
        and anything else that it writes there is a sign of progress.
        """
        self.check_time()
        with (self.folder / "output").open("w+b") as output:
            process = subprocess.Popen(
                [*network_guard(), *command],
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            try:
                has_hung = not self._wait(process, patience, steps)
                if has_hung:
                    # Python's fault handler then prints where it is.
                    _signal_all(process, signal.SIGABRT)
                    time.sleep(2 * _POLL_SECONDS)
            finally:
                _signal_all(process, getattr(signal, "SIGKILL", signal.SIGTERM))
                process.wait()
            output.seek(max(0, output.seek(0, os.SEEK_END) - _KEPT_BYTES))
            return Ending(process.returncode, output.read().decode(errors="replace"), has_hung)

    def _wait(
        self, process: subprocess.Popen[bytes], patience: Sequence[Patience], steps: Path | None
    ) -> bool:
        """Return whether it ended. Work is processor time, which load does not change."""
        written, last_work = b"", time.monotonic()
        own_at_sign, total_at_step = _processor_seconds(process.pid)
        total_at_work = total_at_step
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
                return True
            self.check_time()
            now, (own, total) = time.monotonic(), _processor_seconds(process.pid)
            before, written = written, steps.read_bytes() if steps else b""
            step = written.count(b"\n")
            if step != before.count(b"\n"):
                total_at_step = total
            if written != before:
                own_at_sign, last_work = own, now
            # A thread that only wakes to poll is no sign of work.
            if abs(total - total_at_work) >= 0.1 or _waits_its_turn(process.pid):
                total_at_work, last_work = total, now
            limit = patience[min(step, len(patience) - 1)]
            is_idle = now - last_work > min(limit.idle_seconds, self._longest_stall)
            # A command is the user's own, and may work for as long as the budget lasts.
            is_stuck = steps and own - own_at_sign > min(limit.busy_seconds, self._longest_stall)
            if is_idle or is_stuck or total - total_at_step > limit.total_seconds:
                return False


def _processor_seconds(leader: int) -> tuple[float, float]:
    """Return the time of a session's first thread, and of all its processes.

    Where there is no /proc to tell, the clock stands for the second.
    """
    if sys.platform != "linux":
        return 0.0, time.monotonic()

    def ticks(stat: Path, *, with_children: bool) -> int:
        with suppress(OSError, IndexError):
            fields = stat.read_bytes().rpartition(b")")[2].split()
            if int(fields[3]) == leader:
                return sum(map(int, fields[11 : 15 if with_children else 13]))
        return 0

    own = ticks(Path(f"/proc/{leader}/task/{leader}/stat"), with_children=False)
    total = sum(ticks(stat, with_children=True) for stat in Path("/proc").glob("[0-9]*/stat"))
    per_second = os.sysconf("SC_CLK_TCK")
    return own / per_second, total / per_second


def _waits_its_turn(process: int) -> bool:
    """Tell whether it only lacks a processor or a slow disk's answer, as on a busy cluster."""
    with suppress(OSError, IndexError):
        return Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()[0] in b"RD"
    return False


def _signal_all(process: subprocess.Popen[bytes], number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, number)
