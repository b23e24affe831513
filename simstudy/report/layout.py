"""Which dimension of a grid goes where in a table or a figure, when the user has not said."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from simstudy.analysis.analysis import Analysis
from simstudy.errors import InputError, unknown
from simstudy.model.labels import format_call
from simstudy.model.manifest import METHODS
from simstudy.model.matching import named_among, named_levels, select, swept_parameters
from simstudy.model.values import level, written
from simstudy.report.text import shown
from simstudy.stats.columns import ABSENT, CAVEATS, MEASURE, METHOD, MISSING, SCENARIO
from simstudy.stats.naming import measure_called, title_of
from simstudy.store.counts import RowCounts

MAX_PANELS = 12
MAX_ACROSS = 8
_OUR_DIMENSIONS = ("method", "metric", "measure")
MARKS = {
    "n_not_converged": ("\u2020", "unconverged fits, which are in the mean"),
    CAVEATS: ("\u2217", "fits that {}, which are in the mean"),
    "n_failed": ("\u2021", "failed replications, which are left out where they have no value"),
    ABSENT: ("\u00b6", "replications that lack what this needs, which are left out"),
    MISSING: ("\u00a7", "replications not computed"),
}


def restricted(
    analysis: Analysis, frame: pd.DataFrame, where: Mapping[str, Any] | None
) -> pd.DataFrame:
    """Return the part of `frame` at the given levels of factors, `method` and swept parameters."""
    factor_of = {column: factor for factor, column in analysis.columns.items()}
    wanted = dict(where or {})
    if "method" in wanted:
        frame = frame[
            frame["method"].isin(named_levels(analysis.manifest, METHODS, wanted.pop("method")))
        ]
    spellings = analysis.manifest.spellings[METHODS]
    for name in wanted.keys() & swept_parameters(analysis.manifest):
        given = {
            label: (each.defaults | each.params).get(name) for label, each in spellings.items()
        }
        levels = [level(value) for value in given.values() if value is not None]
        kept = named_among(list(dict.fromkeys(levels)), {}, name, wanted.pop(name))
        frame = frame[
            frame["method"].isin([k for k, v in given.items() if v is None or level(v) in kept])
        ]
    scenarios = select(analysis.manifest, {factor_of.get(k, k): v for k, v in wanted.items()})
    return frame[frame[SCENARIO].isin(scenarios)]


def dimension(analysis: Analysis, name: str) -> str:
    """Return the column that a user's name for a dimension stands for."""
    if name in ("method", "metric", *analysis.columns.values()):
        return name
    if name in analysis.columns:
        return analysis.columns[name]
    if name == "measure" or name in swept_parameters(analysis.manifest):
        return f"({name})"
    known = [*analysis.columns, *_OUR_DIMENSIONS, *swept_parameters(analysis.manifest)]
    raise InputError(unknown("factor", name, known))


def with_parameters(analysis: Analysis, frame: pd.DataFrame, used: Collection[Any]) -> pd.DataFrame:
    """Give each swept parameter that is `used` a column, and take it out of the methods' labels."""
    if not (names := [name for name in swept_parameters(analysis.manifest) if f"({name})" in used]):
        return frame
    spellings = [analysis.manifest.spellings[METHODS][label] for label in analysis.methods]
    labels = []
    for label, each in zip(analysis.methods, spellings, strict=True):
        rest = {key: written(value) for key, value in each.params.items() if key not in names}
        has_one = not (each.defaults | each.params).keys().isdisjoint(names)
        labels.append(format_call(each.name.rpartition(":")[2], rest) if has_one else label)
    columns: dict[str, list[Any]] = {"method": labels}
    for name in names:
        columns[f"({name})"] = [level((e.defaults | e.params).get(name, "")) for e in spellings]
    if len(set(zip(*columns.values(), strict=True))) < len(labels):
        columns["method"] = analysis.methods  # Two files have a function of one name.
    return frame.assign(**{k: [v[m] for m in frame[METHOD]] for k, v in columns.items()})


def levels(frame: pd.DataFrame, column: str) -> list[Any]:
    """Return a column's levels in the study's order, whichever cells are absent."""
    if column not in (MEASURE, "metric"):
        of_methods = frame.groupby(METHOD)[column].nunique().max() == 1
        frame = frame.sort_values(METHOD if of_methods else SCENARIO, kind="stable")
    return list(frame[column].unique())


