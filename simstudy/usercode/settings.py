"""What a user's file may set for the whole process as it is imported."""

import os
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np


def set_warning_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()  # This also makes Python forget which warnings it has shown.
    warnings.filters[:] = filters  # type: ignore[index]


@dataclass(frozen=True)
class ProcessSettings:
    folder: str
    environment: dict[str, str]
    import_path: list[str]
    warning_filters: list[Any]
    numpy_errors: Any

    @classmethod
    def current(cls) -> Self:
        folder = "."
        with suppress(OSError):  # The working folder may have been deleted.
            folder = os.getcwd()  # noqa: PTH109
        return cls(folder, dict(os.environ), list(sys.path), list(warnings.filters), np.geterr())

    @classmethod
    def initial(cls) -> Self:
        """Return those that the code starts with. Every warning counts, whoever runs it."""
        filters = [("ignore", None, ResourceWarning, None, 0), ("always", None, Warning, None, 0)]
        errors = {"all": "warn", "under": "ignore"}
        return replace(cls.current(), warning_filters=filters, numpy_errors=errors)

    def apply(self) -> None:
        with suppress(OSError):
            os.chdir(self.folder)
        for name in os.environ.keys() - self.environment.keys():
            del os.environ[name]
        os.environ.update(self.environment.items() - os.environ.items())
        sys.path[:] = self.import_path
        set_warning_filters(self.warning_filters)
        np.seterr(**self.numpy_errors)
