"""Every change that we make to a whole process. Importing this changes nothing."""

import atexit
import copyreg
import gc
import io
import os
import random
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial, wraps
from importlib.machinery import ExtensionFileLoader, SourceFileLoader, SourcelessFileLoader
from itertools import count
from types import FunctionType, MethodType, ModuleType
from typing import Any

_STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
STOP_SIGNALS = [getattr(signal, name) for name in _STOP_NAMES if hasattr(signal, name)]
_PERMANENT = ExitStack()  # The patches that are entered here are never undone.


def dask_setup(_: object) -> None:
    """Prepare a Dask worker of our own, which preloads this module."""
    _PERMANENT.enter_context(tls_repaired())
    collect_garbage_rarely()


def tls_repaired() -> AbstractContextManager[None]:
    """Keep one broken TLS connection from breaking the others.

    With a recent OpenSSL, CPython leaves a broken pipe in the thread's error queue, and every other
    connection of the event loop then fails with it: https://github.com/python/cpython/issues/148594
    """
    import ssl

    from tornado.iostream import IOStream, SSLIOStream

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def close_and_clear_errors(stream: SSLIOStream) -> None:
        IOStream.close_fd(stream)
        # Python has no call that only clears OpenSSL's error queue, but this failure does so.
        with suppress(ssl.SSLError):
            context.set_ciphers("no such cipher")

    return _replaced(SSLIOStream, "close_fd", close_and_clear_errors)


@contextmanager
def many_open_files() -> Iterator[None]:
    """Raise the limit on open files. A worker takes 13, so the usual limit allows only about 77."""
    if sys.platform == "win32":
        yield
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = 2**16 if hard == resource.RLIM_INFINITY else min(hard, 2**16)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@contextmanager
def spawning_cleanly() -> Iterator[None]:
    """Keep spawned processes from running the user's script, and restore the environment."""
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
def stop_signals_blocked() -> Iterator[None]:
    """Block Ctrl-C and the like. Workers started here inherit that, and so live to hand in rows."""
    if sys.platform == "win32":
        from ctypes import windll

        windll.kernel32.SetConsoleCtrlHandler(None, True)  # This ignores Ctrl-C.
        try:
            yield
        finally:
            windll.kernel32.SetConsoleCtrlHandler(None, False)
        return
    from multiprocessing import get_context

    previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        # The first lock starts multiprocessing's resource tracker, which lifts a part of the block.
        get_context("spawn").Lock()
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


class _ClosableOutput(io.RawIOBase):
    """Writes to a terminal or pipe, and drops what comes once that has been closed."""

    def __init__(self, stream: Any) -> None:
        # Only Python's own raw stream writes Unicode to a Windows console.
        self._raw = getattr(stream.buffer, "raw", stream.buffer)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._raw.fileno())

    def isatty(self) -> bool:
        return bool(self._raw.isatty())

    def write(self, content: Any) -> Any:
        try:
            return self._raw.write(content)
        except OSError:
            return len(content)


def prepare_output() -> None:
    """Let a command go on, and exit as it should, once its terminal or pipe has been closed.

    On Windows it writes UTF-8, since the code page of a pipe lacks some of the tables' marks.
    """
    wants_utf_8 = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__"):
            file = io.BufferedWriter(_ClosableOutput(stream))
            encoding = "utf-8" if wants_utf_8 else stream.encoding
            text = io.TextIOWrapper(file, encoding, "backslashreplace", line_buffering=True)
            setattr(sys, name, text)


