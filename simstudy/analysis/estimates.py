"""The terms of each fit, as users see them and as a zip plot draws them."""

import numpy as np
import pandas as pd

from simstudy.analysis.blocks import blocks
from simstudy.analysis.frames import METHOD, SCENARIO, Analysis, exported
from simstudy.analysis.measuring import LOWER, UPPER
from simstudy.model.rows import FIELDS

CENTILE, COVERS, TRUTH = "(centile)", "(covers)", "(truth)"
MOST_INTERVALS = 400


def estimates(analysis: Analysis) -> pd.DataFrame:
    """Return a row for each term of each fit. One that failed is there, and blank."""
    terms = analysis.terms
    names = {f"({name})": name for name in ("term", "estimate", *FIELDS[1:], "truth")}
    pieces, is_shown = [], analysis.is_shown(terms)
    statuses = analysis.current.notes["status"].to_numpy()
    for cells, some in blocks(analysis.counts, terms):
        values = analysis.values(cells, some)
        of_rows = values.estimate.index.to_numpy()
        down, across = np.nonzero(is_shown[:, pd.Index(terms).get_indexer(some)][of_rows])
        fields = {"estimate": values.estimate} | {name: values.field(name) for name in FIELDS}
        piece = analysis.places(of_rows[down]).assign(
            replication=values.column("replication")[down],
            status=statuses[values.column("note")[down]],
            **{"(term)": np.array(some)[across]},
            **{f"({name})": frame.to_numpy()[down, across] for name, frame in fields.items()},
        )
        pieces.append(piece)
    columns = ["scenario", "method", "replication", *names, "status"]
    whole = (
        pd.concat(pieces)[columns]
        if pieces
        else analysis.places(analysis.counts[:0]).reindex(columns=columns)
    )
    ordered = analysis.named(whole).sort_values([SCENARIO, METHOD, "replication"], kind="stable")
    return exported(ordered.reset_index(drop=True), names)


def ranked_intervals(analysis: Analysis, term: str, level: float) -> pd.DataFrame:
    """Return evenly many of each cell's intervals, by how near they come to missing the truth.

    Where the truth varies, they are given less the truth.
    """
    pieces = []
    for cells, _ in blocks(analysis.counts, [term]):
        values = analysis.values(cells, [term])
        frames = values.estimate, values.truth, *values.interval(level)
        rows = pd.DataFrame(
            np.hstack(frames), frames[0].index, ["value", TRUTH, LOWER, UPPER]
        ).dropna()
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
            pieces.append(picked.join(analysis.places(np.full(len(ranks), cell))))
    return analysis.named(pd.concat(pieces)) if pieces else pd.DataFrame()
