import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import ROOT, ica, run, toy

from simstudy import InputError
from simstudy.stats.moments import moments


def test_the_summary_equals_a_plain_restatement():
    results = run(ica(grid={"n_samples": [300, 100]}, methods=["jade", "fobi"], replications=25))
    summary, rows = results.summary, results.replications
    assert list(summary) == [
        *["source", "n_samples", "n_components", "method", "metric", "mean", "sd", "mcse"],
        *["sd_mcse", "median", "n_used", "n_not_converged", "n_failed"],
    ]
    assert summary["n_samples"].tolist() == [300] * 4 + [100] * 4
    for cell in summary.itertuples():
        x = rows.query("n_samples == @cell.n_samples and method == @cell.method")[cell.metric]
        sd, kurtosis = np.std(x, ddof=1), stats.kurtosis(x, fisher=False)
        expected = np.mean(x), sd, sd / 5, sd * np.sqrt((kurtosis - 1) / 25) / 2, np.median(x)
        assert (cell.mean, cell.sd, cell.mcse, cell.sd_mcse, cell.median) == pytest.approx(expected)
    saved = pd.read_csv("out/summary.csv")
    pd.testing.assert_frame_equal(saved, summary, rtol=1e-12, atol=0)
    pd.testing.assert_frame_equal(pd.read_parquet("out/replications.parquet"), rows)


@pytest.mark.slow
def test_the_errors_match_the_spread_over_repeated_studies():
    """400 studies of a skewed metric. Their SD is known to 1 / sqrt(800), or 3.5%."""

    def generate(rng, study):
        return rng.exponential()

    grid = {"study": range(400)}
    study = {"experiment": generate, "grid": grid, "methods": lambda data, rng: {"x": data}}
    summary = run(study, replications=300).summary
    for estimate, error in (("mean", "mcse"), ("sd", "sd_mcse")):
        typical = np.sqrt((summary[error] ** 2).mean())
        assert typical / summary[estimate].std() == pytest.approx(1, abs=3 * 0.035)


def test_a_constant_or_single_value_has_no_false_error():
    found = moments(pd.DataFrame({"x": [1.0, 1.0, 5.0]}, index=[0, 0, 1]))
    table = pd.DataFrame({name: frame["x"] for name, frame in found.items()})
    assert table.loc[0, ["sd", "mcse", "sd_mcse"]].tolist() == [0, 0, 0]
    assert table.loc[1, ["sd", "mcse", "sd_mcse"]].isna().all()


@pytest.mark.slow
def test_the_interval_example_matches_its_exact_values():
    exact = pd.read_csv(ROOT / "examples/interval/exact.csv").query(
        "metric in ('covers', 'rejects')"
    )
    for row in exact.itertuples():
        df = row.n - 1
        bound = (stats.t(df) if row.method == "t_interval" else stats.norm).ppf(0.975)
        t = stats.nct(df, row.mu * np.sqrt(row.n) * (row.metric == "rejects"))
        inside = t.cdf(bound) - t.cdf(-bound)
        assert row.mean == pytest.approx(inside if row.metric == "covers" else 1 - inside, abs=1e-6)
    assert run(ROOT / "examples/interval/study.yaml").verdict.startswith("Agrees with all 32")


def test_differences_are_paired():
    results = run(
        toy(grid={"sd": 100}, methods=["toy.py:mean", "toy.py:jittered"], replications=400)
    )
    (row,) = results.differences(baseline="jittered").itertuples()
    assert (row.method, row.baseline, row.n_pairs) == ("mean", "jittered", 400)
    assert row.mcse == pytest.approx(np.sqrt(1 / 12 / 400), rel=0.1)
    assert abs(row.difference + 0.5) < 3.5 * row.mcse
    with pytest.raises(InputError, match="did you mean 'jittered'"):
        results.differences(baseline="jitter")


def test_a_factor_named_like_one_of_our_columns():
    results = run(toy(grid={"sd": [1, 2]}))
    assert results.summary["factor_sd"].tolist() == [1, 2]
    assert results.table(rows="sd", where={"sd": 2}).index[0][-2] == "2"


def is_precise(values):
    """The error is within 0.05, and the SD is known to a tenth."""
    kurtosis = stats.kurtosis(values, fisher=False)
    return values.sem().max() <= 0.05 and np.sqrt((kurtosis.max() - 1) / len(values)) / 2 <= 0.1


@pytest.mark.slow
def test_a_precision_run_stops_each_scenario_at_its_first_precise_checkpoint():
    goal = {"mcse": 0.05, "min": 20, "max": 500}
    study = toy(grid={"n": 1, "sd": [0.1, 0.5, 5]}, methods=["toy.py:mean", "toy.py:jittered"])
    results = run(study, replications=goal)
    counts = results.summary.groupby("factor_sd")["n_used"].unique().map(list)
    checkpoints = [20, 25, 32, 40, 50, 63, 79, 99, 124, 155, 194, 243, 304, 380, 475, 500]
    for sd, rows in run(study, "long", replications=500).replications.groupby("factor_sd"):
        values = rows.pivot(index="replication", columns="method", values="estimate")
        assert counts[sd] == [next((r for r in checkpoints if is_precise(values[:r])), 500)]
    assert counts[0.1] < counts[0.5] < counts[5]
    assert results.remarks == [
        "Reached the maximum of 500 replications short of the precision asked for: n=1, sd=5."
    ]
    assert run(study, "long", replications=goal).summary.equals(results.summary)


@pytest.mark.slow
def test_a_precision_may_be_given_by_metric():
    results = run(ica(replications={"mcse": {"c_max": 0.001}, "min": 10}))
    errors = results.summary.set_index("metric")["mcse"]
    assert errors["c_max"] <= 0.001 < errors["c_cross"]
