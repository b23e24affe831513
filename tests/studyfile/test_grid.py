import numpy as np
import pytest
from support import ica, run, toy

from simstudy import InputError
from simstudy.studyfile.loader import open_study


def levels(study, *factors):
    cases = open_study(study).manifest.scenarios
    return [tuple(case.levels[name] for name in factors) for case in cases]


def test_the_last_factor_varies_fastest():
    grid = {"source": [{"name": "t", "df": [1, 2]}, "normal"], "n_components": [2, 3]}
    expected = [(source, k) for source in ("t(df=1)", "t(df=2)", "normal") for k in (2, 3)]
    assert levels(ica(grid=grid), "source", "n_components") == expected


def test_a_sweep_deep_inside_a_list_valued_parameter():
    source = {"name": "mixture", "of": ["normal", {"name": "t", "df": [3, 4]}], "weights": [9, 1]}
    assert levels(ica(grid={"source": source}), "source") == [
        (f"mixture(of=[normal, t(df={df})], weights=[9, 1])",) for df in (3, 4)
    ]


def test_blocks_make_a_union_without_repeats():
    study = toy(grid=[{"n": [3, 4]}, {"n": [4, 5], "sd": [1, 2]}])
    assert levels(study, "n", "sd") == [(3, 1), (4, 1), (4, 2), (5, 1), (5, 2)]


def test_a_range_has_clean_values_and_both_ends():
    found = levels(toy(grid={"sd": {"from": 0, "to": 1, "step": 0.05}}), "sd")
    assert found == [(step / 20,) for step in range(21)]


def test_exclusions():
    study = toy(grid={"n": [3, 4, 5], "sd": [1, 2]}, exclude=[{"n": [3, 4], "sd": 2}, {"n": 5}])
    assert levels(study, "n", "sd") == [(3, 1), (4, 1)]
    with pytest.raises(InputError, match="no scenario is left"):
        open_study(toy(exclude={"n": [3, 6]}))


def test_an_excluded_scenario_may_be_impossible():
    grid = {"n_components": [2, 5], "correlation": [-0.5]}
    assert levels(ica(grid=grid, exclude={"n_components": 5}), "n_components") == [(2,)]


def test_a_list_is_a_value_where_it_is_marked_or_annotated():
    def generate(rng, shape, weights: list[float]):
        return np.ones(shape).sum() * sum(weights)

    grid = {"shape": [{"value": [2, 3]}, 4], "weights": [1, 2]}
    study = {"experiment": generate, "grid": grid, "methods": lambda data, rng: {"x": data}}
    summary = run(study, replications=1).summary
    assert summary[["shape", "weights", "mean"]].to_numpy().tolist() == [
        ["[2, 3]", "[1, 2]", 18],
        ["4", "[1, 2]", 12],
    ]


@pytest.mark.parametrize(
    ("source", "label"),
    [
        ({"name": "exponential", "rate": 1}, "exponential"),
        ({"name": "gamma", "scale": 3.0, "a": 0.5}, "gamma(a=0.5, scale=3)"),
        ({"name": "truncnorm", "a": 1e-7, "b": np.inf}, "truncnorm(a=1e-07, b=inf)"),
        ({"name": "each", "of": ["t(df=2.0)", "normal"]}, "each(of=[t(df=2), normal])"),
    ],
)
def test_a_label_can_be_pasted_back(source, label):
    first, pasted = (open_study(ica(grid={"source": s})).manifest for s in (source, label))
    assert first.scenarios[0].levels["source"] == label
    assert first.scenarios == pasted.scenarios
