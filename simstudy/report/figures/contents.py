"""Which figures suit a study, and the numbers that each shows."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from simstudy.analysis import measuring, theory
from simstudy.analysis.analysis import Analysis
from simstudy.analysis.compare import against_own_reference
from simstudy.analysis.estimates import ranked_intervals
from simstudy.analysis.measuring import differences, measured, quantiles
from simstudy.errors import InputError, unknown
from simstudy.model.values import digest
from simstudy.report import layout
from simstudy.stats.columns import (
    ABSENT,
    ESTIMATE,
    IS_RATE,
    LACKS,
    LOWER,
    MEASURE,
    METHOD,
    SCENARIO,
    UPPER,
)
from simstudy.stats.measures import settings_of
from simstudy.stats.moments import Z_95
from simstudy.stats.naming import measure_called, title_of
from simstudy.stats.values import EVERY, Selection, baseline_of

# In brackets, so that no factor can have these names.
PUBLISHED, MARK, SECONDS = "(published)", "(mark)", "(seconds)"
THEORY = "(theory) "
"""The prefix of the columns that hold theory's values."""
DOUBT, CONTRADICTS = "(doubt)", "\u2260"
"""The column that says why a point may contradict theory, and the mark of such a point."""
FROM, TO = "(from)", "(to)"
BOX = {"(whislo)": 0.025, "(q1)": 0.25, "(med)": 0.5, "(q3)": 0.75, "(whishi)": 0.975}
_WITH_INTERVALS = "{title}, with 95% Monte Carlo intervals."
CAPTIONS = {
    "mean": _WITH_INTERVALS,
    "sd": _WITH_INTERVALS,
    "heatmap": "{title} over the grid.",
    "spread": "{metric} over replications: the median, the quartiles and the middle 95%.",
    "differences": "Paired differences in {metric}, with 95% Monte Carlo intervals.",
    "published": "Our values against the reference's. A cross marks one beyond the bound.",
    "lollipop": "The measures of {metric}, with 95% Monte Carlo intervals.",
    "nested_loop": "{title} in each scenario. The steps below it give the factors' levels.",
    "zip": (
        "The intervals of {metric}, ranked by how near they come to missing the truth. The band "
        "is the 95% Monte Carlo interval of their coverage, and the dashed line the nominal level."
    ),
    "tradeoff": (
        "{title}, or its mean rank over many scenarios, against the median time of a fit, with 95% "
        "Monte Carlo intervals."
    ),
}
MAX_METRICS, MAX_TERMS, MAX_BLOCKS = 6, 3, 6
MAX_LOLLIPOPS, MAX_ZIPS, MAX_STEPS = 48, 24, 400
LEVELS_OF_A_SWEEP = 6
_CELL = [SCENARIO, METHOD]


@dataclass(frozen=True)
class FigureSpec:
    metric: str
    kind: str
    measures: tuple[str, ...] = ("mean",)
    baseline: str | None = None
    block: int | None = None
    """The one block of the grid that the figure shows, or None for all."""
    selection: Selection = EVERY

    @property
    def name(self) -> str:
        if self.block is not None:
            return f"{replace(self, block=None).name} {self.block + 1}"
        if self.kind == "mean":
            return f"{self.metric} {self.measures[0]}"
        is_named = self.kind in ("nested_loop", "heatmap") and self.measures != ("mean",)
        return " ".join(
            filter(None, [self.metric, self.measures[0] if is_named else "", self.kind])
        )

    def title(self, analysis: Analysis) -> str:
        """Say what is on the axis, as in "Mean C_max" or "Bias of theta"."""
        metric = analysis.manifest.titles.get(self.metric, self.metric)
        measure = measure_called(self.measures[0], analysis.manifest)
        name, title = measure.name, title_of(measure)
        if analysis.metrics == [self.metric] and analysis.terms and name != "mean":
            return title
        return f"{title} {metric}" if name in ("mean", "median") else f"{title} of {metric}"

    def caption(self, analysis: Analysis) -> str:
        metric = analysis.manifest.titles.get(self.metric, self.metric)
        text = CAPTIONS[self.kind].format(title=self.title(analysis), metric=metric)
        if self.block is None:
            return text
        every = analysis.levels
        part = every.iloc[analysis.manifest.blocks[self.block]]
        fixed = [name for name in every if part[name].nunique() == 1 < every[name].nunique()]
        levels = layout.heading(
            layout.titles(analysis, part), fixed, [part[n].iloc[0] for n in fixed]
        )
        return f"{text} At {levels}." if fixed else text


