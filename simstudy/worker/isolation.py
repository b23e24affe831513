"""Calling a user's function so that no call can affect another through the state of the process.

Before a call, the global random generators are seeded for its replication, and the settings of its
own files are put in force. After it, the working folder, warning filters and standard streams are
put back. Seeding costs more than a quick call, so it is skipped until the code is seen to use a
global generator; that one call is then repeated, by way of `Unseeded`.
"""

import os
import pickle
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from simstudy import patches
from simstudy.errors import describe
from simstudy.functions import Function
from simstudy.model.values import Value, components, has_user_code
from simstudy.usercode.generators import LazyGlobals, global_generators_kept
from simstudy.usercode.program import Program
from simstudy.usercode.settings import ProcessSettings, set_warning_filters

FAULTS = (Exception, SystemExit)
# A longer call than this always gets its global generators seeded, which then costs little.
QUICK_SECONDS = 0.002
MAX_WARNINGS = 5
SETUP_BYTES = 256 * 2**20


def _exit_forked_child() -> None:
    """End a forked child that has left the user's function, or it would be a second runner."""
    code = getattr(sys.exception(), "code", sys.exception())
    os._exit(code if isinstance(code, int) else int(code is not None))


@contextmanager
def isolated(program: Program, lazy_globals: LazyGlobals | None = None) -> Iterator["Isolation"]:
    """Load all of the study's code, in a fixed order, and yield the `Isolation` to call it with.

    Only a runner gives `lazy_globals`, since only there can every use of a global generator be
    seen.
    """
    with program.code.active() as caught, global_generators_kept():

        def note(warning: Warning) -> None:
            if tells_of_no_convergence(type(warning).__name__):
                caught.append(warnings.WarningMessage(warning, type(warning), "", 0))

        with patches.warnings_noted(note):
            start = program.code.load_targets()
            try:
                yield Isolation(program, caught, lazy_globals, start)
            finally:
                caught.clear()


class Unseeded(BaseException):
    """A call has drawn from a generator that was not seeded, and must be made again."""


@dataclass(slots=True)
class Use:
    """One of the study's functions as one scenario calls it."""

    function: Function
    scenario: str
    purpose: str
    is_ours: bool
    """Whether the function is built in, and so needs no isolation."""
    settings: ProcessSettings
    seconds: float = 0.0
    """How long the last call took."""
    is_quick: bool = False
    """Whether the last call was so short that seeding the global generators would slow it."""


@dataclass(frozen=True)
class Setup:
    value: Any
    warnings: dict[str, None]
    size: int


class Isolation:
    def __init__(
        self,
        program: Program,
        caught: list[warnings.WarningMessage],
        lazy_globals: LazyGlobals | None,
        start: ProcessSettings,
    ) -> None:
        """`start` has the process's settings without the changes that any of the files make."""
        self.program, self.caught = program, caught
        self._globals = lazy_globals or LazyGlobals()
        # A call that timed out on unseeded draws could not be taken back.
        self._seeds_lazily = lazy_globals is not None and program.timeout is None
        self._start = self._active = start
        # The copy leaves out the changes of modules that a fit imports later.
        self._changes, self._distinct = dict(program.code.changes), [start]
        self.held: dict[str, None] = {}
        """The warnings of a fit, while it is being scored."""
        self.setups: dict[str, Setup] = {}
        """The results of the study's setup, by the scenario's key."""
        self.has_moved = False
        """Whether the code has called `os.chdir`. The runner sets this from an audit event."""
        self.n_forks = 0
        """The runner adds one to this in a forked child. That is quicker to check than the pid."""
        self._hooks = sys.stdin, sys.stdout, sys.stderr, warnings.showwarning

    def use(self, function: Function, scenario: str, purpose: str, made_of: Value) -> Use:
        """Prepare `function` for `call`. `made_of` has the components that it is or calls."""
        # A function from the experiment's catalog is in the experiment's files.
        owners = (self.program.generator if "/" in c.target else c for c in components(made_of))
        modules = frozenset[str]().union(*(each.modules for each in owners))
        settings = self._start.with_changes(v for k, v in self._changes.items() if k in modules)
        # Equal settings are one object, so that `call` sees at once that nothing is to be switched.
        if settings not in self._distinct:
            self._distinct.append(settings)
        settings = self._distinct[self._distinct.index(settings)]
        return Use(function, scenario, purpose, not has_user_code(made_of), settings)

    def call(self, use: Use, replication: int, *arguments: object) -> Any:
        """Call the function with its files' settings, and the global generators seeded."""
        if use.settings is not self._active:
            use.settings.switch_from(self._active)
            self._active = use.settings
        if use.is_ours:
            started, n_caught = perf_counter(), len(self.caught)
            result = use.function(*arguments)
            use.seconds = perf_counter() - started
            if len(self.caught) > n_caught:  # Our methods state their convergence, and hide these.
                self.caught[n_caught:] = [each for each in self.caught[n_caught:] if each.filename]
            return result
        is_seeded, lazy, code = not use.is_quick, self._globals, self.program.code
        if is_seeded or lazy.is_numpy_used or lazy.is_python_used or code.needs_seed:
            seed = f"{self.program.seed} {use.scenario} {replication} {use.purpose} "
            lazy.seed(seed, everything=is_seeded)
            code.seed(seed)
        forks, started = self.n_forks, perf_counter()
        try:
            # NumPy keeps its error handling and print options in the context.
            return copy_context().run(use.function, *arguments)
        finally:
            use.seconds = perf_counter() - started
            use.is_quick = self._seeds_lazily and use.seconds < QUICK_SECONDS
            if forks != self.n_forks:
                _exit_forked_child()
            sys.stdin, sys.stdout, sys.stderr, warnings.showwarning = self._hooks
            if warnings.filters != use.settings.warning_filters:
                set_warning_filters(use.settings.warning_filters)
            if self.has_moved or not use.is_quick:
                self._go_home()
            if (
                lazy.has_new_use() or (code.entropy.is_used and not code.needs_seed)
            ) and not is_seeded:
                use.is_quick = False
                self.caught.clear()
                self.held = {}
                raise Unseeded

    def keep_setup(self, scenario: str, value: object) -> None:
        """Keep a setup's result with its warnings. The oldest go when they take too much memory."""
        size = SETUP_BYTES // 16
        with suppress(Exception):  # Only its size is wanted, and not all objects can be pickled.
            size = len(pickle.dumps(value))
        while self.setups and size + sum(each.size for each in self.setups.values()) > SETUP_BYTES:
            del self.setups[next(iter(self.setups))]
        self.setups[scenario] = Setup(value, self.take_warnings(), size)

    def _go_home(self) -> None:
        with suppress(OSError):  # The code may have deleted it.
            os.chdir(self._active.folder)
        self.has_moved = False

    def take_warnings(self) -> dict[str, None]:
        """Return the first few distinct warnings since the last call, as an ordered set."""
        texts, self.held = self.held, {}
        texts |= dict.fromkeys(describe(warning.message)[:300] for warning in self.caught)
        self.caught.clear()
        # A filter that shows a warning once must show it again.
        set_warning_filters(self._active.warning_filters)
        ordered = sorted(texts, key=tells_of_no_convergence, reverse=True)
        return dict.fromkeys(ordered[:MAX_WARNINGS])


def tells_of_no_convergence(warning: str) -> bool:
    """Whether a warning is a ConvergenceWarning, as of scikit-learn, statsmodels or lifelines."""
    return warning.partition(":")[0].endswith("ConvergenceWarning")
