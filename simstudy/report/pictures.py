"""A report's figures and drawings as files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from simstudy.analysis.compare import Comparison
from simstudy.analysis.findings import Findings
from simstudy.errors import describe
from simstudy.report import canvas, drawings, plots
from simstudy.report.text import file_stem


@dataclass(frozen=True)
class Picture:
    stem: str
    kind: str
    caption: str
    files: dict[str, bytes]
    """By suffix."""


def pictures(
    findings: Findings, comparison: Comparison | None, kept: Path, say: Callable[[str], None]
) -> Iterator[Picture]:
    """The figures and the kept drawings. One that fails is named and left out."""
    taken: set[str] = set()
    for metric, kind in plots.wanted(findings, comparison):
        name = f"{metric} {kind}".strip()
        try:
            with canvas.styled():
                files = canvas.both_formats(plots.plot(findings, comparison, metric, kind))
        except Exception as error:
            say(f"The figure '{name}' could not be drawn: {describe(error)}")
            continue
        caption = plots.CAPTIONS[kind].format(findings.outline.titles.get(metric, metric))
        yield Picture(file_stem(name, taken), kind, caption, files)
    for number, (scenario, key) in enumerate(drawings.chosen(findings.outline).items(), start=1):
        if files := {path.suffix[1:]: path.read_bytes() for path in kept.glob(f"{key}.*")}:
            caption = f"The first replication at {findings.outline.name_of(scenario)}."
            yield Picture(file_stem(f"drawing-{number}", taken), "drawing", caption, files)
