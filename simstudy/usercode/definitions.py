"""What a function object's code does, written the same way on each version of Python."""

import ast
import dis
import linecache
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType

from simstudy.model.fingerprints import behaviour


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        if step.opname != "NOP":
            yield step
        if isinstance(step.argval, CodeType):
            yield from instructions(step.argval)


def bytecode(function: FunctionType) -> object:
    """Describe the code for this version of Python only."""
    steps = instructions(function.__code__)
    return [function.__code__.co_varnames, [[s.opname, _argument(s.argval)] for s in steps]]


def _argument(value: object) -> object:
    if isinstance(value, CodeType):
        return value.co_varnames
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def definition(function: FunctionType) -> object:
    """Describe the code by its source or, if that is gone or was edited since, its bytecode."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename))
    with suppress(SyntaxError, ValueError):
        tree, compiled = _parsed(text)
        if code in compiled and (node := _node_of(code, tree)):
            return behaviour([node.args, node.body])
    return bytecode(function)


def is_superseded(function: object) -> bool:
    """Whether a notebook has since given its name to a function with other code or defaults."""
    if not isinstance(function, FunctionType) or function.__module__ != "__main__":
        return False
    latest = vars(sys.modules["__main__"]).get(function.__qualname__)
    if not isinstance(latest, FunctionType) or hasattr(latest, "__wrapped__"):
        return False
    then, now = (
        (bytecode(f), repr(f.__defaults__), repr(f.__kwdefaults__)) for f in (function, latest)
    )
    return then != now


@lru_cache(maxsize=32)
def _parsed(text: str) -> tuple[ast.Module, list[CodeType]]:
    """Return the tree and its functions' code. A notebook compiles each statement by itself."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
        pieces = [tree, *(ast.Module([statement], []) for statement in tree.body)]
        compiled = [compile(piece, "", "exec", dont_inherit=True) for piece in pieces]
    for code in compiled:
        compiled += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return tree, compiled


def _node_of(code: CodeType, tree: ast.Module) -> ast.FunctionDef | ast.Lambda | None:
    """Return the one definition that starts on the code's first line and spans its body."""
    places = [(p[0], p[2]) for p in code.co_positions() if p[0] and (p[2] or p[3])]
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])
        == code.co_firstlineno
    ]
    if len(found) > 1:
        found = [
            node
            for node in found
            if places
            and all(
                (node.lineno, node.col_offset) <= p <= (node.end_lineno, node.end_col_offset)
                for p in places
            )
        ]
    return found[0] if len(found) == 1 else None
