"""Python source, reduced to what it does."""

import ast

# The fields that may be 0 or False in Python 3.11, where that is part of released fingerprints.
_COUNTS_WHEN_FALSE = ("level", "simple", "is_async", "value")


def _is_remark(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def behaviour(node: object) -> object:
    """Return a syntax tree as plain data, without comments, docstrings and layout.

    Unlike `ast.dump` and `ast.unparse`, it gives the same on each version of Python.
    """
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        # Python 3.12 puts empty texts into some f-strings.
        return ["f", *(piece for piece in map(behaviour, node.values) if piece != "''")]
    if isinstance(node, ast.AST):
        # Later versions add fields, which are empty or 0 in code that earlier ones can read.
        fields = (
            (name, value)
            for name, value in ast.iter_fields(node)
            if name != "ctx" and (value or (value is not None and name in _COUNTS_WHEN_FALSE))
        )
        return [
            type(node).__name__,
            {name: kept for name, v in fields if (kept := behaviour(v)) != []},
        ]
    if isinstance(node, list):
        return [behaviour(item) for item in node if not _is_remark(item)]
    return node
