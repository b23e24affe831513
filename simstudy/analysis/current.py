"""Which stored rows belong to a study as it is now, and why the others do not."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from simstudy.model.outline import Outline, Recipe
from simstudy.model.rows import DIAGNOSTIC, FAILURES, VALUE

CELL = ["scenario", "method"]
ROW = [*CELL, "replication"]


@dataclass(frozen=True)
class CurrentRows:
    rows: pd.DataFrame
    """They are sorted by ROW, with no repeats. `faulty` marks a failed fit or metric."""
    metrics: list[list[str]]
    """The labels of each method's metrics. A metric's column is VALUE plus its label."""
    stale: pd.DataFrame
    """ROW and `reason`, for rows that were made in another way."""
    n_stored: int
    last_run: int


def why_stale(stored: Recipe, run: int, outline: Outline, scenario: int, method: int) -> str | None:
    wanted, history = outline.recipe(scenario, method, {}), outline.history
    if stored["seed"] != wanted["seed"]:
        return "the seed changed"
    if stored["metrics"] and not wanted["metrics"]:
        return "the metrics changed"
    code = [(stored["code"], wanted["code"])]
    conditions = [(stored.get("conditions", {}), wanted["conditions"])]
    for metric in outline.metrics:
        if metric.key not in stored["metrics"]:
            return f"the metric {metric.label} is new, which means fitting again"
        code.append((stored["metrics"][metric.key], metric.code))
        conditions.append(
            (stored.get("metric_conditions", {}).get(metric.key, {}), metric.conditions)
        )
    # A name that the stored row lacks is the default of a factor that was added since.
    changed = [
        name
        for then, now in [*code, (stored.get("files", {}), history.files)]
        for name in then
        if name in now
        and now[name] not in (then[name], history.renamed.get(f"{name} {then[name]}"))
    ]
    changed += [k for then, now in conditions for k in then | now if then.get(k) != now.get(k)]
    if changed:
        return f"{changed[0]} changed"
    return history.discarded.get(run) if outline.has_user_code(scenario, method) else None


def current_rows(stored: pd.DataFrame, outline: Outline) -> CurrentRows:
    positions = {
        outline.cell(scenario, method): (scenario, method)
        for scenario in range(len(outline.scenarios))
        for method in range(len(outline.methods))
    }
    kind_of, kinds = _kinds(stored, ["cell", "recipe", "run"])
    places = np.array([positions.get(cell, (-1, -1)) for cell, *_ in kinds], np.int32).reshape(
        -1, 2
    )
    reasons = pd.Categorical(
        why_stale(json.loads(recipe), run, outline, *positions[cell]) if cell in positions else None
        for cell, recipe, run in kinds
    )
    rows = stored.drop(columns="recipe").assign(
        scenario=places[kind_of, 0], method=places[kind_of, 1], reason=reasons[kind_of]
    )
    stale = rows.loc[rows["reason"].notna(), [*ROW, "run", "reason"]].sort_values("run")
    rows = _with_messages(rows[rows["reason"].isna() & (rows["scenario"] >= 0)], outline)
    # Of several tries at one row, a sound one wins, and then the latest.
    order = np.lexsort([-rows["run"], rows["faulty"], *(rows[name] for name in reversed(ROW))])
    rows = rows.take(order).drop_duplicates(ROW, ignore_index=True)
    metrics = _metric_labels(rows, outline)
    return CurrentRows(
        _labelled(rows, outline, metrics),
        metrics,
        stale.drop_duplicates(ROW, keep="last"),
        len(stored),
        int(stored["run"].to_numpy().max(initial=0)),
    )


def _kinds(rows: pd.DataFrame, columns: list[str]) -> tuple[np.ndarray, list[tuple[Any, ...]]]:
    """Each row's index into the distinct combinations of `columns`, and those."""
    index = rows.groupby(columns, observed=True, sort=False).ngroup().to_numpy(dtype=int)
    first = np.unique(index, return_index=True)[1]
    return index, list(rows[columns].take(first).itertuples(index=False, name=None))


def _with_messages(rows: pd.DataFrame, outline: Outline) -> pd.DataFrame:
    """Add `error`: the fit's, or those of the metrics that the study still asks for."""
    asked = {metric.key for metric in outline.metrics}
    kind_of, kinds = _kinds(rows, ["message", "metrics"])
    errors = pd.Categorical(
        message
        or "; ".join(e for k, e in json.loads(text).items() if e and (k in asked or not asked))
        for message, text in kinds
    )[kind_of]
    faulty = rows["status"].isin(FAILURES).to_numpy() | np.asarray(errors != "")
    return rows.drop(columns=["message", "reason"]).assign(error=errors, faulty=faulty)


def _metric_labels(rows: pd.DataFrame, outline: Outline) -> list[list[str]]:
    if outline.metrics:
        return [[metric.label for metric in outline.metrics]] * len(outline.methods)
    returned: list[dict[str, str]] = [{} for _ in outline.methods]
    for method, text in _kinds(rows, ["method", "metrics"])[1]:
        returned[method] |= json.loads(text)
    every = list(dict.fromkeys(name for names in returned for name in names))
    return [list(names) or every for names in returned]


def _labelled(rows: pd.DataFrame, outline: Outline, metrics: list[list[str]]) -> pd.DataFrame:
    keys = {metric.label: metric.key for metric in outline.metrics}
    labels = dict.fromkeys(label for names in metrics for label in names)
    values = {VALUE + name: rows.get(VALUE + keys.get(name, name), np.nan) for name in labels}
    reported = sorted(c for c in rows if c.startswith(DIAGNOSTIC) and rows[c].notna().any())
    fixed = [*ROW, "cell", "status", "error", "warnings", "faulty", "seconds", "run"]
    return rows[[*fixed, *reported]].assign(**values)
