"""Prints the fingerprints of code whose inner form differs between versions of Python."""

import abc
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import json
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simstudy.studyfile.loader import open_study


@dataclasses.dataclass
class Shrink:
    by: float
    values: list = dataclasses.field(default_factory=list)

    def __call__(self, data, rng):
        return {f"{self.by!r:>{4}}": [-x for x in data]}


@dataclasses.dataclass(frozen=True, slots=True, order=True)
class Frozen:
    by: float = 1

    def __call__(self, data, rng):
        return self.by


class Kind(enum.Enum):
    A = 1
    B = 2


class Level(enum.IntEnum):
    A = 1

    def twice(self):
        return 2 * self


class Pair(NamedTuple):
    a: int
    b: int = 2


P2 = collections.namedtuple("P2", "a b")


class Base(abc.ABC):
    size: int = 3

    @abc.abstractmethod
    def f(self): ...
    @staticmethod
    def s():
        return 1

    @classmethod
    def c(cls):
        return 2

    @property
    def p(self):
        return 3


class Sub(Base):
    def f(self) -> int:
        return super().s()

    def __call__(self, data: np.ndarray, rng):
        return self.f()


HOME, PATTERN, THIRD = Path("a"), re.compile("a+"), fractions.Fraction(1, 3)
DAY, D = datetime.date(2020, 1, 1), decimal.Decimal("1.5")
COUNTS = collections.Counter("aab")
OD = collections.OrderedDict(a=1)
DD = collections.defaultdict(list)
R = range(3)
DQ = collections.deque([1])


def enums(data, rng):
    return Kind.A


def intenum(data, rng):
    return Level.A


def pair(data, rng):
    return Pair(1)


def pair2(data, rng):
    return P2(1, 2)


def path(data, rng):
    return Path("x"), HOME


def pattern(data, rng):
    return PATTERN


def third(data, rng):
    return THIRD, DAY, D


def containers(data, rng):
    return COUNTS, OD, DD, R, DQ


def comp(data, rng):
    assert all(x for x in data), "x"
    return (
        {k: [math.sqrt(v) for v in data] for k in "ab"},
        tuple(x for x in data),
        f"{data=} {data:{3}.2f}",
    )


def inner(data, rng):
    def g(x: np.ndarray) -> float:
        return x

    try:
        with HOME.open() as f:
            return g(f)
    except OSError:
        raise NotImplementedError from None


def innerclass(data, rng):
    @dataclasses.dataclass
    class C:
        a: int

    return C(1)


def importing(data, rng):
    import os.path
    from json import dumps

    return dumps(os.path.sep)


@functools.cache
def cached(n):
    return n


part = functools.partial(cached, 1)


def using(data, rng):
    return cached(1), part()


def make(c):
    def closure(data, rng, k=2, *, j=3):
        return c + k

    return closure


OBJECTS = [
    Shrink(0.5),
    Frozen(),
    Sub(),
    enums,
    intenum,
    pair,
    pair2,
    path,
    pattern,
    third,
    containers,
    comp,
    inner,
    innerclass,
    importing,
    using,
    make(1),
    lambda d, rng: 1,
]
if __name__ == "__main__":
    in_a_file = [f"{__file__}:{name}" for name in ("comp", "inner", "importing", "using")]
    studies = ({"experiment": lambda rng: 0, "methods": each} for each in (OBJECTS, in_a_file))
    methods = [method for study in studies for method in open_study(study).program.methods]
    print(json.dumps({method.name: method.fingerprint for method in methods}, indent=1))
