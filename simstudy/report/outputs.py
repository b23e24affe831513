"""The data files and tables of a result folder, made from stored rows alone."""

from collections.abc import Iterator

from simstudy.analysis.compare import Comparison
from simstudy.analysis.frames import Analysis, without_positions
from simstudy.report.tables import formats
from simstudy.report.tables.table import Table
from simstudy.report.text import as_csv, file_stem

Outputs = Iterator[tuple[str, bytes]]


def data_files(analysis: Analysis, comparison: Comparison | None, tables: list[Table]) -> Outputs:
    yield "summary.csv", as_csv(analysis.summary)
    yield "replications.parquet", analysis.replications.to_parquet(index=False)
    taken = {"comparison", "differences"}
    for table in tables:
        stem = f"tables/{file_stem(table.title or 'table', taken)}"
        yield f"{stem}.tex", formats.as_latex(table).encode()
        yield f"{stem}.md", formats.as_markdown(table).encode()
        yield f"{stem}.csv", formats.as_table_csv(table)
    if comparison:
        yield "tables/comparison.csv", as_csv(comparison.table)
    if len(analysis.methods) > 1 and analysis.metrics:
        yield "tables/differences.csv", as_csv(without_positions(analysis.differences()))
