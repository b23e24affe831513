"""Keeping users' text as text in each place that it is shown."""

import hashlib
import re
import unicodedata
from typing import Any

import pandas as pd

from simstudy.model.values import canonical
from simstudy.terminal import printable

_LATEX = {c: f"\\{c}" for c in "_%&$#{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    # After a line's \\, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "\u2264": r"$\le$",
    "\u2265": r"$\ge$",
    "\u2212": "$-$",
    "\u2020": r"\dag{}",
    "\u2021": r"\ddag{}",
    "\u00a7": r"\S{}",
    "\u00b6": r"\P{}",
    "\u2217": "$*$",
    "\u221e": r"$\infty$",
    "\u03c2": r"$\varsigma$",
    "\u03d1": r"$\vartheta$",
    "\u03d5": r"$\phi$",
    "\u03f5": r"$\epsilon$",
    "\u00b5": r"$\mu$",
    **{chr(0x2080 + digit): f"$_{digit}$" for digit in range(10)},
}
# What pdflatex can set with no further package.
_LATIN = re.compile(r"[ -~\u00a0-\u017f\u2013\u2014\u2018\u2019\u201c\u201d]")
_NEEDS_T1 = "«»ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲųſ"
_GREEK = re.compile(r"GREEK (SMALL|CAPITAL) LETTER ([A-Z]+)")
# These Greek letters have no command, since they look like Latin ones.
_LOOKS_LATIN = str.maketrans(
    "\u0391\u0392\u0395\u0396\u0397\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u03a7\u03bf",
    "ABEZHIKMNOPTXo",
)


def shown(level: Any) -> str:
    """Return a level as one line of text, with 2.0 as 2."""
    plain = level.item() if hasattr(level, "item") else level
    return " ".join(printable(str(canonical(plain))).split())


def for_figure(level: Any) -> str:
    """Return a level for a figure, with dollar signs escaped so that they start no mathematics."""
    text = shown(level)
    return (text if len(text) <= 100 else f"{text[:97]}...").replace("$", r"\$")


def for_markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)


def for_latex(text: str) -> str:
    return "".join(map(_latex_character, text.translate(_LOOKS_LATIN)))


def _latex_character(character: str) -> str:
    if character in _LATEX:
        return _LATEX[character]
    if _LATIN.match(character) and character not in _NEEDS_T1:
        return character
    if "\u0391" <= character <= "\u03c9" and (
        greek := _GREEK.fullmatch(unicodedata.name(character, ""))
    ):
        name = greek[2].lower().replace("lamda", "lambda")
        name = name.capitalize() if greek[1] == "CAPITAL" else name
        return f"$\\{name}$"
    return f"{{[}}U+{ord(character):04X}]"


def file_stem(text: str, taken: set[str], *, lower: bool = True) -> str:
    """Return a safe file name that is not yet in `taken`, and add it there."""
    stem = re.sub(r"[^\w.]+", "-", text.lower() if lower else text).strip("-.")[:60] or "unnamed"
    while stem in taken:
        stem = f"{stem[:60]}-{hashlib.sha256((text + stem).encode()).hexdigest()[:6]}"
    taken.add(stem)
    return stem


def as_csv(frame: pd.DataFrame) -> bytes:
    """Return CSV, with an apostrophe before text that a spreadsheet would take for a formula."""

    def defused(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell)
        return f"'{cell}" if is_formula and not re.fullmatch(r"-[\d.]+(e[-+]\d+)?", cell) else cell

    safe = frame.apply(
        lambda column: column if column.dtype.kind in "biuf" else column.map(defused)
    )
    return bytes(safe.rename(columns=defused).to_csv(index=False, lineterminator="\n").encode())
