"""A report's figures and drawings as files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from simstudy.analysis.analysis import Analysis
from simstudy.errors import InputError, describe
from simstudy.model.matching import drawn_scenarios
from simstudy.report.figures import contents
from simstudy.report.text import file_stem
from simstudy.store.outputs import Output
from simstudy.terminal import Say

SUFFIXES = ("png", "pdf")
KeptFile = Callable[[str, str], bytes | None]
"""A function from a path and a stamp to the content of that earlier file, if it is unchanged."""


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
    analysis: Analysis, kept: KeptFile | None, draws: bool, say: Say
) -> Iterator[FigureFile]:
    """Yield the figures: unchanged ones from `kept`, and others drawn if it `draws`."""

    def earlier(stem: str, stamp: str) -> dict[str, bytes]:
        found = {suffix: kept and kept(_path(stem, suffix), stamp) for suffix in SUFFIXES}
        whole = {suffix: content for suffix, content in found.items() if content}
        return whole if len(whole) == len(SUFFIXES) else {}

    folder, taken, missing = analysis.rows.snapshot.folder, set[str](), set[str]()
    for asked in contents.wanted(analysis):
        try:
            frame = contents.frame_for(analysis, asked)
        except InputError:  # Nothing of its block is stored yet.
            continue
        stem, stamp = file_stem(asked.name, taken), contents.stamp_of(analysis, frame, asked)
        if not (files := earlier(stem, stamp)) and draws:
            from simstudy.report.figures import canvas, plots  # Matplotlib takes a second to load.

            try:
                with canvas.styled():
                    figure = plots.plot(analysis, frame, asked)
                    missing |= canvas.missing_letters(figure)
                    files = canvas.both_formats(figure)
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
