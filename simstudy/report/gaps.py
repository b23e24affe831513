"""Saying which numbers are blank or leave replications out, and how to give what they lack."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from simstudy.analysis import theory
from simstudy.analysis.analysis import Analysis
from simstudy.analysis.measuring import measured
from simstudy.errors import listed
from simstudy.stats import needs
from simstudy.stats.columns import ABSENT, ESTIMATE, IS_RETURNED, LACKS, MEASURE, METHOD, SCENARIO
from simstudy.stats.measures import MEASURES, settings_of
from simstudy.stats.naming import measure_called
from simstudy.stats.table import MEAN
from simstudy.stats.values import Values
from simstudy.store.current import CurrentRows
from simstudy.store.migrations.reporting import remarks_on_format

WHAT, ADVICE = "(what)", "(advice)"
_IS_UNUSED = "(has limits that are not used)"
_ONLY_RUN_COMPUTES = (
    "For a result folder DIR, `simstudy run DIR/study/study.yaml --out DIR` computes it"
)


def explained(analysis: Analysis, frame: pd.DataFrame) -> pd.DataFrame:
    """Return the cells of `frame` that lack something, with WHAT they lack and ADVICE on it."""
    lacking = frame[frame[LACKS].notna()]
    labels = lacking[MEASURE] if MEASURE in lacking else ["mean"] * len(lacking)
    pairs = list(zip(labels, lacking[LACKS], strict=True))
    texts = {}
    for label, need in set(pairs):
        settings = settings_of(measure_called(label, analysis.manifest))
        texts[label, need] = need.what.format(**settings), need.advice.format(**settings)
    what, advice = ([texts[pair][at] for pair in pairs] for at in (0, 1))
    return lacking.assign(**{WHAT: what, ADVICE: advice})


def _where(analysis: Analysis, cells: pd.DataFrame) -> str:
    """Say in which of its scenarios something holds for one method, unless that is all."""
    scenarios, n_methods = cells[SCENARIO].unique(), len(analysis.methods)
    included = (~analysis.manifest.is_excluded[cells[METHOD].iloc[0] :: n_methods]).sum()
    first = analysis.manifest.name_of(scenarios[0])
    if len(scenarios) == included:
        return ""
    return f" at {first}" + (f" and in {len(scenarios) - 1:,} more" if len(scenarios) > 1 else "")


def _subject(analysis: Analysis, cells: pd.DataFrame) -> str:
    of = f" of {listed(cells['metric'])}" if len(analysis.metrics) > 1 else ""
    return listed(cells[MEASURE]) + of


def blank_cells(analysis: Analysis) -> Iterator[str]:
    frame = measured(analysis)
    blank = explained(analysis, frame[frame[ESTIMATE].isna() & (frame[LACKS] != needs.RETURNED)])
    for (method, what, advice), cells in blank.groupby(["method", WHAT, ADVICE], sort=False):
        subject, ending = _subject(analysis, cells), f" {advice}." if advice else ""
        yield f"{method} has no {what}{_where(analysis, cells)}. Left blank: {subject}.{ending}"


def absent_values(analysis: Analysis) -> Iterator[str]:
    """Yield a line for each method and metric that is there in only some replications."""
    stated = {metric.label for metric in analysis.manifest.metrics}
    cells = analysis.means[analysis.means[ABSENT] > 0]
    cells = cells[cells.groupby(["method", "metric"])["n_used"].transform("sum") > 0]
    counts = cells.groupby(["method", "metric"], sort=False)[ABSENT].sum()
    for (method, metric), count in counts.items():
        lack = f"{metric} is undefined for {method}"
        lack = lack if metric in stated else f"{method} returned no {metric}"
        yield f"{lack} in {count:,} replications, which are left out of it."


def absent_fields(analysis: Analysis) -> Iterator[str]:
    """Yield a line for each method that gives what a measure needs in only some replications."""
    frame = measured(analysis)
    partial = explained(
        analysis, frame[frame[ESTIMATE].notna() & (frame[LACKS] != needs.HAS_VALUE)]
    )
    for (method, what), cells in partial.groupby(["method", WHAT], sort=False):
        count = cells.groupby(SCENARIO)[ABSENT].max().sum()
        yield (
            f"{method} has no {what} in {count:,} replications, which are left out of "
            f"{_subject(analysis, cells)}."
        )


def never_returned(analysis: Analysis) -> Iterator[str]:
    """Yield a line for the methods that lack a metric or term which the tables have of others."""
    in_tables = set(measured(analysis)["metric"])
    shown = [name for name in analysis.metrics if name in in_tables]
    table = analysis.table(MEAN, shown)
    methods = defaultdict(list)
    for method, cells in table[~table[IS_RETURNED]].groupby(METHOD):
        is_term = cells["metric"].isin(analysis.terms).any()
        advice = " A term must come in an Estimate, under its name." if is_term else ""
        lack = f"{listed(cells['metric'])}{_where(analysis, cells)}"
        methods[lack, advice].append(analysis.methods[method])
    for (lack, advice), names in methods.items():
        yield f"{listed(names)} return{'s' * (len(names) == 1)} no {lack}.{advice}"


def constant_data(rows: CurrentRows) -> Iterator[str]:
    if scenarios := rows.constant_scenarios:
        more = f" and in {len(scenarios) - 1:,} more" * (len(scenarios) > 1)
        yield (
            f"Every replication has the same data at {rows.manifest.name_of(scenarios[0])}"
            f"{more}, so the Monte Carlo errors there do not cover other data. If that is not "
            "meant, look for a seed that the generator sets, and draw from `rng`."
        )


def truth_problems(analysis: Analysis) -> Iterator[str]:
    if mispaired := analysis.rows.mispaired:
        yield (
            f"The truth has no names, and {listed(mispaired)} come in different orders, so they "
            "are not held against it. Give the truth their names."
        )
    # Where the other terms have a truth, this one's name is likely spelt otherwise.
    if len(terms := [term for term in analysis.terms if term not in mispaired]) > 1:
        judged = set(measured(analysis, "bias", terms).query("n_used > 0")["metric"])
        estimated = set(analysis.means.query("n_used > 0")["metric"])
        if judged and (lacking := [term for term in terms if term in estimated - judged]):
            yield f"The truth names no {listed(lacking)}, so that has no bias or coverage."


def other_levels(analysis: Analysis) -> Iterator[str]:
    """Yield a line for each method whose limits do not serve for a measure of intervals."""
    manifest, keys = analysis.manifest, analysis.rows.keys
    terms = [term for term in analysis.terms if ("lower", term) in keys]
    if not terms:
        return
    yield from remarks_on_format(manifest, keys)
    frame = measured(analysis).dropna(subset=ESTIMATE)
    for label in frame[MEASURE].unique():
        measure = measure_called(label, manifest)
        if measure.own or needs.INTERVAL not in vars(MEASURES[measure.name])["needs"]:
            continue
        level = settings_of(measure)["level"]

        def compute(values: Values, level: float = level) -> dict[str, np.ndarray]:
            has_limits = values.counted(~np.isnan(values.limits_level)) > 0
            return {_IS_UNUSED: has_limits & (values.counted(values.has_limits_at(level)) == 0)}

        cells = analysis.by_cell(terms, {_IS_UNUSED: False}, compute)
        methods = set(frame.loc[frame[MEASURE] == label, "method"])
        names = [name for name in cells.loc[cells[_IS_UNUSED], "method"] if name in methods]
        if names:
            yield (
                f"For {listed(names)}, {label} is that of the interval from `se`, since `lower` "
                f"and `upper` have another level. If they have this one, state `level={level:g}`."
            )


def unmeasured(analysis: Analysis) -> Iterator[str]:
    """Yield a line for each of the study's measures that has no cells, or no stored value."""
    frame = measured(analysis)
    for measure in analysis.manifest.measures:
        cells = frame[frame[MEASURE] == measure.label]
        found = analysis.derived.measures.values()
        problems = (each.problem for each in found if each.problem.startswith(f"{measure.label}: "))
        if cells.empty:
            wanted = measure.params.get("of") or "an Estimate"
            yield f"There is no {measure.label}, since no method returns {wanted}."
        elif measure.own and (blank := cells.query("n_used > 0")[ESTIMATE].isna().sum()):
            why = next(problems, _ONLY_RUN_COMPUTES)
            yield f"{measure.label} has no value in {blank:,} cells. {why}."


def contradictions(analysis: Analysis) -> Iterator[str]:
    frame = theory.theory(analysis)
    groups = frame[frame[theory.CONTRADICTION] != ""].groupby(
        ["method", "metric", theory.NAME, theory.CONTRADICTION]
    )
    for (method, metric, name, why), cells in groups:
        first, more = cells.iloc[0], f", and in {len(cells) - 1:,} more" * (len(cells) > 1)
        yield (
            f"The simulation contradicts theory's {name} for {metric} of "
            f"{analysis.methods[method]}: {first['mean']:.4g} against {first[theory.VALUE]:.4g} at "
            f"{analysis.manifest.name_of(first['scenario'])}{more}. {why}"
        )
