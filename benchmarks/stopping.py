"""How far running to a precision biases a mean and its error, for each choice of `min`.

Repeated studies are drawn from 200,000 real replications of a very skewed scenario.
Each figure is the worst over both metrics and over targets that need 50 to 3,200 replications.
"""

import tempfile

import numpy as np
import pandas as pd

import simstudy
from simstudy.model.outline import StoredPrecision

SCENARIO = {"source": "t(df=2)", "n_samples": 1000, "n_components": 2}
STUDIES = 4000
NEEDED = (50, 200, 800, 3200)


def repeated(rng, population, goal):
    """The mean and its stated error at the end of each study."""
    counts = np.array(list(goal.checkpoints()))
    for _ in range(STUDIES):
        values = rng.choice(population, goal.max)
        means = values.cumsum()[counts - 1] / counts
        errors = np.sqrt(((values**2).cumsum()[counts - 1] / counts - means**2) / (counts - 1))
        stop = np.argmax((errors <= goal.mcse) | (counts == goal.max))
        yield means[stop], errors[stop]


def main():
    with tempfile.TemporaryDirectory() as out:
        study = {"grid": SCENARIO, "replications": 200_000}
        rows = simstudy.run(study, out, figures=False, quiet=True).replications
    rng, records = np.random.default_rng(0), []
    for metric in ("c_cross", "c_max"):
        population = rows[metric].to_numpy() - rows[metric].mean()
        print(f"{metric} has skewness {rows[metric].skew():.1f}")
        for least in (20, 50, 100, 200, 500, 1000):
            for needed in NEEDED:
                goal = StoredPrecision(
                    mcse=population.std() / np.sqrt(needed), min=least, max=10_000
                )
                means, errors = np.array(list(repeated(rng, population, goal))).T
                actual = np.sqrt(np.mean(means**2))
                records.append(
                    {
                        "metric": metric,
                        "min": least,
                        "bias / target": abs(means.mean()) / goal.mcse,
                        "true error / target": actual / goal.mcse,
                        "true / stated error": actual / np.sqrt(np.mean(errors**2)),
                    }
                )
    print(pd.DataFrame(records).groupby(["metric", "min"]).max().round(2))


if __name__ == "__main__":
    main()
