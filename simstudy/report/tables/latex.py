"""A table as LaTeX that needs only booktabs, and fits the page of a plain article if it can."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from simstudy.report.tables.formats import lines_of, plain
from simstudy.report.tables.table import Table
from simstudy.report.text import for_latex

LINES_ON_A_PAGE = 40
TEXT_POINTS = 345
# Font sizes, each as its commands, and the points of a letter and of the gap between columns.
_SIZES = [
    (r"\small", 4.6, 12),
    (r"\footnotesize\setlength{\tabcolsep}{3pt}", 4.2, 6),
    (r"\scriptsize\setlength{\tabcolsep}{2pt}", 3.9, 4),
]
_RAISED = r"\textsuperscript"


def as_latex(table: Table, name: str) -> str:
    """Return LaTeX with a label made from `name`. Too wide a table is split into several."""
    label = "-".join(re.findall(r"[a-z0-9.]+", name.lower()))
    return "".join(
        _environment(part, "" if index else rf"\label{{tab:{label}}}")
        for index, part in enumerate(_narrow_parts(table))
    )


def _narrow_parts(table: Table) -> Iterator[Table]:
    groups = [group for group, _ in table.readable.grouped]
    if _fitting(table) or not _fitting(table.part(slice(1))):
        yield table
        return
    cuts = [at for at in range(1, len(groups)) if groups[at] != groups[at - 1]]
    cut = min(cuts or range(1, len(groups)), key=lambda at: abs(2 * at - len(groups)))
    for columns in (slice(cut), slice(cut, None)):
        yield from _narrow_parts(table.part(columns))


def _fitting(whole: Table) -> tuple[str, bool] | None:
    """Return the largest font size that fits and whether errors go under estimates, or None."""
    table, _ = _sections(whole)
    heads = [*table.readable.row_names, *(name for _, name in table.readable.grouped)]
    for size, letter, gap in _SIZES:
        for is_stacked in (False, True):
            columns = zip(heads, *lines_of(table, str, is_stacked=is_stacked), strict=True)
            if sum(letter * max(map(len, column)) + gap for column in columns) <= TEXT_POINTS:
                return size, is_stacked
    return None


def _sections(table: Table) -> tuple[Table, list[str]]:
    """Take the measures' names out of a table, and return them as headings above their rows."""
    heads = table.readable
    if table.named.row_names[:1] != ["measure"] or not (table.has_measures and heads.row_names[1:]):
        return table, [""] * len(table.cells)
    rest = replace(heads, row_names=heads.row_names[1:], rows=[row[1:] for row in heads.rows])
    return replace(table, readable=rest), [stub[0] for stub in heads.stubs()]


def _environment(whole: Table, label: str) -> str:
    """Return one table environment, or a longtable if it is too long for a page."""
    size, is_stacked = _fitting(whole) or (_SIZES[-1][0], True)
    table, sections = _sections(whole)
    # Marks get a column of their own, so that the digits stay in line.
    marked = [any(cell.counts for cell in column) for column in zip(*table.cells, strict=True)]
    spec = "l" * len(table.readable.row_names) + "".join("r@{}l" if m else "r" for m in marked)
    head, body = _head(table, marked), _body(whole, sections, marked, is_stacked=is_stacked)
    title = f"{table.readable.title}." if table.readable.title else ""
    sentences = " ".join(filter(None, [title, f"From {table.replications}.", table.note]))
    caption = rf"\caption{{{for_latex(sentences)}}}{label}"
    if len(body) > LINES_ON_A_PAGE:
        text = [r"% Needs \usepackage{booktabs,longtable}.", rf"\begingroup{size}"]
        text += [rf"\begin{{longtable}}{{{spec}}}", caption + r" \\", *head, r"\endfirsthead"]
        text += [*head, r"\endhead", *body, r"\bottomrule", r"\end{longtable}", r"\endgroup"]
    else:
        text = [r"% Needs \usepackage{booktabs}.", r"\begin{table}", rf"\centering{size}", caption]
        text += [r"\medskip", rf"\begin{{tabular}}{{{spec}}}", *head, *body, r"\bottomrule"]
        text += [r"\end{tabular}", r"\end{table}"]
    return "\n".join(text) + "\n"


def _head(table: Table, marked: list[bool]) -> list[str]:
    heads, lines = table.readable, [r"\toprule"]
    columns = list(zip(heads.grouped, marked, strict=True))
    if any(group for group, _ in heads.grouped):
        spans, rules, last = [""] * len(heads.row_names), "", len(heads.row_names)
        for group, members in groupby(columns, key=lambda column: column[0][0]):
            width = sum(1 + has_marks for _, has_marks in members)
            spans.append(rf"\multicolumn{{{width}}}{{c}}{{{for_latex(group)}}}")
            rules, last = rules + rf"\cmidrule(l){{{last + 1}-{last + width}}}", last + width
        lines += [" & ".join(spans) + r" \\", rules]
    names = [for_latex(name) + " &" * has_marks for (_, name), has_marks in columns]
    return [*lines, " & ".join([*map(for_latex, heads.row_names), *names]) + r" \\", r"\midrule"]


def _value(number: str, spread: str, marks: str) -> str:
    raised = f"{_RAISED}{{{for_latex(marks)}}}" if marks else ""
    return plain(number, spread, "").replace("-", "$-$") + raised


def _body(whole: Table, sections: list[str], marked: list[bool], *, is_stacked: bool) -> list[str]:
    lines = list(lines_of(whole, for_latex, _value, is_stacked=is_stacked))
    n_stubs, lines_of_a_row = len(whole.readable.row_names), len(lines) // len(sections)
    body: list[str] = []
    for index, line in enumerate(lines):
        row, place = divmod(index, lines_of_a_row)
        # After a page break, the rows above are out of sight.
        is_repeated = len(lines) > LINES_ON_A_PAGE and not place
        stub = list(map(for_latex, whole.readable.rows[row])) if is_repeated else line
        cells = stub[any(sections) : n_stubs]
        for text, has_marks in zip(line[n_stubs:], marked, strict=True):
            number, *marks = text.partition(_RAISED)
            cells += [number, "".join(marks)] if has_marks else [number]
        section = "" if place else for_latex(sections[row])
        if body and (section or (n_stubs > 1 and line[0] and not any(sections))):
            body.append(r"\addlinespace")
        # The star keeps a line on the page of the next.
        if section:
            body.append(rf"\multicolumn{{{len(cells)}}}{{l}}{{\emph{{{section}}}}} \\*")
        body.append(" & ".join(cells) + r" \\" + "*" * (place + 1 < lines_of_a_row))
    return body
