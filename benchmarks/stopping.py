"""How often a precision run's 95% intervals cover, and how many replications it takes.

Repeated studies are drawn from a large run of each scenario, whose mean is then the truth. Beside
our rule stands the plain one, which stops once s / sqrt(R) is within the target.
"""

import tempfile

import numpy as np
import pandas as pd

import simstudy
from simstudy.model.manifest import StoredPrecision
from simstudy.stats.precision import meets
from simstudy.stats.uncertainty import average_or_rate

STUDIES, AT_ONCE, POPULATION = 1000, 50, 300_000


def fitted(source, n_samples, n_components, count=POPULATION):
    grid = {"source": source, "n_samples": n_samples, "n_components": n_components}
    with tempfile.TemporaryDirectory() as out:
        study = {"grid": grid, "replications": count, "keep_estimates": False}
        return simstudy.run(study, out, figures=False, quiet=True).replications


def rate(share):
    return (np.arange(POPULATION) < round(share * POPULATION)).astype(float)


def studies(rng, population, goal):
    """Yield the counts at which each rule stops some studies, and whether they cover."""
    truth, values = population.mean(), rng.choice(population, (AT_ONCE, goal.max))
    is_open = {rule: np.ones(AT_ONCE, dtype=bool) for rule in ("plain", "ours")}
    for count in goal.checkpoints():
        if not len(live := np.flatnonzero(is_open["plain"] | is_open["ours"])):
            return
        some = values[live, :count]
        found = average_or_rate(pd.DataFrame(some.ravel(), live.repeat(count)))
        error = some.std(axis=1, ddof=1) / count**0.5
        verdicts = {
            "plain": (error <= goal.mcse, abs(some.mean(axis=1) - truth) <= 1.96 * error),
            "ours": (
                meets(pd.DataFrame({k: v[0] for k, v in found.columns().items()}), goal.mcse),
                (found.lower[0] <= truth) & (truth <= found.upper[0]),
            ),
        }
        for rule, (is_met, covers) in verdicts.items():
            stops = is_open[rule][live] & (np.asarray(is_met) | (count == goal.max))
            is_open[rule][live[stops]] = False
            yield pd.DataFrame({"rule": rule, "count": count, "covers": np.asarray(covers)[stops]})


def main():
    rng = np.random.default_rng(0)
    cauchy = fitted("t(df=1)", 5000, 2)
    heavy = fitted("t(df=2)", 1000, 2)
    light = fitted("exponential", 100, 5, 20_000)
    cases = {
        "c_max, t(df=1), n = 5,000, k = 2": (cauchy["c_max"], 5e-5),
        "c_cross of the same": (cauchy["c_cross"], 2e-4),
        "c_max, t(df=2), n = 1,000, k = 2": (heavy["c_max"], 2e-4),
        "c_cross of the same ": (heavy["c_cross"], 1e-3),
        "A rate of 0.0005": (rate(0.0005), 2e-4),
        "A rate of 0.95": (rate(0.95), 0.005),
        "c_cross, exponential, n = 100, k = 5": (light["c_cross"], 5e-4),
        "A normal": (rng.normal(size=POPULATION), 0.02),
        "A lognormal with sigma 2": (rng.lognormal(0, 2, POPULATION), 1.0),
    }
    for name, (population, target) in cases.items():
        for most in (10_000, 100_000):
            goal = StoredPrecision(mcse=target, min=1000, max=most)
            pieces = [
                p
                for _ in range(STUDIES // AT_ONCE)
                for p in studies(rng, np.asarray(population), goal)
            ]
            ended = pd.concat(pieces).groupby("rule").agg({"covers": "mean", "count": "median"})
            figures = (f"{r}: {e['covers']:.1%} at {e['count']:,.0f}" for r, e in ended.iterrows())
            print(f"{name}; target {target:g}, max {most:,}; {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
