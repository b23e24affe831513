"""Numba's decorator as we use it."""

from contextlib import suppress
from typing import cast

import numba

from simstudy.functions import F


def compiled(function: F) -> F:
    # Without the GIL, a runner's other threads go on during a long fit.
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    # If Numba's private parts have moved, each process compiles the kernel for itself.
    with suppress(ImportError, AttributeError):
        from simstudy.ica.kernels.cache import KernelCache

        dispatcher._cache = KernelCache(function)
    return cast(F, dispatcher)


def inlined(function: F) -> F:
    """Make a helper that only kernels can call, which saves compiling its entry from Python."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(forceinline=True, error_model="numpy", **options)(function))
