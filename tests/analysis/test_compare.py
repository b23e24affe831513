import math

import pandas as pd
import pytest
from support import DATA, ROOT, cli, run, toy, write

from simstudy import InputError

PUBLISHED = ROOT / "configs" / "kapelner2013.csv"
GRID = {"source": ["t(df=2)", "t(df=1)"], "n_samples": [100, 1000], "n_components": [2, 10]}
CLEAN = """\
source,n_samples,n_components,metric,mean,sd,replications
t(df=2),1000,10,c_cross,0.0255,0.0060,1000
t(df=2),100,2,c_max,0.9906,0.0279,1000
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run({"grid": GRID, "replications": 300}, tmp_path_factory.mktemp("compare"))


def test_agrees_with_the_paper_and_with_a_separate_implementation(results):
    paper, separate = (
        cli("compare", results.folder, f) for f in (PUBLISHED, DATA / "independent.csv")
    )
    assert (paper.exit_code, separate.exit_code) == (0, 0)
    assert "Agrees with all 8 reference means" in paper.stdout
    assert "2 with no mean, 110 not in this study (n_components 5; " in paper.stdout
    assert "Agrees with all 16 reference means" in separate.stdout


def test_table_3_is_not_of_one_degree_of_freedom(results):
    as_captioned = write("captioned.csv", PUBLISHED.read_text().replace("df=2", "df=1"))
    result = cli("compare", results.folder, as_captioned)
    assert (result.exit_code, "Disagrees with" in result.stdout) == (1, True)
    assert results.compare(as_captioned).table["z"].iloc[0] > 20


def test_z_goes_by_the_larger_sd_and_the_columns_last_digit():
    results = run(toy(replications=50))
    first, second = results.summary.itertuples()
    reference = "n,metric,mean,sd,replications\n3,estimate,1.5,9,200\n6,estimate,2.125,0.001,\n"
    comparison = results.compare(write("reference.csv", reference))
    assert comparison.table[["n", "z"]].to_numpy().ravel().tolist() == pytest.approx(
        [
            *(6, (2.125 - second.mean - 0.0005) / (second.sd * math.sqrt(2 / 50))),
            *(3, (1.5 - first.mean - 0.0005) / (9 * math.sqrt(1 / 50 + 1 / 200))),
        ]
    )
    assert comparison.bound == pytest.approx(2.807, abs=5e-4)
    exact = results.compare(write("exact.csv", "n,metric,mean\n3,estimate,1\n"))
    assert exact.table["z"].item() == pytest.approx((1 - first.mean) / first.mcse)


def test_a_reference_may_give_its_error_in_place_of_an_sd():
    results = run(toy(grid={"n": 5}))
    comparison = results.compare(write("r.csv", "metric,mean,mcse,replications\nestimate,9.5,2,40"))
    expected = (9.45 - results.summary["mean"].item()) / (2 * math.sqrt(40 / 10 + 1))
    assert comparison.table["z"].item() == pytest.approx(expected)


def test_skipped_rows_are_named_and_truth_values_match_in_any_spelling():
    def generate(rng, flag):
        return rng.random(3)

    results = run(toy(experiment=generate, grid={"flag": [False, True]}))
    rows = [
        "0,mean,estimate",
        "Yes,mean,estimate",
        "1,maen,estimate",
        "1,mean,bias",
        "2,mean,estimate",
    ]
    reference = "flag,method,metric,mean\n" + "".join(f"{row},0.5\n" for row in rows)
    verdict = results.compare(write("r.csv", reference)).verdict
    assert "2 reference means" in verdict
    assert verdict.endswith("skipped 3 not in this study (method maen; metric bias; flag 2).")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("0.", "0,"),
        CLEAN.replace(",", ";").replace("0.", "0,").replace("1000", "1.000"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("1000", '"1,000"').replace("0.0060", "0.006"),
        CLEAN.replace("n_samples", " N Samples ").replace("mean", "Mean").replace("c_max", "C_max"),
        CLEAN.replace("t(df=2)", "T( df = 2.0 )").replace(",2,", ",2.0,"),
        "Table 3,,,,,,\n\n" + CLEAN.replace("\n", "\n,,,,,,\n") + "Source: the paper\n",
        ("3. táblázat\n" + CLEAN).encode("cp1250"),
        CLEAN.replace("\n", ",0\n").replace("replications,0", "replications,correlation"),
    ],
)
def test_a_reference_as_spreadsheets_save_it(results, text):
    expected = results.compare(write("clean.csv", CLEAN)).table
    pd.testing.assert_frame_equal(results.compare(write("saved.csv", text)).table, expected)
    assert len(expected) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("df=2", "df=3"), "no row .* can be compared .* 2 not in this study"),
        (CLEAN + CLEAN.splitlines()[1], "line 4: several values"),
        ("source,metric,mean\nt(df=2),c_max,1\n", "line 2: .* several scenarios; add a column"),
        (CLEAN.replace("0.0255", "0,0255"), "line 2: 8 cells under 7 headings"),
        (CLEAN.replace("0.0255", "high"), "line 2: 'high' is not a number"),
        (CLEAN.replace("n_samples", "samples"), "did you mean 'n_samples'"),
        (CLEAN.replace("mean", "average"), "no header with the columns 'metric' and 'mean'"),
    ],
)
def test_a_doubtful_reference_is_bad_input(results, text, message):
    with pytest.raises(InputError, match=message):
        results.compare(write("reference.csv", text))
    assert cli("compare", results.folder, "reference.csv").exit_code == 2


def test_a_reference_with_replications_has_an_error_and_the_verdict_names_exact_values():
    results = run(toy(grid={"n": [4, 5]}, replications=400))
    ours = results.summary.iloc[0]
    reference = "n,metric,mean,replications\n4,estimate,0.3,10\n5,estimate,0,\n"
    comparison = results.compare(write("r.csv", reference))
    expected = (0.3 - ours["mean"] - 0.05) / (ours["sd"] * math.sqrt(1 / 400 + 1 / 10))
    assert comparison.table.set_index("n")["z"][4] == pytest.approx(expected)
    assert comparison.agrees
    assert comparison.verdict.endswith("; took estimate in line 3 as exact.")
    exact = results.compare(write("r.csv", "n,metric,mean\n4,estimate,0.3\n"))
    assert (exact.agrees, exact.verdict.endswith("; took all as exact.")) == (False, True)
