"""What ICA methods return and what ICA metrics are given."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import ConfigDict, InstanceOf, validate_call

from simstudy.defaults import KnowsItsDefaults, default
from simstudy.functions import F
from simstudy.ica.kernels.products import mean_and_covariance, plain, product
from simstudy.numeric import Array, Rng

Seed = InstanceOf[Rng] | int | None
# Two components are one if they correlate above this. A few samples show which pairs may.
REPEATED, SUSPECT, SCREENED_SAMPLES = 0.9999, 0.999, 32
# Above this they are nearly one. Most methods' components are uncorrelated, and never reach it.
TWINS = 0.9


def checked(method: F) -> F:
    """Hold a method's options to their annotations also when it is called outside a study."""
    method.__annotations__["data"] = Any
    return validate_call(config=ConfigDict(arbitrary_types_allowed=True))(method)


@dataclass(frozen=True)
class Separation(KnowsItsDefaults):
    """An unmixing matrix, and how the search for it went.

    Parameters
    ----------
    unmixing : array of shape (n_found, n_channels)
        Each row turns the channels into one component.
    converged : bool
        Whether the search met its stopping rule. If not, the row's status says so. If it is given
        as true, a ConvergenceWarning does not change that.
    n_iter : int
        The iterations that it took.
    """

    unmixing: Array
    converged: bool = default(True)
    n_iter: int = 0

    @property
    def n_found(self) -> int:
        """The number of components."""
        return len(self.unmixing)

    @property
    def diagnostics(self) -> dict[str, int]:
        """The numbers that a study stores beside the metrics."""
        return {"n_iter": self.n_iter, "n_found": self.n_found}

    def transform(self, data: Array) -> Array:
        """Unmix data.

        Parameters
        ----------
        data : array of shape (n_samples, n_channels)
            The mixed signals, with a sample in each row.

        Returns
        -------
        array of shape (n_samples, n_found)
            The centred components.
        """
        data = np.asarray(data, dtype=float)
        return np.asarray((data - data.mean(axis=0)) @ self.unmixing.T)


@dataclass(frozen=True)
class Truth:
    """What a replication's data was made of, as metrics are given it.

    Parameters
    ----------
    sources : array of shape (n_samples, k)
        The true sources.
    mixing : array of shape (n_channels, k)
        The matrix that mixed them.
    data : array of shape (n_samples, n_channels)
        What the methods saw.
    noiseless : bool
        Whether `data` is just the mixed sources, which allows a short cut.
    """

    sources: Array
    mixing: Array
    data: Array
    noiseless: bool = False
    _correlations: dict[bytes, Array] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        sources, mixing, data = (np.shape(each) for each in (self.sources, self.mixing, self.data))
        if len(sources) != 2 or mixing[1:] != sources[1:] or data != (sources[0], mixing[0]):
            raise ValueError(
                "a Truth has sources (n_samples, k), mixing (n_channels, k) and data "
                f"(n_samples, n_channels), not {sources}, {mixing} and {data}"
            )

    @cached_property
    def source_covariance(self) -> Array:
        """The sources' sample covariance, with the divisor n."""
        return mean_and_covariance(plain(self.sources))[1]

    @cached_property
    def source_sd(self) -> Array:
        """The sources' sample SDs, with the divisor n."""
        sd: Array = np.sqrt(self.source_covariance.diagonal())
        if not sd.all():
            raise ValueError("a source is constant in this sample")
        return sd

    def correlations(self, separation: Separation) -> Array:
        """Correlate the sources with the recovered components.

        Parameters
        ----------
        separation : Separation
            What a method found.

        Returns
        -------
        array of shape (k, n_found)
            Pearson correlations, with true sources in rows and components in columns.
        """
        key = separation.unmixing.tobytes()
        if key not in self._correlations:
            self._correlations[key] = self._correlate(separation)
        return self._correlations[key].copy()

    def _correlate(self, separation: Separation) -> Array:
        if self.noiseless:
            gain = plain(product(separation.unmixing, self.mixing).T)
            cross = product(self.source_covariance, gain)
            variances = (gain * cross).sum(axis=0)
        else:
            components = separation.transform(self.data)
            cross = (self.sources - self.sources.mean(axis=0)).T @ components / len(components)
            variances = components.var(axis=0)
        scaled = cross / (self.source_sd[:, None] * np.sqrt(variances))
        return np.asarray(np.maximum(np.minimum(scaled, 1), -1))


def as_separation(estimate: Any, data: Array) -> Separation:
    separation = estimate if isinstance(estimate, Separation) else Separation(estimate)
    unmixing = np.asarray(separation.unmixing, dtype=float)
    n_samples, n_channels = data.shape
    if unmixing.ndim != 2 or unmixing.shape[1] != n_channels or not 0 < len(unmixing) <= n_channels:
        raise ValueError(
            f"it returned shape {unmixing.shape} for {n_samples} samples of {n_channels} channels; "
            f"an unmixing matrix is (n_found, {n_channels}), with n_found from 1 to {n_channels}"
        )
    if not np.isfinite(unmixing).all():
        raise ValueError("it returned NaN or infinite values")
    if repeats := _repeats(unmixing, data):
        unmixing = np.delete(unmixing, repeats, axis=0)
    return separation if unmixing is separation.unmixing else replace(separation, unmixing=unmixing)


def _repeats(unmixing: Array, data: Array) -> list[int]:
    """Return the rows whose component is that of an earlier row."""
    some = unmixing @ (data[1:SCREENED_SAMPLES] - data[0]).T
    products = some @ some.T
    squares = products.diagonal()
    is_suspect = products * products >= SUSPECT**2 * np.outer(squares, squares)
    if np.count_nonzero(is_suspect) == len(unmixing):
        return []
    rows = np.flatnonzero(is_suspect.sum(axis=0) > 1)
    with np.errstate(all="ignore"):
        correlations = abs(np.corrcoef(unmixing[rows] @ (data - data.mean(axis=0)).T))
    return list(rows[np.tril(correlations > REPEATED, -1).any(axis=1)])


def missed_sources(separation: Separation, truth: Any) -> str | None:
    """Say how a fit has missed sources. Metrics that go by its components would reward that."""
    if truth is None:
        raise ValueError("the generator must return simstudy.Sample(data, simstudy.ica.Truth(...))")
    if not isinstance(truth, Truth):
        return None
    if separation.n_found < np.shape(truth.sources)[1]:
        return "found fewer components than there are sources"
    with suppress(ValueError):  # A source is constant, and the metrics say so.
        if _has_twins(separation, truth):
            return "have two components that are nearly the same source"
    return None


def _has_twins(separation: Separation, truth: Truth) -> bool:
    """Whether two components are nearest to one source, and correlate closely with each other."""
    correlations = truth.correlations(separation)
    nearest = abs(correlations).argmax(axis=0)
    if len(set(nearest.tolist())) == len(nearest):
        return False
    # Twins correlate alike with every source. That rules out most pairs without the data.
    profiles = correlations / np.linalg.norm(correlations, axis=0)
    is_suspect = np.triu((abs(profiles.T @ profiles) > TWINS) & (nearest[:, None] == nearest), 1)
    pairs = (separation.unmixing[pair] for pair in np.argwhere(is_suspect))
    return any(abs(np.corrcoef(rows @ truth.data.T)[0, 1]) > TWINS for rows in pairs)
