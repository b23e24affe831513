"""YAML as people type it. PyYAML finds the structure; what a scalar means is decided here."""

import re
from itertools import count, groupby, pairwise
from pathlib import Path
from typing import Any

import yaml

from simstudy.errors import InputError
from simstudy.model import limits
from simstudy.model.labels import format_scalar, scalar
from simstudy.studyfile.nodes import Node

_SEPARATED_NUMBER = re.compile(r"[-+]?[\d.]+([,;'\s]+[\d.]+)+")
_TEXT_KEYS = ("name", "label", "description")
_SEPARATOR_ADVICE = (
    "may hold a thousands separator or a decimal comma. Write numbers as 1000 or 0.5, "
    "and lists as [1, 2], with a space after each comma"
)


def read_yaml(path: Path) -> Node:
    content = limits.read_bytes(path, limits.STUDY_BYTES)
    try:
        _check_events(content, path)
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_error(error, path)) from None
    except (yaml.YAMLError, OverflowError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path}: not readable as text; save it as UTF-8") from None
    if root is None:
        raise InputError(f"{path}: the file is empty")
    return _Converter(path).convert(root, depth=0)


def write_yaml(fields: dict[str, Node]) -> str:
    """Return YAML text that `read_yaml` reads back as these values."""
    text = yaml.serialize(
        _as_yaml(Node(fields, "")), None, yaml.SafeDumper, allow_unicode=True, width=100
    )
    return str(text)


def _as_yaml(node: Node) -> yaml.Node:
    value = node.value
    if isinstance(value, dict):
        pairs = [(_as_yaml(Node(key, "")), _as_yaml(item)) for key, item in value.items()]
        return yaml.MappingNode(
            "tag:yaml.org,2002:map", pairs, flow_style="name" in value and bool(node.where)
        )
    if isinstance(value, list):
        is_flat = not any(isinstance(item.value, dict) for item in value)
        return yaml.SequenceNode(
            "tag:yaml.org,2002:seq", list(map(_as_yaml, value)), flow_style=is_flat
        )
    if isinstance(value, str) and (scalar(value) != value or _SEPARATED_NUMBER.fullmatch(value)):
        return yaml.ScalarNode("tag:yaml.org,2002:str", value, style='"')
    if isinstance(value, str):
        return yaml.ScalarNode("tag:yaml.org,2002:str", value)
    text = node.text or format_scalar(value)
    if isinstance(value, float) and not isinstance(scalar(text), float):
        text = text.replace("e", "0e" if "." in text else ".0e")
    return yaml.ScalarNode(
        yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False)), text
    )


def _place(path: Path, mark: Any) -> str:
    return f"{path}, line {mark.line + 1 if mark else 1}"


