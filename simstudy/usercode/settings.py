"""What a user's file may set for the whole process as it is imported.

Each file's `SettingsChanges` are recorded as it loads. A function then runs with the changes of its
own file and of the files that this imports, so adding another file to a study changes no row.
"""

import os
import sys
import warnings
from collections.abc import Iterable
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
        """Return the settings that a study's code starts with, in which no warning is hidden."""
        filters = [("ignore", None, ResourceWarning, None, 0), ("always", None, Warning, None, 0)]
        errors = {"all": "warn", "under": "ignore"}
        return replace(cls.current(), warning_filters=filters, numpy_errors=errors)

    def with_changes(self, changes: Iterable["SettingsChanges"]) -> Self:
        settings = self
        for each in changes:
            kept = [old for old in settings.warning_filters if old not in each.old_filters]
            environment = settings.environment | each.environment
            settings = replace(
                settings,
                folder=each.folder or settings.folder,
                environment={name: text for name, text in environment.items() if text is not None},
                warning_filters=[*each.new_filters, *kept],
                numpy_errors=settings.numpy_errors | each.numpy_errors,
            )
        return settings

    def switch_from(self, active: "ProcessSettings") -> None:
        """Replace the `active` settings with these, except for the import path."""
        if self.folder != active.folder:
            with suppress(OSError):
                os.chdir(self.folder)
        if self.environment != active.environment:
            for name in active.environment.keys() - self.environment.keys():
                os.environ.pop(name, None)
            os.environ.update(self.environment.items() - active.environment.items())
        set_warning_filters(self.warning_filters)
        np.seterr(**self.numpy_errors)

    def apply(self) -> None:
        """Make these the settings of this process, whatever it has now."""
        self.switch_from(self.current())
        sys.path[:] = self.import_path


@dataclass(frozen=True)
class SettingsChanges:
    """What the import of one file did to the settings, but for the import path."""

    folder: str | None
    environment: dict[str, str | None]
    new_filters: list[Any]
    old_filters: list[Any]
    """The warning filters that the import removed or moved to the front."""
    numpy_errors: dict[str, str]

    @classmethod
    def between(cls, before: ProcessSettings, after: ProcessSettings) -> Self:
        names = before.environment.keys() | after.environment.keys()
        then, now = before.warning_filters, after.warning_filters
        # New filters go in front, so those that it left alone are the longest end in the old order.
        start = next(
            at for at in range(len(now) + 1) if now[at:] == [f for f in then if f in now[at:]]
        )
        return cls(
            after.folder if after.folder != before.folder else None,
            {
                name: after.environment.get(name)
                for name in names
                if after.environment.get(name) != before.environment.get(name)
            },
            now[:start],
            [each for each in then if each not in now[start:]],
            dict(after.numpy_errors.items() - before.numpy_errors.items()),
        )
