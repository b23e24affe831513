"""Each cell is what its label says or is blank with a reason, and depends on no other cell."""

import math
import random
import runpy
from statistics import NormalDist, fmean as mean, median, stdev, variance

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import run, write

GIVEN = ("always", "sometimes", "never")
FIELDS = """
import numpy as np, pandas as pd
from simstudy import Estimate, Sample

BLANKS = [np.nan, None, np.ma.masked, pd.NA]

def fields(replication, **given):
    '''What one replication has, with None for a blank.'''
    rng = np.random.default_rng(replication)
    x, width = rng.normal(1), rng.uniform(0.2, 2)
    whole = {"value": x, "se": rng.uniform(0.5, 1.5), "df": 2 + replication % 3,
             "p_value": rng.random() ** 3, "truth": rng.integers(3) / 2,
             "lower": x - width, "upper": x + width / 2}
    is_blank = dict(zip(whole, rng.random(len(whole)) < 0.25))
    def is_there(name):
        how = given[{"lower": "limits", "upper": "limits"}.get(name, name)]
        return how == "always" or (how == "sometimes" and not is_blank[name])
    return {name: each if is_there(name) else None for name, each in whole.items()}

def generate(rng, replication, level, value, se, df, p_value, truth, limits):
    found = fields(replication, value=value, se=se, df=df, p_value=p_value, truth=truth,
                   limits=limits)
    found = {k: BLANKS[replication % 4] if v is None else v for k, v in found.items()}
    return Sample((found | {"level": level} if level else found), found["truth"])

def method(data): return Estimate(**{k: v for k, v in data.items() if k != "truth"})
"""
LEVELS = (0.95, 0.8)
MEASURES = [
    *("mean", "sd", "median", "bias", "relative_bias", "empirical_se", "mse", "rmse"),
    *("model_se", "relative_error", "relative_precision", "rejection_rate"),
    *("rejection_rate(alpha=0.2)", "rejection_rate(null=1)", "rejection_rate(alpha=0.2, null=0)"),
    *(f"{name}{level}" for name in ("coverage", "bias_eliminated_coverage", "interval_width")
      for level in ("", "(level=0.8)")),
]  # fmt: skip
T = {(df, level): stats.t(df).ppf((1 + level) / 2) for df in (2, 3, 4) for level in LEVELS}


def having(rows, *names):
    return [row for row in rows if all(row[name] is not None for name in names)]


def restated(rows, own_level):
    """Yield each measure's label, the replications that it may use, and its formula."""

    def reach(row, level):
        factor = T[row["df"], level] if row["df"] else NormalDist().inv_cdf((1 + level) / 2)
        return row["se"] * factor

    def with_intervals(level):
        if level == own_level and (own := having(rows, "lower", "upper")):
            return own
        return [
            r | {"lower": r["value"] - reach(r, level), "upper": r["value"] + reach(r, level)}
            for r in having(rows, "value", "se")
        ]

    def tests(alpha, null):
        level, point = round(1 - alpha, 9), null or 0
        by_p = [r["p_value"] <= alpha for r in having(rows, "p_value") if null is None]
        by_se = [abs(r["value"] - point) > reach(r, level) for r in having(rows, "value", "se")]
        limits = having(rows, "lower", "upper") if level == own_level else []
        return by_p or by_se or [not r["lower"] <= point <= r["upper"] for r in limits]

    truth = ["truth"] if having(rows, "truth") else []

    def errors(some):
        return [r["value"] - (r["truth"] or 0) for r in some]

    def model_se(some):
        return math.sqrt(mean(r["se"] ** 2 for r in some))

    def covered(some, shift=0):
        return mean(r["lower"] <= (r["truth"] or 0) + shift <= r["upper"] for r in some)

    values = [row["value"] for row in having(rows, "value")]
    judged, spread = having(rows, "value", "truth"), having(rows, "value", *truth)
    yield from (("mean", values, mean), ("sd", values, stdev), ("median", values, median))
    yield "bias", errors(judged), mean
    yield "relative_bias", [r["value"] / r["truth"] - 1 for r in judged if r["truth"]], mean
    yield "empirical_se", errors(spread), stdev
    yield "mse", [e * e for e in errors(judged)], mean
    yield "rmse", [e * e for e in errors(judged)], lambda some: math.sqrt(mean(some))
    yield "model_se", having(rows, "se"), model_se
    yield (
        "relative_error",
        having(spread, "se"),
        lambda s: 100 * model_se(s) / stdev(errors(s)) - 100,
    )
    yield "relative_precision", errors(spread), lambda some: 0 * variance(some)
    yield "rejection_rate", tests(0.05, None), mean
    yield "rejection_rate(alpha=0.2)", tests(0.2, None), mean
    yield "rejection_rate(null=1)", tests(0.05, 1), mean
    yield "rejection_rate(alpha=0.2, null=0)", tests(0.2, 0), mean
    for level, suffix in zip(LEVELS, ("", "(level=0.8)"), strict=True):
        intervals = with_intervals(level)
        yield f"coverage{suffix}", having(intervals, "truth"), covered
        yield f"interval_width{suffix}", [r["upper"] - r["lower"] for r in intervals], mean
        centred = having(intervals, "value", *truth)
        yield f"bias_eliminated_coverage{suffix}", centred, lambda s: covered(s, mean(errors(s)))