def collect_garbage_rarely() -> None:
    """Spare a process the fifth of its time that Python's collector takes by default."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def fonts_embedded_quickly() -> Iterator[None]:
    """Leave a font's layout rules out of PDFs, whose text is already laid out.

    Reading them would take a fifth of a figure's time.
    """
    from fontTools import subset

    unused = [*subset.Options().drop_tables, "GDEF", "GPOS", "GSUB", "MATH", "kern"]
    with _replaced(subset, "Options", partial(subset.Options, drop_tables=unused)):
        yield


def _seed_by_class(generator: random.Random, a: Any = None, version: int = 2) -> None:
    """Stand in for `random.seed`. It is always this one function, since Numba goes by identity."""
    random.Random.seed(generator, a, version)


@contextmanager
def entropy_from(draw: Callable[[], int | None]) -> Iterator[None]:
    """Seed the generators that are made with no seed from `draw`, unless it returns None."""
    from simstudy import private_api

    seed = random.Random.seed

    def seed_python(generator: random.Random, a: Any = None, version: int = 2) -> None:
        seed(generator, draw() if a is None else a, version)

    with (
        private_api.numpy_entropy_from(draw),
        _replaced(random.Random, "seed", seed_python),
        _replaced(random, "seed", MethodType(_seed_by_class, random.random.__self__)),  # type: ignore[attr-defined]
    ):
        yield


@contextmanager
def seeds_noted(note: Callable[[object], None]) -> Iterator[None]:
    """Tell `note` the seed of each generator that is made."""
    from simstudy import private_api

    seed = random.Random.seed

    def noting_python(generator: random.Random, *arguments: Any, **options: Any) -> None:
        seed(generator, *arguments, **options)
        note(generator.getstate())

    with private_api.numpy_seeds_noted(note), _replaced(random.Random, "seed", noting_python):
        yield


@contextmanager
def warnings_noted(note: Callable[[Warning], None]) -> Iterator[None]:
    """Tell `note` of each warning that is not raised as an error, also if a filter hides it."""
    original: Any = warnings.warn

    def warn(
        message: Any, category: Any = None, stacklevel: int = 1, *more: Any, **options: Any
    ) -> None:
        original(message, category, max(stacklevel, 1) + 1, *more, **options)
        with suppress(TypeError):  # A class of warning may need other arguments.
            note(message if isinstance(message, Warning) else (category or UserWarning)(message))

    with _replaced(warnings, "warn", warn):
        yield


# The patches below are for a runner, which is ours alone, so nothing undoes them.


def watch_generator_reads(notice: Callable[[], None]) -> None:
    """Call `notice` when a global generator's state is copied or swapped, which draws nothing."""
    import numpy as np

    def watched(read: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(read)
        def watching(*arguments: Any, **options: Any) -> Any:
            notice()
            return read(*arguments, **options)

        return watching

    readers = (np.random, "get_state"), (np.random, "set_bit_generator"), (random, "getstate")
    for module, name in readers:
        setattr(module, name, watched(getattr(module, name)))
    copyreg.pickle(np.random.RandomState, watched(np.random.RandomState.__reduce__))
    if sys.platform != "win32":
        os.register_at_fork(before=notice)


def watch_forks(notice: Callable[[], None]) -> None:
    """Call `notice` in each forked child."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=notice)


def watch_events(listeners: Mapping[str, Callable[..., None]]) -> None:
    """Call each listener with the arguments of the audit events of its name."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event in listeners:
            listeners[event](*arguments)

    sys.addaudithook(hear)


def fake_clocks() -> None:
    """Make each reading of a clock jump ahead, to show which results depend on one."""
    readings = count(1)

    def jumping(clock: Callable[[], float], unit: float) -> Callable[[], float]:
        return lambda: clock() + type(unit)(1.37 * unit * next(readings))

    for name in ("time", "perf_counter", "monotonic", "process_time", "thread_time"):
        setattr(time, name, jumping(getattr(time, name), 1.0))
        setattr(time, f"{name}_ns", jumping(getattr(time, f"{name}_ns"), 10**9))


def watch_loading(
    begin: Callable[[], None],
    end: Callable[[], None],
    on_loaded: Callable[[str], None],
    own_loader: type,
) -> None:
    """Call `begin` and `end` around each module's loading and each of Numba's compilations.

    These may nest. `on_loaded` is given each module's name once it has run. `own_loader` is watched
    beside Python's loaders of files.
    """

    def watched(load: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def watching(loader: Any, subject: Any) -> Any:
            begin()
            try:
                loaded = load(loader, subject)
                if name := isinstance(subject, ModuleType) and vars(subject).get("__name__"):
                    if name == "numba":
                        _watch_compiling(begin, end)
                    on_loaded(name)
                return loaded
            finally:
                end()

        return watching

    steps = [(ExtensionFileLoader, "create_module")] + [
        (kind, "exec_module")
        for kind in (SourceFileLoader, SourcelessFileLoader, ExtensionFileLoader, own_loader)
    ]
    for kind, name in steps:
        setattr(kind, name, watched(getattr(kind, name)))
    if "numba" in sys.modules:
        _watch_compiling(begin, end)


def _watch_compiling(begin: Callable[[], None], end: Callable[[], None]) -> None:
    from numba.core import event  # Numba's documented Event API.

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            begin()

        def on_end(self, _: object) -> None:
            end()

    # Numba holds this lock also while it loads compiled code from a cache.
    event.register("numba:compiler_lock", Listener())


def send_functions_by_value() -> None:
    """Let `multiprocessing` send a function from a script or notebook, which has no module here."""
    try:
        from multiprocessing.reduction import ForkingPickler
    except ImportError:  # The class is undocumented. Without it, such a fit fails in pickle.
        return

    def reduce(_: object, thing: object) -> Any:
        if not isinstance(thing, FunctionType | type):
            return NotImplemented
        found: object = sys.modules.get(thing.__module__)
        for name in thing.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is thing or thing.__module__ == "builtins":
            return NotImplemented
        import cloudpickle

        return cloudpickle.loads, (cloudpickle.dumps(thing),)

    ForkingPickler.reducer_override = reduce  # type: ignore[method-assign]
