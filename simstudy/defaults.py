"""Telling what a user's code has stated from what it has left at its default.

`converged=True` overrules a ConvergenceWarning, and the same value as a default must not. So such a
field's default is a `Default`, which gives way to its plain value as the object is made.
"""

import inspect
from dataclasses import dataclass, field
from typing import Any, ClassVar


class Default:
    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)


def default(value: object) -> Any:
    """Return the default of a field for which it matters whether it was given."""
    return Default(value)


class _PublicSignature:
    """Shows `help` a class's parameters without the private one."""

    def __get__(self, _: object, owner: Any) -> inspect.Signature:
        whole = inspect.signature(owner.__init__)
        shown = [each for name, each in whole.parameters.items() if name != "_unstated"]
        return whole.replace(parameters=shown[1:])


@dataclass(frozen=True)
class KnowsItsDefaults:
    """The base of a frozen dataclass that has fields with a `Default`."""

    __signature__ = _PublicSignature()
    _WATCHED: ClassVar[tuple[str, ...]] = ()
    # The unstated fields' names are a field too, so that `dataclasses.replace` passes them on.
    _unstated: tuple[str, ...] = field(default=(), repr=False, compare=False, kw_only=True)

    def __init_subclass__(cls) -> None:
        cls._WATCHED += tuple(name for name, each in vars(cls).items() if type(each) is Default)

    def __post_init__(self) -> None:
        fields = vars(self)
        for name in self._WATCHED:
            if type(fields[name]) is Default:
                fields[name] = fields[name].value
                fields["_unstated"] += (name,)


def stated(owner: object, name: str) -> Any:
    """Return an attribute of any object, or None if it has none or was not given one."""
    return getattr(owner, name, None) if is_stated(owner, name) else None


def is_stated(owner: object, name: str) -> bool:
    """Whether a field was given, if only as None. On other kinds of object this is always true."""
    if isinstance(owner, KnowsItsDefaults) and name in owner._unstated:
        value, unset = getattr(owner, name), getattr(type(owner), name).value
        return type(value) is not type(unset) or bool(value != unset)
    return True
