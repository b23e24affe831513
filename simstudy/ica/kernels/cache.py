"""A cache of compiled kernels, in place of Numba's.

Numba's watches only a kernel's own file, outlives an upgrade, and has an index that two processes
can garble. Here a file's name says all that its content depends on, so there is no index.

It stands on private parts of Numba. Whatever goes wrong with them, the kernel is compiled instead.
"""

import hashlib
import os
import pickle
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

_PACKAGE = Path(__file__).parents[1]
# The watch on a study's files passes over folders of this name.
_KERNELS = Path("__pycache__", "kernels")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _short_hash(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:24]


@cache
def _code_hash() -> str:
    """Hash all of ica/, since a kernel holds copies of what it uses from other files."""
    return _short_hash([path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))])


def _folders() -> list[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, _KERNELS)]
    return [_PACKAGE / _KERNELS, Path(user_cache_dir("simstudy"), _KERNELS)]


class KernelCache(NullCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        self._kernel = function.__module__, function.__qualname__
        self._code = _code_hash()  # Later, the files may no longer be what was imported.

    def _name(self, signature: Any, codegen: Any) -> str:
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        machine = codegen.magic_tuple()  # This has the CPU's type and features.
        return f"{self._code}-{_short_hash([self._kernel, signature, machine, versions])}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        for folder in _folders():
            with suppress(Exception):
                context.refresh()
                content = (folder / self._name(signature, context.codegen())).read_bytes()
                checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if checksum == hashlib.sha256(payload).digest():
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        for folder in _folders():
            with suppress(Exception):
                payload = dumps(result._reduce())
                folder.mkdir(parents=True, exist_ok=True)
                temporary = folder / f"{self._code}-{uuid4().hex}.part"
                temporary.write_bytes(hashlib.sha256(payload).digest() + payload)
                temporary.replace(folder / self._name(signature, result.codegen))
                if folder.is_relative_to(_PACKAGE):
                    self._remove_other_codes(folder)
                return

    def _remove_other_codes(self, folder: Path) -> None:
        for path in folder.iterdir():
            if not path.name.startswith(self._code):
                path.unlink(missing_ok=True)