@pytest.mark.slow
def test_every_combination_of_fields_and_blanks_gives_the_restatement_or_a_reason():
    count, fields = 16, runpy.run_path(write("m.py", FIELDS))["fields"]
    grid = {name: list(GIVEN) for name in ("value", "se", "df", "p_value", "truth", "limits")}
    study = {"experiment": "m.py:generate", "methods": "m.py:method", "measures": MEASURES}
    results = run(study | {"grid": grid | {"level": [0, 0.8]}, "replications": count})
    found = (
        results.measures.query("metric == 'estimate'")
        .set_index([*grid, "level", "measure"])
        .sort_index()
    )
    assert len(found) == 3**6 * 2 * len(MEASURES)
    for key, cells in found.groupby([*grid, "level"]):
        rows = [fields(number, **dict(zip(grid, key, strict=False))) for number in range(count)]
        cells = cells.droplevel([*grid, "level"]).to_dict("index")
        for label, used, formula in restated(rows, key[-1] or 0.95):
            cell = cells.pop(label)
            assert cell["n_used"] == len(used), (key, label)
            expected = formula(used) if used else math.nan
            assert cell["estimate"] == pytest.approx(expected, nan_ok=True), (key, label)
        assert not cells
    # A blank cell that no failure explains has its reason under the table.
    blank = found[found["estimate"].isna() & (found["n_failed"] < count)].reset_index()
    for _, cell in blank.sample(25, random_state=0).iterrows():
        where = cell[[*grid, "level"]].to_dict()
        assert "n/a: no " in results.markdown(measure=cell["measure"], where=where), where
    assert any(line.startswith("method has no standard error") for line in results.remarks)


NEIGHBOURS = """
import math
import numpy as np
from simstudy import Estimate, Sample

def generate(rng, n): return Sample(rng.normal(size=n), {"a": 0, "b": 1})
def both(data): return {"a": data.mean(), "b": data.std()}

def plain(data): return Estimate(both(data), se=len(data) ** -0.5)
def limits(data): return Estimate(data.mean() * np.ones(2), lower=-data.std(), upper=1, level=0.8)
def wild(data, rng): return Estimate(both(data), se=1e9 if rng.random() < 0.1 else 0.3)
def tiny(data): return Estimate({"a": 1e-9 * data[0]}, p_value=0.5, diagnostics={"steps": data[1]})
def failing(data): return Estimate(both(data), se=1) if data[0] < 0.5 else 1 / 0
def patchy(data): return Estimate(both(data) | {"b": None if data[1] > 0 else 1}, se=[0.1, None])
def unsure(data): return Estimate(both(data), se=0.2, converged={"a": data[2] > 0})

def first(estimate, truth):
    return estimate.value["a"] if isinstance(estimate.value, dict) else estimate.value[0]
def undefined(estimate, truth): return None if np.isclose(first(estimate, 0), 0, atol=0.2) else 1e6
def raising(estimate, truth): return math.log(first(estimate, truth))
"""
PARTS = {
    "methods": ["plain", "limits", "wild", "tiny", "failing", "patchy", "unsure"],
    "metrics": ["first", "undefined", "raising"],
    "measures": [
        *("mean", "iqr", "bias", "empirical_se", "model_se", "relative_error", "coverage"),
        *("coverage(level=0.8)", "interval_width(level=0.5)", "rejection_rate(alpha=0.2)"),
    ],
}


OTHERS = ["seconds", "converged", "steps"]


def cells_of(parts, out):
    names = {k: v if k == "measures" else [f"m.py:{n}" for n in v] for k, v in parts.items() if v}
    study = {"experiment": "m.py:generate", "grid": {"n": [4, 9]}, "replications": 30}
    results = run(study | names, out)
    key = ["n", "method", "metric", "measure"]
    numbers = results.measures.set_index(key).query("n_used > 0 and metric not in @OTHERS")
    table = results.table(rows=["metric", "measure", "n"], columns="method").stack()
    texts = {(int(n), method, *rest): text for (*rest, n, method), text in table.items()}
    return numbers.assign(text=[texts.get(place) for place in numbers.index])


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("whole"))
        write("m.py", NEIGHBOURS)
        return cells_of(PARTS, "out")


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 9))]
)
def test_no_cell_depends_on_the_other_methods_metrics_and_measures_or_their_order(whole, seed):
    rng = random.Random(seed)
    write("m.py", NEIGHBOURS)
    fewest = {"methods": 2, "metrics": 0, "measures": 1}
    parts = {k: rng.sample(v, rng.randint(fewest[k], len(v))) for k, v in PARTS.items()}
    some = cells_of(parts, "out")
    assert len(some) > 3
    pd.testing.assert_frame_equal(some, whole.loc[some.index], check_exact=True)
    chosen = whole.query("method in @parts['methods'] and measure in @parts['measures']")
    assert len(some) == np.sum(~chosen.index.isin({*PARTS["metrics"]} - {*parts["metrics"]}, 2))
