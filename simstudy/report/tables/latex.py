"""A table as LaTeX that needs only booktabs, and fits the page of a plain article if it can."""

from dataclasses import replace

from simstudy.report.tables.formats import lines_of, plain
from simstudy.report.tables.table import Table
from simstudy.report.text import for_latex

LINES_ON_A_PAGE = 40
TEXT_POINTS = 345
# Each has its commands, and the points of a letter and of the space between two columns.
_SIZES = [
    (r"\small", 4.6, 12),
    (r"\footnotesize\setlength{\tabcolsep}{3pt}", 4.2, 6),
    (r"\scriptsize\setlength{\tabcolsep}{2pt}", 3.9, 4),
]


def _value(number: str, spread: str, marks: str) -> str:
    raised = f"\\textsuperscript{{{for_latex(marks)}}}" if marks else ""
    return plain(number, spread, "").replace("-", "$-$") + raised


def _fitting(table: Table) -> tuple[str, bool]:
    """Return the size, and whether errors must go under their estimates."""
    heads = [*table.readable.row_names, *table.readable.columns]
    for size, letter, gap in _SIZES:
        for is_stacked in (False, True):
            columns = zip(heads, *lines_of(table, str, is_stacked=is_stacked), strict=True)
            if sum(letter * max(map(len, column)) + gap for column in columns) <= TEXT_POINTS:
                return size, is_stacked
    return _SIZES[-1][0], True


def _sections(table: Table) -> tuple[Table, list[str]]:
    """A measure's long name goes above its rows. Returns the rest, and each row's heading."""
    heads = table.readable
    if not (
        table.has_measures and table.named.row_names[:1] == ["measure"] and heads.row_names[1:]
    ):
        return table, [""] * len(table.cells)
    rest = replace(heads, row_names=heads.row_names[1:], rows=[row[1:] for row in heads.rows])
    return replace(table, readable=rest), [stub[0] for stub in heads.stubs()]


def as_latex(whole: Table) -> str:
    """A table too long for a page is a longtable, which breaks across pages."""
    table, sections = _sections(whole)
    (size, is_stacked), heads = _fitting(table), table.readable
    stub, width = len(heads.row_names), len(heads.columns)
    head = [r"\toprule"]
    if across := for_latex(heads.across):
        head.append(" & " * stub + rf"\multicolumn{{{width}}}{{c}}{{{across}}} \\")
        head.append(rf"\cmidrule(l){{{stub + 1}-{stub + width}}}")
    head += [" & ".join(map(for_latex, heads.row_names + heads.columns)) + r" \\", r"\midrule"]
    lines = [
        line[len(line) - stub - width :]
        for line in lines_of(whole, for_latex, _value, is_stacked=is_stacked)
    ]
    body: list[str] = []
    for index, line in enumerate(lines):
        row, is_second = divmod(index, len(lines) // len(sections))
        section = "" if is_second else for_latex(sections[row])
        if body and (section or (stub > 1 and line[0] and not any(sections))):
            body.append(r"\addlinespace")
        if section:
            body.append(rf"\multicolumn{{{stub + width}}}{{l}}{{\emph{{{section}}}}} \\")
        body.append(" & ".join(line) + r" \\")
    title = f"{for_latex(heads.title)}. " if heads.title else ""
    caption, spec = rf"\caption{{{title}{for_latex(table.note)}}}", "l" * stub + "r" * width
    if len(body) > LINES_ON_A_PAGE:
        text = [r"% Needs \usepackage{booktabs,longtable}.", rf"\begingroup{size}"]
        text += [rf"\begin{{longtable}}{{{spec}}}", caption + r" \\", *head, r"\endfirsthead"]
        text += [*head, r"\endhead", *body, r"\bottomrule", r"\end{longtable}", r"\endgroup"]
    else:
        text = [r"% Needs \usepackage{booktabs}.", r"\begin{table}", rf"\centering{size}", caption]
        text += [rf"\begin{{tabular}}{{{spec}}}", *head, *body, r"\bottomrule"]
        text += [r"\end{tabular}", r"\end{table}"]
    return "\n".join(text) + "\n"