def figure_spec(
    analysis: Analysis,
    metric: str | None,
    kind: str,
    measure: str | Sequence[str] | None = None,
    baseline: str | None = None,
) -> FigureSpec:
    if kind not in CAPTIONS:
        raise InputError(unknown("kind of plot", kind, CAPTIONS))
    given = [measure] if isinstance(measure, str) else list(measure or ())
    labels = [measure_called(name, analysis.manifest).label for name in given]
    if not (metrics := measuring.checked_metrics(analysis, metric)):
        frame = measured(analysis, labels or ("coverage" if kind == "zip" else None))
        found = frame.loc[frame["n_used"] > 0, "metric"]
        metrics = [name for name in measuring.measurable(analysis) if name in set(found)]
    if not (analysis.counts.n_rows and (metrics or analysis.metrics)):
        raise InputError(layout.why_empty(analysis.counts))
    metric = (metrics or analysis.metrics)[0]
    if labels and (kind in ("sd", "spread", "differences", "published")):
        raise InputError(f"a plot of the kind {kind} takes no measure")
    if len(labels) > 1 and kind != "lollipop":
        raise InputError("only a lollipop plot takes several measures")
    return FigureSpec(
        metric, kind, tuple(labels or _usual_measures(analysis, metric, kind)), baseline
    )


def _usual_measures(analysis: Analysis, metric: str, kind: str) -> list[str]:
    if kind not in ("lollipop", "nested_loop", "tradeoff", "zip"):
        return ["sd" if kind == "sd" else "mean"]
    labels = list(measured(analysis, None, [metric])[MEASURE].unique()) or ["mean"]
    names = {measure_called(label, analysis.manifest).name: label for label in reversed(labels)}
    if kind == "zip":
        return [names.get("coverage", "coverage")]
    liked = ("rmse", "mse") if kind == "tradeoff" else ("bias",)
    return (
        labels if kind == "lollipop" else [next((names[n] for n in liked if n in names), labels[0])]
    )


def wanted(analysis: Analysis) -> Iterator[FigureSpec]:
    """Yield the few figures that suit this study."""
    blocks = _separate_blocks(analysis)
    for asked in _suitable(analysis):
        is_over_the_grid = asked.kind in ("mean", "sd", "spread", "differences")
        yield from (replace(asked, block=b) for b in (blocks if is_over_the_grid else [None]))


def _separate_blocks(analysis: Analysis) -> Sequence[int | None]:
    """Return the blocks to draw apart, if one figure would be mostly empty, or else [None]."""
    blocks, levels = analysis.manifest.blocks, analysis.levels
    is_sparse = len(levels) < levels.nunique().astype(float).prod() / 2
    return range(len(blocks)) if is_sparse and 1 < len(blocks) <= MAX_BLOCKS else [None]


def _suitable(analysis: Analysis) -> Iterator[FigureSpec]:
    if analysis.metrics:
        frame = measured(analysis).dropna(subset=ESTIMATE)
        metrics = list(frame["metric"].unique())
        terms = [name for name in metrics if name in analysis.terms]
        for term in terms[:MAX_TERMS]:
            yield from _for_a_term(analysis, term, frame[frame["metric"] == term])
        for index, metric in enumerate([m for m in metrics if m not in terms][:MAX_METRICS]):
            mine = frame[frame["metric"] == metric]
            yield from _for_a_metric(analysis, metric, mine, is_first=index == 0 and not terms)
        if frame["method"].nunique() > 2:
            yield figure_spec(analysis, (terms or metrics)[0], "tradeoff")
    if against_own_reference(analysis)[0]:
        yield FigureSpec("", "published")