def titles(analysis: Analysis, frame: pd.DataFrame) -> dict[str, str]:
    """Return the readable names of the dimensions, the metrics and the frame's measures."""
    manifest = analysis.manifest
    found = {f"({name})": name for name in [*swept_parameters(analysis.manifest), "measure"]}
    for name, column in analysis.columns.items():
        found[column] = manifest.titles.get(name, column if name in _OUR_DIMENSIONS else name)
    labels = frame[MEASURE].unique() if MEASURE in frame else ()
    measures = {f"{MEASURE} {label}": title_of(measure_called(label, manifest)) for label in labels}
    full = full_labels(analysis)
    if any(f"({name})" in frame for name in swept_parameters(manifest)):
        full.pop("method", None)  # The parameter has a column of its own.
    of_levels = {f"{column} {k}": v for column, labels in full.items() for k, v in labels.items()}
    return manifest.titles | found | measures | of_levels


def full_labels(analysis: Analysis) -> dict[str, dict[str, str]]:
    """Return, by column, each label that omits a swept number at its default, with that put in."""
    found: dict[str, dict[str, str]] = {}
    for role, column in (analysis.columns | {METHODS: "method"}).items():
        spellings = analysis.manifest.spellings.get(role, {})
        given = {(each.name, key) for each in spellings.values() for key in each.params}
        for label, each in spellings.items():
            hidden = [
                f"{key}={written(value)}"
                for key, value in each.defaults.items()
                if type(value) in (int, float) and (each.name, key) in given
                if key not in each.params
            ]
            name, _, arguments = label.removesuffix(")").partition("(")
            if hidden and name == each.name.rpartition(":")[2]:
                listed = ", ".join(filter(None, [arguments, *hidden]))
                found.setdefault(column, {})[label] = f"{name}({listed})"
    return found


def level_title(names: Mapping[str, str], column: str, value: Any) -> str:
    return shown(names.get(value if column == "metric" else f"{column} {value}", value))


def heading(names: Mapping[str, str], columns: Sequence[str], values: Sequence[Any]) -> str:
    """Say which part of the results something shows. With no `names`, it uses the study's own."""
    return ", ".join(
        level_title(names, column, value)
        if names and column in (MEASURE, "metric", "method")
        else f"{names.get(column, plain_name(column))} = {level_title(names, column, value)}"
        for column, value in zip(columns, values, strict=True)
    )


def plain_name(column: str) -> str:
    return column[1:-1] if column.startswith("(") and column.endswith(")") else column


def is_numeric(frame: pd.DataFrame, column: str) -> bool:
    return frame[column].dtype.kind in "iuf" and bool(frame[column].abs().max() < float("inf"))


def varying(analysis: Analysis, frame: pd.DataFrame) -> list[str]:
    """Return the factors with several levels: the experiment's choice first, then numeric ones."""
    hinted = [analysis.columns[f] for f in analysis.manifest.layout if f in analysis.columns]
    counts = {column: frame[column].nunique() for column in analysis.columns.values()}

    def rank(column: str) -> tuple[int, bool, int]:
        place = hinted.index(column) if column in hinted else len(hinted)
        return place, not is_numeric(frame, column), -counts[column]

    return sorted((column for column, count in counts.items() if count > 1), key=rank)


def varying_in_order(analysis: Analysis, frame: pd.DataFrame) -> list[str]:
    """Return the factors that have several levels in `frame`, in the study's order."""
    return [column for column in analysis.columns.values() if frame[column].nunique() > 1]


def keys(frame: pd.DataFrame, columns: Sequence[str]) -> list[tuple[Any, ...]]:
    """Return each row's levels of `columns`, as a tuple."""
    if not columns:
        return [()] * len(frame)
    return list(frame[list(columns)].itertuples(index=False, name=None))


def panels(
    frame: pd.DataFrame, columns: Sequence[str]
) -> Iterator[tuple[tuple[Any, ...], pd.DataFrame]]:
    """Yield the frame's parts by `columns`, in the study's order, each with its levels."""
    if not columns:
        yield (), frame
        return
    parts = dict(iter(frame.groupby(list(columns), sort=False)))
    yield from ((key, parts[key]) for key in in_order(frame, columns))


def in_order(frame: pd.DataFrame, columns: Sequence[str]) -> list[tuple[Any, ...]]:
    """Return the distinct combinations, sorted by where each level first stands in the study."""
    places = [{each: at for at, each in enumerate(levels(frame, name))} for name in columns]
    return sorted(
        set(keys(frame, columns)),
        key=lambda key: [place[each] for place, each in zip(places, key, strict=True)],
    )


def why_empty(counts: RowCounts) -> str:
    """Say why a table or a figure has nothing to show."""
    if not counts.n_rows:
        return "there are no results yet"
    if counts.n_failed == counts.n_rows:
        return f"there are no results yet, since all {counts.n_rows:,} rows failed; see `remarks`"
    return (
        "nothing has such a value: the measure may be of another metric, or need an `se` or a truth"
    )
