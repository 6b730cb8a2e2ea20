"""This script runs statements in turn, in the Python of the environment that is being proved.

That Python may be as old as 3.7, and cudalock is not installed in it. The first argument is a JSON
file of statements. A line of JSON goes to the second as each one ends: its traceback, or "".
"""

import json
import os
import sys
import traceback
from pathlib import Path


class Pulse:
    """It writes a space for each new import, which tells a slow statement from a stuck one."""

    def __init__(self, results: int) -> None:
        self._results = results

    def find_spec(self, *_: object, **__: object) -> None:
        os.write(self._results, b" ")


def main() -> None:
    statements = json.loads(Path(sys.argv[1]).read_text("utf-8"))
    results = os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND)
    own_process = os.getpid()
    # Some modules parse the command line as they are imported.
    del sys.argv[1:]
    sys.meta_path.insert(0, Pulse(results))
    for statement in statements:
        failure = ""
        try:
            exec(compile(statement, "<trial>", "exec"), {"__name__": "trial"})
        except BaseException:
            failure = traceback.format_exc()
        if os.getpid() != own_process:
            os._exit(0)
        os.write(results, json.dumps(failure).encode() + b"\n")
    # A thread that a package has started would keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    main()