def _for_a_term(analysis: Analysis, term: str, mine: pd.DataFrame) -> Iterator[FigureSpec]:
    n_cells, labels = len(mine.groupby(_CELL)), list(mine[MEASURE].unique())
    names = {label: measure_called(label, analysis.manifest).name for label in labels}
    if n_cells <= MAX_LOLLIPOPS:
        yield figure_spec(analysis, term, "lollipop")
    if 1 < mine[SCENARIO].nunique() <= MAX_STEPS:
        yield figure_spec(analysis, term, "nested_loop")
    if n_cells > MAX_LOLLIPOPS:
        chief = [k for k in labels if names[k] in ("bias", "rmse", "coverage", "rejection_rate")]
        yield from (FigureSpec(term, "mean", (label,)) for label in chief or labels[:2])
    if "coverage" in names.values() and n_cells <= MAX_ZIPS:
        yield figure_spec(analysis, term, "zip")


def _for_a_metric(
    analysis: Analysis, metric: str, mine: pd.DataFrame, *, is_first: bool
) -> Iterator[FigureSpec]:
    if len(mine.groupby(_CELL)) > 1:
        yield from (FigureSpec(metric, "mean", (label,)) for label in mine[MEASURE].unique()[:2])
    if metric not in analysis.metrics:
        return
    cells = analysis.means[analysis.means["metric"] == metric]
    factors = layout.varying(analysis, mine)
    # The mean of zeros and ones says all that their SD or a box would.
    has_spread = cells["sd"].max() > 0 and not cells.loc[cells["n_used"] > 0, IS_RATE].all()
    is_sweep = any(
        layout.is_numeric(mine, f) and mine[f].nunique() >= LEVELS_OF_A_SWEEP for f in factors
    )
    if has_spread and is_sweep:
        yield FigureSpec(metric, "sd", ("sd",))
    elif has_spread and is_first:
        yield FigureSpec(metric, "spread")
    if is_first and mine["method"].nunique() > 1:
        paired = differences(analysis)
        if paired.loc[paired["metric"] == metric, "n_pairs"].any():
            yield FigureSpec(metric, "differences")


def frame_for(analysis: Analysis, asked: FigureSpec) -> pd.DataFrame:
    """Return what a figure draws, mostly an ESTIMATE with its LOWER and UPPER ends and a MARK."""
    comparison, _ = against_own_reference(analysis)
    if asked.kind == "published":
        if comparison is None:
            raise InputError("the study has no reference that matches its results")
        return comparison.cells
    frame = measured(analysis, asked.measures, [asked.metric], asked.selection)
    if asked.block is not None:
        frame = frame[frame[SCENARIO].isin(analysis.manifest.blocks[asked.block])].copy()
    frame[ABSENT] += frame[ESTIMATE].isna() & frame[LACKS].notna()
    marks = [
        frame[kind].gt(0).map({True: sign, False: ""}) for kind, (sign, _) in layout.MARKS.items()
    ]
    frame[MARK] = ["".join(each) for each in zip(*marks, strict=True)]
    if frame.empty:
        raise InputError(layout.why_empty(analysis.counts))
    if asked.kind == "spread":
        boxes = quantiles(analysis, asked.metric, BOX, asked.selection)
        return frame.merge(boxes[[*_CELL, *BOX]], on=_CELL, how="left")
    if asked.kind == "differences":
        return _differences(analysis, frame, asked)
    if asked.kind == "tradeoff":
        times = measured(analysis, "median", ["seconds"]).rename(columns={ESTIMATE: SECONDS})
        return frame.merge(times[[*_CELL, SECONDS]], on=_CELL)
    if asked.kind == "zip":
        return _zips(analysis, frame, asked)
    if asked.kind == "mean" and asked.measures == ("mean",):
        frame = _with_theory(analysis, frame, asked.metric)
    if asked.kind == "mean" and comparison:
        theirs = comparison.cells.rename(columns={"reference_mean": PUBLISHED})
        theirs = theirs if MEASURE in theirs else theirs.assign(**{MEASURE: "mean"})
        on = [*_CELL, "metric", MEASURE]
        return frame.merge(theirs[[*on, PUBLISHED]], on=on, how="left")
    return frame


