"""Every change that we make to a whole process. Importing this changes nothing."""

import ctypes
import os
import platform
import signal
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from types import ModuleType

from tornado.iostream import IOStream, SSLIOStream

_TLS_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _close_and_clear_errors(stream: SSLIOStream) -> None:
    IOStream.close_fd(stream)
    # Python has no call that only clears OpenSSL's error queue, but this failure does so.
    with suppress(ssl.SSLError):
        _TLS_CONTEXT.set_ciphers("no such cipher")


def dask_setup(_: object = None) -> None:
    """Keep one broken TLS connection from breaking the others. Our own workers preload this.

    With a recent OpenSSL, CPython leaves a broken pipe in the thread's error queue, and every other
    connection of the event loop then fails with it: https://github.com/python/cpython/issues/148594
    """
    SSLIOStream.close_fd = _close_and_clear_errors  # type: ignore[method-assign,assignment]


@contextmanager
def tls_repaired() -> Iterator[None]:
    """Apply `dask_setup` to the driver, for as long as it runs a scheduler."""
    original = SSLIOStream.close_fd
    dask_setup()
    try:
        yield
    finally:
        SSLIOStream.close_fd = original  # type: ignore[method-assign]


@contextmanager
def spawning_cleanly() -> Iterator[None]:
    """Keep new processes from running the user's script again, and Dask's settings out of ours."""
    main, environment = sys.modules["__main__"], dict(os.environ)
    stand_in = ModuleType("__main__")
    vars(stand_in).update(vars(main), __spec__=None, __file__=None)
    sys.modules["__main__"] = stand_in
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


@contextmanager
def ctrl_c_blocked() -> Iterator[None]:
    """Workers started in here inherit the block, so that Ctrl-C reaches the driver alone."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Starting it lifts the block.
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def keep_freed_memory() -> None:
    """Stop glibc from handing each large array back to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 128 * 2**20)
        mallopt(mmap_threshold, 32 * 2**20)
