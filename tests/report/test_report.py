import io
import re
import subprocess
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from support import cli, ica, run, tool, toy, write

import simstudy
from simstudy import InputError
from simstudy.report.figures import charts

SCRIPT = "<script>document.title='run'</script>"
LATEX = "a_b 5% & $x^2$ \\input{none} #1 ~ {μ}"
FORMULA = "=1+1|*bold*/../\x1b[31m"
GRID = {"n_samples": [100, 1000], "n_components": [2, 3]}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    sources = [
        {"name": "t", "df": df, "label": text}
        for df, text in enumerate([SCRIPT, LATEX, FORMULA], 1)
    ]
    study = ica(grid=GRID | {"source": sources}, name=SCRIPT, description=SCRIPT, metrics="c_max")
    study["methods"] = ["fastica", {"name": "fastica", "max_iter": 1, "label": "[hasty]"}]
    out = tmp_path_factory.mktemp("report")
    return run(study | {"draw": {"source": LATEX}}, out, figures=True)


def test_a_table_has_the_papers_shape():
    results = run(ica(grid=GRID))
    table, cell = results.table("c_max"), results.summary.iloc[3]
    assert (table.columns.name, list(table.columns)) == ("n_components", ["2", "3"])
    assert list(table.loc["c_max", "100"]["3"]) == [f"{cell['mean']:.4f}", f"({cell['sd']:.4f})"]
    turned = results.table(
        "c_max", rows="n_components", columns="n_samples", digits=2, brackets="mcse"
    )
    assert list(turned.loc["c_max", "3"]["100"]) == [f"{cell['mean']:.2f}", f"({cell['mcse']:.2f})"]
    assert r"\caption{Sample size = 100." in results.latex(where={"n_samples": 100})
    with pytest.raises(InputError, match="did you mean 'n_samples'"):
        results.table(rows="samples")


def test_the_study_chooses_the_saved_tables():
    options = {
        "rows": ["n_components", "n_samples"],
        "columns": "metric",
        "digits": 1,
        "brackets": "none",
    }
    means = run(ica(grid=GRID, tables=options)).summary["mean"]
    assert (
        f"| 2 | 100 | {means[0]:.1f} | {means[1]:.1f} |" in Path("out/tables/table.md").read_text()
    )
    assert (
        pd.read_csv("out/tables/table.csv")["c_max"].tolist()
        == means[[1, 5, 3, 7]].round(1).tolist()
    )


@pytest.mark.slow
def test_the_report_in_a_real_browser(results):
    requests = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tool("chromium"))
        page = browser.new_page(viewport={"width": 375, "height": 700})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url := (results.folder / "report.html").as_uri())
        assert [request for request in requests if not request.startswith("data:")] == [url]
        assert page.title() == page.inner_text("h1") == SCRIPT
        assert page.locator("script").count() == 0
        assert page.inner_text("summary").endswith(SCRIPT)
        assert "fits did not converge" in page.inner_text("#remarks")
        widths = page.eval_on_selector_all("img", "images => images.map(i => i.naturalWidth)")
        assert len(widths) == len(list(results.folder.glob("figures/*.png"))) == 4
        assert min(widths) > 500
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        shown = [page.locator(f".means {part}").all_inner_texts() for part in (".mean", "small")]
    summary = pd.read_csv(results.folder / "summary.csv")
    in_order = summary.loc[summary.index.to_numpy().reshape(-1, 2, 2).transpose(0, 2, 1).ravel()]
    for texts, column in zip(shown, ("mean", "sd"), strict=True):
        for text, value in zip(texts, in_order[column], strict=True):
            decimals = len(text.strip("()").partition(".")[2])
            assert (text.strip("()"), decimals >= 4) == (f"{value:.{decimals}f}", True)


def test_the_latex_tables_compile(results):
    long = run(toy(grid={"n": range(1, 60)}, replications=2)).latex()
    body = [path.read_text() for path in results.folder.glob("tables/*.tex")]
    assert len(body) == 3
    body += [results.latex(rows=["source", "n_samples", "n_components"], columns="method"), long]
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    write("paper.tex", "\n".join([preamble, *body, r"\end{document}"]))
    command = [tool("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    compiled = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout
    text = subprocess.check_output([tool("pdftotext"), "paper.pdf", "-"], text=True)
    assert "5% & $x" in text
    assert "\\input{none} #1" in text


def test_users_text_stays_text_elsewhere(results):
    assert f"'{FORMULA}" in set(pd.read_csv(results.folder / "summary.csv")["source"])
    assert r"=1+1\|\*bold\*" in results.markdown()
    assert "\x1b" not in cli("compare", results.folder, "\x1b[31m.csv").stderr + str(results)
    assert "<script>" not in results._repr_html_()
    for path in results.folder.glob("[tf]*/*"):
        assert path.name.replace("-", "").replace(".", "").replace("_", "").isalnum()


def test_a_plot_shows_the_summary_and_leaves_matplotlib_alone(results):
    before = matplotlib.rcParams.copy()
    figure = results.plot("c_max", where={"source": SCRIPT, "n_components": 2, "method": "fastica"})
    assert matplotlib.rcParams.copy() == before
    (ax,) = figure.axes
    assert ax.get_xscale() == "log"
    assert list(ax.lines[0].get_ydata()) == pytest.approx(list(results.summary["mean"][[0, 4]]))
    ax.set_title("Mine")
    figure.savefig(buffer := io.BytesIO(), format="svg")
    assert b"Mine" in buffer.getvalue()


def test_a_figure_that_fails_costs_no_results(monkeypatch, capsys):
    monkeypatch.delattr(charts, "spread")
    assert run(toy(), figures=True).complete
    assert "The figure 'estimate spread' could not be drawn" in capsys.readouterr().out
    assert Path("out/figures/estimate-mean.pdf").exists()


@pytest.mark.slow
def test_report_rebuilds_the_outputs_with_the_kept_drawing():
    run(ica(metrics="c_max"), figures=True)
    files = {path: path.read_bytes() for path in Path("out").glob("[tfrs]*/*.[pt][nde]*")}
    assert Path("out/figures/drawing-1.png") in files
    for path in files:
        path.unlink()
    simstudy.load("out").report()
    assert {path: path.read_bytes() for path in files} == files


def test_a_wide_or_long_latex_table_stays_on_the_page_and_can_be_cited():
    methods = [{"name": "toy.py:jittered", "by": [1, 2, 3]}]
    results = run(toy(grid={"n": [3, 4, 5, 6], "sd": range(1, 31)}, methods=methods, name="A b"))
    wide = results.latex(rows="sd", columns=["n", "method"])
    assert (wide.count(r"\begin{longtable}"), wide.count(r"\label{tab:a-b}")) == (4, 1)
    assert r"\multicolumn{3}{c}{n = 6}" in wide
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    write("paper.tex", preamble + wide + r"\end{document}")
    command = [tool("pdflatex"), "-halt-on-error", "paper.tex"]
    assert b"Overfull" not in subprocess.check_output(command)
    text = subprocess.check_output([tool("pdftotext"), "-layout", "paper.pdf", "-"], text=True)
    assert "From 10 replications" in text
    for page in filter(str.strip, text.split("\f")):
        rows = re.findall(r"(\(?)\d+\.\d{4}.*", page)
        assert rows == ["", "("] * (len(rows) // 2)
