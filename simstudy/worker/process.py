"""A runner process as its supervisor sees it: starting it, its pipes, and ending it."""

import json
import marshal
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, cast

from simstudy.usercode.program import Program
from simstudy.worker import messages, watchdog

# The PYTHONHASHSEED of runners. It is the one that Dask sets, and released results depend on it.
HASH_SEED = "6640"
THREADED_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")
ENVIRONMENT = {
    "PYTHONIOENCODING": "utf-8:backslashreplace",
    **{f"{library}_NUM_THREADS": "1" for library in THREADED_LIBRARIES},
    "VECLIB_MAXIMUM_THREADS": "1",
    # With another back end, `plt.show()` would wait for its window to be closed.
    "MPLBACKEND": "agg",
    # By default glibc hands each large array back to the kernel, only to fault it in again.
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
}
OUTPUT_BYTES = 32_768
EXIT_SECONDS = 2.0
READ_PAUSE_SECONDS, QUICK_ROW_SECONDS = 0.008, 0.001
# A read of this much shows that the pipe is filling up.
LARGE_READ = 32_768 if sys.platform == "linux" else 4096

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop()); "
    "from simstudy.worker.runner import main; main(sys.argv.pop())"
)


def _start(arguments: list[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Start Python away from the terminal, so that Ctrl-C reaches the driver alone."""
    return subprocess.Popen(
        [sys.executable, "-P", *arguments],
        stdin=subprocess.PIPE,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        **options,
    )


def _read(pipe: IO[bytes], take: Callable[[bytes], None]) -> None:
    with pipe:
        waiting_since = time.monotonic()
        while chunk := os.read(pipe.fileno(), 2**16):
            take(chunk)
            # Waking for each quick row would cost as much as the row.
            if len(chunk) < LARGE_READ and time.monotonic() - waiting_since < QUICK_ROW_SECONDS:
                time.sleep(READ_PAUSE_SECONDS)
            waiting_since = time.monotonic()
    take(b"")


class RunnerProcess:
    def __init__(
        self, program: Program, hash_seed: str = HASH_SEED, *, has_fake_clock: bool
    ) -> None:
        self._scratch = tempfile.mkdtemp(prefix="simstudy-")
        import_path = json.dumps([os.path.abspath(entry) for entry in sys.path])  # noqa: PTH100
        self._process = _start(
            ["-u", "-c", _START, self._scratch, import_path],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | ENVIRONMENT | {"PYTHONHASHSEED": hash_seed},
        )
        self._watchdog = _start(
            [watchdog.__file__, str(self._process.pid), self._scratch],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._chunks: queue.Queue[bytes] = queue.Queue()
        self._unread, self._is_greeted = b"", False
        self._output, self._output_cut = b"", 0
        self._output_lock, self._output_ended = threading.Lock(), threading.Event()
        pipes = (self._process.stdout, self._chunks.put), (self._process.stderr, self._keep_output)
        self._readers = [threading.Thread(target=_read, args=pipe, daemon=True) for pipe in pipes]
        for reader in self._readers:
            reader.start()
        self.send((program, has_fake_clock))

    @property
    def exit_status(self) -> int | None:
        """None while the process lives, and then its exit code or minus its fatal signal."""
        return self._process.poll()

    def send(self, request: object) -> None:
        self._output_ended.clear()
        with suppress(OSError):  # If it has died, `exit_status` says so.
            self._requests.write(pickle.dumps(request))
            self._requests.flush()

    def receive(self, seconds: float) -> list[messages.Message]:
        """Return the messages that have come, after waiting at most `seconds` for the first."""
        chunks = [self._unread]
        with suppress(queue.Empty):
            chunks.append(self._chunks.get(timeout=seconds))
            while True:
                chunks.append(self._chunks.get_nowait())
        content, start = b"".join(chunks), 0
        received: list[messages.Message] = []
        if not self._is_greeted and messages.GREETING in content:
            content, self._is_greeted = content.partition(messages.GREETING)[2], True
        header, read_length = messages.LENGTH.size, messages.LENGTH.unpack_from
        size = len(content) if self._is_greeted else 0
        while (
            start + header <= size
            and (end := start + header + read_length(content, start)[0]) <= size
        ):
            received.append(marshal.loads(content[start + header : end]))
            start = end
        self._unread = content[start:]
        return received

    def _keep_output(self, chunk: bytes) -> None:
        with self._output_lock:
            output = self._output + chunk.replace(messages.END_OF_OUTPUT, b"")
            self._output = output[-OUTPUT_BYTES:]
            self._output_cut += len(output) - len(self._output)
        if not chunk or messages.END_OF_OUTPUT in chunk:
            self._output_ended.set()

    def take_output(self, *, to_the_end: bool) -> str:
        """Return the last OUTPUT_BYTES of what the runner has printed since the last call."""
        if to_the_end:
            self._output_ended.wait(EXIT_SECONDS)
        with self._output_lock:
            output, cut = self._output, self._output_cut
            self._output, self._output_cut = b"", 0
        text = output.decode(errors="replace")
        return f"[{cut:,} bytes left out]\n{text}" if cut else text

    def show_stack(self) -> None:
        """Have the runner print its traceback, which works even while its code holds the GIL."""
        if sys.platform != "win32" and self._is_greeted:
            self._process.send_signal(signal.SIGUSR2)
            time.sleep(0.05)

    def close(self) -> None:
        """Let an idle runner exit by itself, so that the files its code left open are flushed."""
        with suppress(OSError):
            self._requests.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        self.kill()

    def kill(self) -> None:
        """End the runner and its descendants now. What it had sent can still be received."""
        watchdog.end(self._process.pid, self._scratch)
        self._watchdog.kill()
        for process in (self._process, self._watchdog):
            with suppress(OSError):
                cast(IO[bytes], process.stdin).close()
            # A process that waits for a dead file server cannot even be killed.
            with suppress(subprocess.TimeoutExpired):
                process.wait(EXIT_SECONDS)
        for reader in self._readers:
            reader.join(EXIT_SECONDS)
