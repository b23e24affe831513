"""Every distribution of scipy.stats as a source. scipy.stats is slow to load, so only on demand."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from simstudy.functions import Function, builtin
from simstudy.numeric import Array, Finite, Positive, Rng, Size


@cache
def _distributions() -> dict[str, Any]:
    from scipy import stats

    kinds = (stats.rv_continuous, stats.rv_discrete)
    return {name: thing for name, thing in sorted(vars(stats).items()) if isinstance(thing, kinds)}


def _signature(name: str, distribution: Any) -> Signature:
    def option(key: str, annotation: Any, default: Any = Parameter.empty) -> Parameter:
        return Parameter(key, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)

    shapes = (distribution.shapes or "").replace(",", " ").split()
    # The one distribution whose parameter is a list.
    kind = Sequence[float] if name == "poisson_binom" else float
    options = [*(option(shape, kind) for shape in shapes), option("loc", Finite, 0.0)]
    if hasattr(distribution, "pdf"):
        options.append(option("scale", Positive, 1.0))
    leading = [Parameter(key, Parameter.POSITIONAL_OR_KEYWORD) for key in ("rng", "size")]
    return Signature([*leading, *options])


@cache
def _source(name: str) -> Function:
    distribution = _distributions()[name]
    signature = _signature(name, distribution)

    def own(given: Mapping[str, Any]) -> dict[str, Any]:
        """Some discrete distributions take a count only as an integer."""
        is_discrete = not hasattr(distribution, "pdf")
        params = {key: value for key, value in given.items() if key in signature.parameters}
        whole = {
            k for k, v in params.items() if is_discrete and isinstance(v, float) and v.is_integer()
        }
        return params | {key: int(params[key]) for key in whole if key != "p"}

    def check(**given: Any) -> None:
        if np.isnan(distribution.support(**own(given))).any():
            raise ValueError(f"the parameters are outside the range of scipy.stats.{name}")

    @builtin(
        revision=1,
        check=check,
        quantile=lambda u, **given: distribution.ppf(u, **own(given)),
        law=lambda **given: distribution(**own(given)),
    )
    def draw(rng: Rng, size: Size, **params: Any) -> Array:
        return np.asarray(distribution.rvs(size=size, random_state=rng, **own(params)), dtype=float)

    vars(draw).update(__signature__=signature, is_scipy=True)
    return draw


class ScipyDistributions(Mapping[str, Function]):
    def __getitem__(self, name: str) -> Function:
        return _source(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_distributions())

    def __len__(self) -> int:
        return len(_distributions())
