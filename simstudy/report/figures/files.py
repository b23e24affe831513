"""A report's figures and drawings as files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pandas as pd

from simstudy.analysis.analysis import Analysis
from simstudy.analysis.compare import Comparison
from simstudy.errors import InputError, describe
from simstudy.model.matching import drawn_scenarios
from simstudy.report.figures import contents
from simstudy.report.text import file_stem
from simstudy.store.folder import Folder
from simstudy.store.outputs import Output
from simstudy.terminal import Say

SUFFIXES = ("png", "pdf")
KeptFile = Callable[[str, str], bytes | None]
"""Given a path and a stamp, it returns the content of an earlier file that will do."""


@dataclass(frozen=True)
class FigureFile:
    stem: str
    kind: str
    caption: str
    stamp: str
    files: dict[str, bytes]
    """The content of each file, by its suffix."""

    def outputs(self) -> Iterator[Output]:
        for suffix, content in self.files.items():
            yield Output(_path(self.stem, suffix), content, self.stamp)


def _path(stem: str, suffix: str) -> str:
    return f"figures/{stem}.{suffix}"


def figure_files(
    analysis: Analysis,
    comparison: Comparison | None,
    folder: Folder,
    kept: KeptFile | None,
    draws: bool,
    say: Say,
) -> Iterator[FigureFile]:
    """Yield those in `kept` that are still right and, if it `draws`, the others.

    One that fails is named and left out.
    """

    def earlier(stem: str, stamp: str) -> dict[str, bytes]:
        found = {suffix: kept and kept(_path(stem, suffix), stamp) for suffix in SUFFIXES}
        whole = {suffix: content for suffix, content in found.items() if content}
        return whole if len(whole) == len(SUFFIXES) else {}

    taken, missing = set[str](), set[str]()
    for asked in contents.wanted(analysis, comparison):
        try:
            frame = contents.frame_for(analysis, comparison, asked)
        except InputError:  # Nothing of its block is stored yet.
            continue
        stem, stamp = file_stem(asked.name, taken), contents.stamp_of(analysis, frame, asked)
        if not (files := earlier(stem, stamp)) and draws:
            try:
                files = _drawn(analysis, comparison, frame, asked, missing)
            except Exception as error:
                say(f"The figure '{asked.name}' could not be drawn: {describe(error)}")
        if files:
            yield FigureFile(stem, asked.kind, asked.caption(analysis), stamp, files)
    if missing:
        say(
            f"No installed font has {' '.join(sorted(missing)[:8])}, so the figures show boxes. "
            "Install one, such as Noto Sans CJK, or give those levels another `label`."
        )
    for number, (scenario, key) in enumerate(drawn_scenarios(analysis.manifest).items(), start=1):
        stem = file_stem(f"drawing-{number}", taken)
        if files := earlier(stem, key) or (folder.drawing(key) if draws else {}):
            caption = f"The first replication at {analysis.manifest.name_of(scenario)}."
            yield FigureFile(stem, "drawing", caption, key, files)


def _drawn(
    analysis: Analysis,
    comparison: Comparison | None,
    frame: pd.DataFrame,
    asked: contents.FigureSpec,
    missing: set[str],
) -> dict[str, bytes]:
    """The letters that no font has are added to `missing`."""
    # Matplotlib and seaborn take a second to load.
    from simstudy.report.figures import canvas, plots

    with canvas.styled():
        figure = plots.plot(analysis, comparison, frame, asked)
        missing |= canvas.missing_letters(figure)
        return canvas.both_formats(figure)
