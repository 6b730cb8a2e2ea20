"""This module tells from git when a project's code was last at work."""

import subprocess
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

# Within this time, the newest releases mostly still run the code.
_OLD = timedelta(days=365)
_SECONDS = 20
# This stands for the file in a folder that has only code.
THE_CODE = "*.py"


def date_if_old(file: Path) -> date | None:
    """Return the day of the last change to the file or the Python code beside it, if long ago.

    A change to the README alone says nothing of what the code ran with.
    """
    folder, own = file.parent, file.name
    is_tracked = _git(folder, "ls-files", "--", own)
    if not is_tracked or _git(folder, "diff", "--name-only", "HEAD", "--", own):
        return None
    seconds = _git(folder, "log", "-1", "--format=%ct", "--", own, ":/*.py")
    if not seconds.isdigit():
        return None
    moment = datetime.fromtimestamp(int(seconds), UTC)
    return moment.date() if datetime.now(UTC) - moment > _OLD else None


def _git(folder: Path, *arguments: str) -> str:
    """Return git's output, which is empty outside a repository or without git."""
    command = ["git", "-c", "log.showSignature=false", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, capture_output=True, check=True, timeout=_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace").strip()