def _with_theory(analysis: Analysis, frame: pd.DataFrame, metric: str) -> pd.DataFrame:
    known = theory.theory(analysis).query("metric == @metric").dropna(subset=theory.VALUE)
    if known.empty:
        return frame
    wide = known.pivot(index=["scenario", "method"], columns=theory.NAME, values=theory.VALUE)
    frame = frame.join(wide[known[theory.NAME].unique()].add_prefix(THEORY), on=_CELL)
    doubted = known[known[theory.CONTRADICTION] != ""].drop_duplicates(["scenario", "method"])
    why = doubted.set_index(["scenario", "method"])[theory.CONTRADICTION].rename(DOUBT)
    frame = frame.join(why, on=_CELL)
    return frame.assign(**{MARK: frame[MARK].mask(frame[DOUBT].notna(), frame[MARK] + CONTRADICTS)})


def _differences(analysis: Analysis, means: pd.DataFrame, asked: FigureSpec) -> pd.DataFrame:
    frame = differences(analysis, asked.baseline, asked.selection)
    frame = frame[frame["metric"] == asked.metric].merge(means[[*_CELL, MARK]], on=_CELL)
    if not frame["n_pairs"].any():
        baseline = analysis.methods[baseline_of(analysis.manifest, asked.baseline)]
        raise InputError(
            f"no method has a value of {asked.metric} in the same replication as {baseline}; "
            "name another as `baseline`"
        )
    of_baseline = means[means["method"].isin(frame["baseline"])].set_index(SCENARIO)[MARK]
    both = frame[MARK] + frame[SCENARIO].map(of_baseline).fillna("")
    both = both.mask(both.eq("") & frame["n_pairs"].eq(0), layout.MARKS[ABSENT][0])
    difference, half = frame["difference"], Z_95 * frame["mcse"]
    ends = {ESTIMATE: difference, LOWER: difference - half, UPPER: difference + half}
    return frame.assign(**ends, **{MARK: ["".join(dict.fromkeys(text)) for text in both]})


def _zips(analysis: Analysis, coverage: pd.DataFrame, asked: FigureSpec) -> pd.DataFrame:
    if (measure := measure_called(asked.measures[0], analysis.manifest)).name != "coverage":
        raise InputError("the measure of a zip plot is a coverage, such as coverage(level=0.9)")
    intervals = ranked_intervals(
        analysis, asked.metric, settings_of(measure)["level"], asked.selection
    )
    intervals = intervals.rename(columns={LOWER: FROM, UPPER: TO})
    own = [name for name in intervals if name not in coverage]
    return coverage.merge(intervals[[*_CELL, *own]], on=_CELL, how="left")


def stamp_of(analysis: Analysis, frame: pd.DataFrame, asked: FigureSpec) -> str:
    """Return a digest of all that a figure shows."""
    frame = frame.drop(columns=LACKS, errors="ignore")  # The marks show it.
    numbers = pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes()
    manifest = analysis.manifest
    labels = [repr(asked), list(frame), analysis.methods, manifest.titles, manifest.layout]
    return digest([hashlib.sha256(numbers).hexdigest(), labels])
