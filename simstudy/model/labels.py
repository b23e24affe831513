"""Labels such as `t(df=2)`: written for tables, and parsed, never evaluated, when pasted back."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from simstudy.model import limits

Scalar = bool | int | float | str | None

_INTEGER = re.compile(r"[-+]?\d{1,100}(_\d+){0,30}", re.ASCII)
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_INFINITY = re.compile(r"([-+]?)\.?inf", re.IGNORECASE)
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_WORD = r"""[^\s()\[\]{},='"]+"""
_TOKEN = re.compile(rf""""(?:[^"\\]|\\.)*"|'[^']*'|{_WORD}|\S""")


def scalar(text: str) -> Scalar:
    """Read unquoted text. Unlike in YAML 1.1, `1e-4` is a number and `no` is a word."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if decimal := _DECIMAL.fullmatch(text):
        number = float(text)
        # 1e3 and 2.5e3 are ways to write a count, while 1.0 and 1.0e3 insist on a float.
        is_count = decimal[2] and not re.fullmatch(r"\d*\.(\d*0)?", decimal[1])
        return int(number) if is_count and number.is_integer() and abs(number) < 2**63 else number
    if infinity := _INFINITY.fullmatch(text):
        return float(f"{infinity[1]}inf")
    return text


def format_call(name: str, arguments: Mapping[str, str]) -> str:
    listed = ", ".join(f"{key}={text}" for key, text in arguments.items())
    return f"{name}({listed})" if listed else name


def format_scalar(value: Scalar) -> str:
    if isinstance(value, str) and re.fullmatch(_WORD, value) and scalar(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False).replace("Infinity", "inf")


def parse_label(text: str, read_word: Callable[[str], object] = scalar) -> dict[str, Any]:
    """Read `t(df=2)` as `{"name": "t", "df": 2}`. Text with no brackets is just a name.

    `read_word` gives the value of an unquoted word. A faulty label raises ValueError.
    """
    name, bracket, rest = text.strip().partition("(")
    if not bracket or not rest.endswith(")"):
        if bracket and ".py:" not in rest:
            raise ValueError(f"'{text[:60]}' lacks its closing bracket")
        return {"name": text.strip()}
    parser = _Parser(text, rest, read_word)
    parsed = parser.call(name.strip(), depth=0)
    if parser.tokens:
        raise parser.confused()
    return parsed


class _Parser:
    def __init__(self, label: str, arguments: str, read_word: Callable[[str], object]) -> None:
        self.tokens = _TOKEN.findall(arguments)[::-1]
        self.label, self.read_word = label, read_word

    def confused(self) -> ValueError:
        return ValueError(
            f"cannot read '{self.label[:60]}'; "
            "write it as name(parameter=value, ...), with a point for decimals"
        )

    def take(self) -> str:
        if not self.tokens:
            raise self.confused()
        return str(self.tokens.pop())

    def skip(self, symbol: str) -> bool:
        return self.tokens[-1:] == [symbol] and bool(self.tokens.pop())

    def more(self, closer: str, *, first: bool) -> bool:
        if self.skip(closer):
            return False
        if not first and not self.skip(","):
            raise self.confused()
        return True

    def fields(self, closer: str, depth: int) -> dict[str, object]:
        fields: dict[str, object] = {}
        while self.more(closer, first=not fields):
            key = self.take()
            if not self.skip("=") or key in fields:
                raise self.confused()
            fields[key] = self.value(depth + 1)
        return fields

    def call(self, name: str, depth: int) -> dict[str, object]:
        fields = self.fields(")", depth)
        if "name" in fields:
            raise self.confused()
        return {"name": name, **fields}

    def value(self, depth: int) -> object:
        token = self.take()
        if depth > limits.NESTING:
            raise self.confused()
        if token == "[":
            items: list[object] = []
            while self.more("]", first=not items):
                items.append(self.value(depth + 1))
            return items
        if token == "{":
            return self.fields("}", depth)
        if len(token) > 1 and token[0] in "'\"":
            return json.loads(token) if token[0] == '"' else token[1:-1]
        if not re.fullmatch(_WORD, token):
            raise self.confused()
        return self.call(token, depth) if self.skip("(") else self.read_word(token)
