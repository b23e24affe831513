"""A report's figures and drawings as files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from simstudy.analysis.compare import Comparison
from simstudy.analysis.frames import Analysis
from simstudy.errors import describe
from simstudy.model.matching import drawn_scenarios
from simstudy.report.figures import canvas, plots
from simstudy.report.text import file_stem


@dataclass(frozen=True)
class FigureFile:
    stem: str
    kind: str
    caption: str
    files: dict[str, bytes]
    """The content of each file, by its suffix."""


def figure_files(
    analysis: Analysis, comparison: Comparison | None, kept: Path, say: Callable[[str], None]
) -> Iterator[FigureFile]:
    """The figures and the kept drawings. One that fails is named and left out."""
    taken: set[str] = set()
    for metric, kind in plots.wanted(analysis, comparison):
        name = f"{metric} {kind}".strip()
        try:
            with canvas.styled():
                files = canvas.both_formats(plots.plot(analysis, comparison, metric, kind))
        except Exception as error:
            say(f"The figure '{name}' could not be drawn: {describe(error)}")
            continue
        caption = plots.CAPTIONS[kind].format(analysis.outline.titles.get(metric, metric))
        yield FigureFile(file_stem(name, taken), kind, caption, files)
    for number, (scenario, key) in enumerate(drawn_scenarios(analysis.outline).items(), start=1):
        if files := {path.suffix[1:]: path.read_bytes() for path in kept.glob(f"{key}.*")}:
            caption = f"The first replication at {analysis.outline.name_of(scenario)}."
            yield FigureFile(file_stem(f"drawing-{number}", taken), "drawing", caption, files)
