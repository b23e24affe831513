"""Killing a runner and all the processes that it started.

Run as a script, this is the watchdog: it waits for the supervisor's death and then kills the
runner. It needs a process of its own, since a runner that holds the GIL cannot watch for anything.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress

import psutil


def end(pid: int, scratch: str) -> None:
    """Kill a runner and its descendants, and remove its `scratch` folder."""
    family = []
    with suppress(psutil.Error):
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    if sys.platform != "win32":
        # The group also holds those whose parent has died.
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    for process in family:
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    end(int(sys.argv[1]), sys.argv[2])
