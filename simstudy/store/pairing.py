"""Finding the replications whose methods did not all see the same data.

A row of a user's generator has a digest of its data. If the rows of one replication have different
digests, the data do not repeat. Then only the newest run's rows count, and only if that run has
fitted every method to one draw. Otherwise none counts, so that all are fitted again together. A row
with no digest, such as that of a crash, is never held against the others.
"""

import numpy as np
import pandas as pd

from simstudy.model.rows import DIGEST, Columns
from simstudy.numeric import Array


def unpaired(rows: Columns, best: Array, draws: Array, has_other_data: Array) -> Array:
    """Say of each row whether it must not count, by the rule above.

    `best` indexes the rows that would count, `draws` numbers each row's scenario and replication,
    and `has_other_data` marks the rows of the status OTHER_DATA.
    """
    digests, draws = rows[DIGEST], draws - draws.min()
    is_compared = (rows["reason"] == 0) & ~np.isnan(digests)
    best, any_digest = best[is_compared[best]], np.zeros(draws.max() + 1)
    any_digest[draws[best]] = digests[best]
    differing = draws[best][(digests[best] != any_digest[draws[best]]) | has_other_data[best]]
    if not len(differing):
        return np.zeros(len(draws), bool)

    columns = {"draw": draws, "cell": rows["cell"], "run": rows["run"], "digest": digests}
    frame = pd.DataFrame(columns | {"is_fitted": ~has_other_data})
    frame = frame[is_compared & np.isin(draws, differing)]
    every = frame.groupby("draw").agg(newest=("run", "max"), n_cells=("cell", "nunique"))
    is_newest = frame["run"] == frame.groupby("draw")["run"].transform("max")
    fitted = frame[is_newest & frame["is_fitted"]].groupby("draw")[["cell", "digest"]].nunique()
    fitted = fitted.reindex(every.index, fill_value=0)
    oldest = every["newest"] + ((fitted["cell"] < every["n_cells"]) | (fitted["digest"] > 1))
    is_older = rows["run"] < oldest.reindex(draws, fill_value=-1).to_numpy()
    return np.asarray(is_older & ~np.isnan(digests))
