"""The terms of each fit, as users see them and as a zip plot draws them."""

import numpy as np
import pandas as pd

from simstudy.analysis.analysis import Analysis
from simstudy.model.rows import NOT_CONVERGED, OK, TERM_FIELDS
from simstudy.stats import needs
from simstudy.stats.columns import LOWER, METHOD, SCENARIO, UPPER, cell_positions, exported
from simstudy.stats.table import blocks
from simstudy.stats.values import Selection, Values

CENTILE, COVERS, TRUTH = "(centile)", "(covers)", "(truth)"
MOST_INTERVALS = 400


def estimates(analysis: Analysis) -> pd.DataFrame:
    """Return a row for each term of each fit. One that failed is there, and blank."""
    terms, rows, counts = analysis.terms, analysis.rows, analysis.counts.stored
    has_levels = any(("level", term) in rows.keys for term in terms)
    shown = [*TERM_FIELDS[1:], *["level"] * has_levels, "truth"]
    names = {f"({name})": name for name in ("term", "estimate", *shown)}
    pieces, is_shown = [], analysis.is_returned(terms)
    statuses = rows.outcomes["status"].to_numpy()
    for cells, some in blocks(counts, terms):
        values = Values(rows, counts, cells, some)
        of_rows = values.estimate.index.to_numpy()
        down, across = np.nonzero(is_shown[:, pd.Index(terms).get_indexer(some)][of_rows])
        fields = {"estimate": values.estimate} | {name: values.field(name) for name in shown}
        status = statuses[values.column("outcome")[down]]
        status[(status == NOT_CONVERGED) & ~values.is_unconverged[down, across]] = OK
        piece = cell_positions(of_rows[down], rows.n_methods).assign(
            replication=values.column("replication")[down],
            status=status,
            **{"(term)": np.array(some)[across]},
            **{f"({name})": frame.to_numpy()[down, across] for name, frame in fields.items()},
        )
        pieces.append(piece)
    columns = ["scenario", "method", "replication", *names, "status"]
    whole = pd.concat(pieces or [cell_positions(counts[:0], 1)]).reindex(columns=columns)
    ordered = analysis.named(whole).sort_values([SCENARIO, METHOD, "replication"], kind="stable")
    return exported(ordered.reset_index(drop=True), names)


def truths(analysis: Analysis) -> pd.DataFrame:
    """Return the LOWER and UPPER end of the truth of each SCENARIO and term that has one."""

    def compute(values: Values) -> dict[str, pd.DataFrame]:
        groups = values.truth.groupby(level=0)
        return {LOWER: groups.min(), UPPER: groups.max()}

    def ranges() -> pd.DataFrame:
        cells = analysis.by_cell(analysis.terms, {LOWER: np.nan, UPPER: np.nan}, compute)
        groups = cells.dropna(subset=LOWER).groupby([SCENARIO, "metric"], sort=False)
        return groups.agg({LOWER: "min", UPPER: "max"}).reset_index()

    return analysis.remembered("truths", ranges)


def truths_table(analysis: Analysis) -> pd.DataFrame:
    """Return tables/truth.csv. A truth that varies by replication has its two ends."""
    found = truths(analysis)
    frame = analysis.named(found.assign(method=0).rename(columns={"metric": "(term)"}))
    names = {"(term)": "term", LOWER: "lowest", UPPER: "highest"}
    if found[LOWER].equals(found[UPPER]):
        frame, names = frame.drop(columns=UPPER), {"(term)": "term", LOWER: "truth"}
    return exported(frame.drop(columns="method"), names)


def ranked_intervals(
    analysis: Analysis, term: str, level: float, selection: Selection
) -> pd.DataFrame:
    """Return evenly many of each cell's intervals, by how near they come to missing the truth.

    Where the truth varies, they are given less the truth.
    """
    pieces, counts = [], analysis.counts.stored
    for cells, _ in blocks(counts, [term]):
        every = Values(analysis.rows, counts, cells, [term], selection)
        values, _ = needs.usable(every, [needs.INTERVAL, needs.TRUTH], {"level": level})
        lower, upper = values.interval(level)
        # An interval that comes with no estimate is ranked by its middle.
        frames = values.estimate.fillna((lower + upper) / 2), values.truth, lower, upper
        rows = pd.DataFrame(
            np.hstack(frames), frames[0].index, ["value", TRUTH, LOWER, UPPER]
        ).dropna(subset=TRUTH)
        for cell, some in rows.groupby(level=0):
            if some[TRUTH].nunique() > 1:
                some = some.sub(some[TRUTH].to_numpy(), axis=0)
            value, truth, lower, upper = some.to_numpy().T
            covers = (lower <= truth) & (truth <= upper)
            with np.errstate(all="ignore"):
                nearness = abs(value - truth) / abs(np.where(value > truth, lower, upper) - value)
            order = np.lexsort([np.nan_to_num(nearness), ~covers])
            ranks = np.unique(np.linspace(0, len(order) - 1, MOST_INTERVALS).round().astype(int))
            picked = some.iloc[order[ranks]].drop(columns="value").reset_index(drop=True)
            picked[CENTILE], picked[COVERS] = 100 * (ranks + 0.5) / len(order), covers[order[ranks]]
            pieces.append(picked.join(cell_positions(np.full(len(ranks), cell), every.n_methods)))
    return analysis.named(pd.concat(pieces)) if pieces else pd.DataFrame()
