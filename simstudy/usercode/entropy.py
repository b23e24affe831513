"""Seeds for generators that the code makes without one, such as `default_rng()`."""

import inspect
import os
import sys
from collections import Counter
from collections.abc import Container, Mapping
from traceback import walk_stack

from simstudy.model.values import digest

_GO_BETWEENS = ("numpy.random", "simstudy.patches", "simstudy.private_api", __name__)


class Entropy:
    def __init__(self, own_modules: Container[str], former_names: Mapping[str, str]) -> None:
        self._former_names = former_names
        self._own_modules, self._process = own_modules, os.getpid()
        self.seed = ""
        self.counts: Counter[str] = Counter()
        """How many seeds each module has had. Counting by module keeps their seeds independent."""
        self.is_used = False

    def restart(self, seed: str) -> None:
        self.seed, self.counts = seed, Counter()

    def draw(self) -> int | None:
        """Return the next 128-bit seed, or None in a fork, a library's import or Python's code."""
        # Each forked child would get the same seeds.
        if os.getpid() != self._process or not (caller := self._caller()):
            return None
        self.is_used, caller = True, self._former_names.get(caller, caller)
        self.counts[caller] += 1
        return int(digest([self.seed, caller, self.counts[caller]]), 16)

    def _caller(self) -> str | None:
        """Return the module that wants a seed, or None for Python itself or a library's import."""
        caller = None
        for frame, _ in walk_stack(inspect.currentframe()):
            name = str(frame.f_globals.get("__name__"))
            if name in self._own_modules or name.startswith("simstudy.worker"):
                return caller or name
            if frame.f_code.co_name == "<module>":
                # A generator made at import lasts, and would give the same draws in every runner.
                return None
            if caller is None and name != "random" and not name.startswith(_GO_BETWEENS):
                if name.partition(".")[0] in sys.stdlib_module_names:
                    return None
                caller = name
        return None
