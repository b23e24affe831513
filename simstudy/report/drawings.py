"""Which replications are drawn. `run` draws them, and the folder keeps them for `report`."""

from simstudy.study.matching import select
from simstudy.study.outline import Outline
from simstudy.study.values import digest

MAX_DRAWINGS = 4


def chosen(outline: Outline) -> dict[int, str]:
    """The first scenario of each kind, that is, of each combination of levels other than numbers.

    Each comes with a name that changes when its drawing would.
    """
    first: dict[tuple[str, ...], int] = {}
    for index in select(outline, outline.draw):
        levels = outline.scenarios[index].levels.values()
        first.setdefault(tuple(level for level in levels if isinstance(level, str)), index)
    methods = [method.model_dump() for method in outline.methods]
    return {
        index: digest([outline.seed, outline.scenarios[index].model_dump(), methods])
        for index in list(first.values())[:MAX_DRAWINGS]
    }
