"""A table as a DataFrame, plain text, Markdown, LaTeX and CSV."""

from collections.abc import Callable, Iterator

import pandas as pd

from simstudy.report.tables.table import MARKS, Cell, Table
from simstudy.report.text import as_csv, for_latex, for_markdown

LINES_ON_A_PAGE = 40


def _with_marks(cell: Cell) -> str:
    return f"{cell.mean} {cell.marks}".strip()


def _lines(
    table: Table, escape: Callable[[str], str], mean: Callable[[Cell], str] = _with_marks
) -> Iterator[list[str]]:
    for stub, (_, cells) in zip(table.stubs(), table.rows, strict=True):
        yield [*map(escape, stub), *map(mean, cells)]
        if table.brackets != "none":
            yield [""] * len(stub) + [cell.bracketed for cell in cells]


def as_frame(table: Table) -> pd.DataFrame:
    lines = {}
    for key, cells in table.rows:
        lines[*key, "mean"] = list(map(_with_marks, cells))
        if table.brackets != "none":
            lines[*key, table.brackets] = [cell.bracketed for cell in cells]
    index = pd.MultiIndex.from_tuples(lines, names=[*table.row_names, "statistic"])
    return pd.DataFrame(list(lines.values()), index, pd.Index(table.columns, name=table.across))


def as_text(table: Table) -> str:
    frame = as_frame(table)
    if table.row_names:
        stubs = [line[: len(table.row_names)] for line in _lines(table, str)]
        frame.index = pd.MultiIndex.from_tuples(stubs, names=table.row_names)
    with pd.option_context("display.max_colwidth", None):
        body = frame.to_string(sparsify=False)
    return "\n".join(
        line.rstrip() for line in [table.title, *body.splitlines(), table.note] if line
    )


def as_markdown(table: Table) -> str:
    heads = [*table.row_names, *table.columns]
    if table.across not in ("", "metric", "method"):
        heads[len(table.row_names)] = f"{table.across} = {table.columns[0]}"
    rule = [":--"] * len(table.row_names) + ["--:"] * len(table.columns)
    lines = [list(map(for_markdown, heads)), rule, *_lines(table, for_markdown)]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    title = f"**{for_markdown(table.title)}**\n\n" if table.title else ""
    return f"{title}{body}\n\n{table.note}\n"


def _latex_mean(cell: Cell) -> str:
    marks = f"\\textsuperscript{{{_latex_marks(cell.marks)}}}" if cell.counts else ""
    return cell.mean.replace("-", "$-$") + marks


def _latex_marks(text: str) -> str:
    return (
        text.replace("\u2020", r"\dag{}").replace("\u2021", r"\ddag{}").replace("\u00a7", r"\S{}")
    )


def as_latex(table: Table) -> str:
    """A table too long for a page is a longtable, which breaks across pages."""
    stub, width = len(table.row_names), len(table.columns)
    head = [r"\toprule"]
    if table.across not in ("", "metric", "method"):
        head.append(" & " * stub + rf"\multicolumn{{{width}}}{{c}}{{{for_latex(table.across)}}} \\")
        head.append(rf"\cmidrule(l){{{stub + 1}-{stub + width}}}")
    head += [" & ".join(map(for_latex, table.row_names + table.columns)) + r" \\", r"\midrule"]
    body: list[str] = []
    for line in _lines(table, for_latex, _latex_mean):
        if body and stub > 1 and line[0]:
            body.append(r"\addlinespace")
        body.append(" & ".join(line) + r" \\")
    title = f"{for_latex(table.title)}. " if table.title else ""
    caption, spec = rf"\caption{{{title}{_latex_marks(table.note)}}}", "l" * stub + "r" * width
    if len(body) > LINES_ON_A_PAGE:
        lines = [r"% Needs \usepackage{booktabs,longtable}.", rf"\begin{{longtable}}{{{spec}}}"]
        lines += [caption + r" \\", *head, r"\endfirsthead", *head, r"\endhead"]
        lines += [*body, r"\bottomrule", r"\end{longtable}"]
    else:
        lines = [r"% Needs \usepackage{booktabs}.", r"\begin{table}", r"\centering\small", caption]
        lines += [rf"\begin{{tabular}}{{{spec}}}", *head, *body, r"\bottomrule"]
        lines += [r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def as_table_csv(table: Table) -> bytes:
    """Each statistic has its own line, since a spreadsheet reads (0.1) as minus 0.1."""
    lines = []
    for key, cells in table.rows:
        lines.append([*key, "mean", *(cell.mean.replace("n/a", "") for cell in cells)])
        if table.brackets != "none":
            lines.append([*key, table.brackets, *(cell.spread for cell in cells)])
        for kind in (kind for kind in MARKS if any(kind in cell.counts for cell in cells)):
            name = kind if kind.startswith("n_") else "n_missing"
            lines.append([*key, name, *(str(cell.counts.get(kind, 0)) for cell in cells)])
    heads = [
        f"{table.across}={c}" if table.across not in ("", "metric") else c for c in table.columns
    ]
    frame = pd.DataFrame(lines, dtype=object).set_axis(
        [*table.row_names, "statistic", *heads], axis=1
    )
    return as_csv(frame)