def _check_events(content: bytes, path: Path) -> None:
    """Stop early on input that would exhaust the stack when composed."""
    depth = 0
    for event in yaml.parse(content, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        where = _place(path, event.start_mark)
        if depth > limits.NESTING:
            raise InputError(f"{where}: nested deeper than the limit of {limits.NESTING}")
        if re.search("[\0\ud800-\udfff]", getattr(event, "value", "")):
            raise InputError(f"{where}: an escape here stands for no character")
        if getattr(event, "tag", None):
            raise InputError(f"{where}: YAML tags (!...) are not supported")


def _syntax_error(error: yaml.MarkedYAMLError, path: Path) -> str:
    mark, problem = error.problem_mark, error.problem or ""
    text = getattr(mark, "buffer", None) or ""
    culprit = text[getattr(mark, "pointer", 0) :][:1]
    if culprit == "\t":
        return f"{_place(path, mark)}: YAML does not allow a tab here; indent with spaces"
    if "\xa0" in text:
        problem += " (the file has a no-break space, which YAML does not take for a space)"
    if error.context and error.context_mark:
        problem += f", {error.context} from line {error.context_mark.line + 1}"
    if culprit in ("[", ":"):
        problem += "; check the indentation, and quote text that holds ': ' or brackets"
    return f"{_place(path, mark)}: broken YAML: {problem}"


class _Converter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.counter = count()

    def convert(self, node: yaml.Node, depth: int, key: str = "") -> Node:
        where = _place(self.path, node.start_mark)
        if depth > limits.NESTING or next(self.counter) > limits.VALUES:
            raise InputError(
                f"{where}: with its aliases expanded, the file passes the limit of "
                f"{limits.VALUES:,} values or {limits.NESTING} levels"
            )
        if isinstance(node, yaml.MappingNode):
            return Node(self._mapping(node, depth), where)
        if isinstance(node, yaml.SequenceNode):
            items = node.value
            if node.flow_style:
                _refuse_separators(items, where, is_row=key == "[")
                items = _rejoin_labels(items)
            inner = "[" if node.flow_style or key in ("matrix", "value") else ""
            return Node([self.convert(item, depth + 1, inner) for item in items], where)
        if node.style:  # type: ignore[attr-defined]
            return Node(node.value, where)
        if key not in _TEXT_KEYS and _SEPARATED_NUMBER.fullmatch(node.value):
            raise InputError(f"{where}: '{node.value[:60]}' {_SEPARATOR_ADVICE}")
        return Node(scalar(node.value), where, node.value)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Node]:
        fields: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in node.value:
            where = _place(self.path, key.start_mark)
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{where}: a key must be a word")
            if node.flow_style and value.value == "":
                raise InputError(f"{where}: {_bare_key_problem(key.value)}")
            if key.value in fields:
                raise InputError(f"{where}: the key '{key.value}' is given twice")
            item = self.convert(value, depth + 1, key.value)
            if key.value == "<<":
                for source in item.listed():
                    merged = source.mapping("an alias of a mapping") | merged
            else:
                fields[key.value] = Node(item.value, where, item.text)
        return merged | fields


def _bare_key_problem(key: str) -> str:
    if ":" in key:
        return f"'{key}' needs a space after the colon"
    if key[:1].isdigit():
        return f"the comma before '{key}' {_SEPARATOR_ADVICE}"
    return f"'{key}' has no value; inside braces, quote text that holds a comma"


def _is_bare(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style


def _refuse_separators(items: list[yaml.Node], where: str, *, is_row: bool) -> None:
    """Refuse [1,000], [100, 2,500] and [0,5], but not [2,5,10] or [100,1000]."""
    if not all(_is_bare(item) and isinstance(scalar(item.value), int | float) for item in items):
        items = [item for item in items if _is_bare(item) and item.value[-1:].isdigit()]
    joins = [b.start_mark.index == a.end_mark.index + 1 for a, b in pairwise(items)]
    mixed_spacing = len(set(joins)) > 1
    for tight, group in groupby(enumerate(joins), key=lambda join: join[1]):
        at = [index for index, _ in group]
        run = ",".join(item.value for item in items[at[0] : at[-1] + 2])
        doubtful = (
            re.search(r"\d,0\d", run)
            or (mixed_spacing and re.fullmatch(r"-?\d+(,-?\d+)+", run))
            or re.fullmatch(r"-?\d{1,3},\d{3}(\.\d+)?", run)
            or (not is_row and re.fullmatch(r"(0,)?-?0,\d+(,-?0,\d+)*(,1)?(?<!^0,0,1)", run))
        )
        if tight and doubtful:
            raise InputError(f"{where}: '{run[:60]}' {_SEPARATOR_ADVICE}")


def _rejoin_labels(items: list[yaml.Node]) -> list[yaml.Node]:
    """Undo YAML's split of [gamma(a=2, scale=3)] at the comma."""
    joined: list[yaml.Node] = []
    for item in items:
        last = joined[-1] if joined and _is_bare(joined[-1]) and _is_bare(item) else None
        if last is not None and last.value.count("(") > last.value.count(")"):
            last.value += f", {item.value}"
        else:
            joined.append(item)
    return joined
