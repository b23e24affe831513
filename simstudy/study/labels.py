"""Labels such as `t(df=2)`: written for tables, and parsed, never evaluated, when pasted back."""

import json
import re
from collections.abc import Mapping
from typing import Any

from simstudy.study import limits
from simstudy.study.nodes import Node, scalar

_WORD = r"""[^\s()\[\]{},='"]+"""
_TOKEN = re.compile(rf""""(?:[^"\\]|\\.)*"|'[^']*'|{_WORD}|\S""")


def format_call(name: str, arguments: Mapping[str, str]) -> str:
    listed = ", ".join(f"{key}={text}" for key, text in arguments.items())
    return f"{name}({listed})" if listed else name


def format_scalar(value: Any) -> str:
    if isinstance(value, str) and re.fullmatch(_WORD, value) and scalar(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False).replace("Infinity", "inf")


def parse_label(node: Node) -> Node:
    """`t(df=2)` as the mapping `{name: t, df: 2}`. Text with no brackets is just a name."""
    name, bracket, rest = node.value.strip().partition("(")
    if not bracket or not rest.endswith(")"):
        if bracket and ".py:" not in rest:
            raise node.error(f"'{node.value[:60]}' lacks its closing bracket")
        return Node({"name": Node(node.value.strip(), node.where)}, node.where)
    parser = _Parser(rest, node)
    parsed = parser.call(name.strip(), depth=0)
    if parser.tokens:
        raise parser.confused()
    return parsed


class _Parser:
    def __init__(self, text: str, origin: Node) -> None:
        self.tokens = _TOKEN.findall(text)[::-1]
        self.origin = origin

    def confused(self) -> Exception:
        return self.origin.error(
            f"cannot read '{self.origin.value[:60]}'; "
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

    def fields(self, closer: str, depth: int) -> dict[str, Node]:
        fields: dict[str, Node] = {}
        while self.more(closer, first=not fields):
            key = self.take()
            if not self.skip("=") or key in fields:
                raise self.confused()
            fields[key] = self.value(depth + 1)
        return fields

    def call(self, name: str, depth: int) -> Node:
        fields = self.fields(")", depth)
        if "name" in fields:
            raise self.confused()
        return Node({"name": Node(name, self.origin.where), **fields}, self.origin.where)

    def value(self, depth: int) -> Node:
        token, where = self.take(), self.origin.where
        if depth > limits.NESTING:
            raise self.confused()
        if token == "[":
            items: list[Node] = []
            while self.more("]", first=not items):
                items.append(self.value(depth + 1))
            return Node(items, where)
        if token == "{":
            return Node(self.fields("}", depth), where)
        if len(token) > 1 and token[0] in "'\"":
            with self.origin.blamed():
                return Node(json.loads(token) if token[0] == '"' else token[1:-1], where)
        if not re.fullmatch(_WORD, token):
            raise self.confused()
        return self.call(token, depth) if self.skip("(") else Node(scalar(token), where, token)
