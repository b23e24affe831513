"""Recognising unchanged code by the fingerprints that rows of format 1 carry."""

import ast
import hashlib
import sys
from contextlib import suppress
from importlib.metadata import packages_distributions, version
from pathlib import Path

from simstudy.model.values import Component, digest
from simstudy.usercode.copying import unpickled
from simstudy.usercode.definitions import bytecode
from simstudy.usercode.importer import UserCode
from simstudy.usercode.imports import Collector
from simstudy.usercode.objects import ObjectSnapshot


def is_unchanged(component: Component, then: str, code: UserCode, copies: Path | None) -> bool:
    """Whether format 1 would give `component` the fingerprint `then`.

    `copies` is the result folder's copy of the study, if this Python can read its pickles.
    """
    if component.is_builtin:
        # One that was named by its module had a hash, at a time when every revision was 1.
        return component.fingerprint == "1" and not then.isdigit()
    if component.target in code.files:
        return copies is not None and _equals_pickle(component, then, code, copies)
    if component.modules:
        return then == digest(
            {name: _text(code.modules[name].content) for name in component.modules}
        )
    module = component.target.partition(":")[0]
    installed = packages_distributions().get(module.partition(".")[0], [])
    file = getattr(sys.modules.get(module), "__file__", None)
    text = hashlib.sha256(Path(file).read_bytes()).hexdigest() if file else None
    return then == digest([text, *map(version, installed)])


def _text(source: bytes) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        holders = ast.Module | ast.FunctionDef | ast.ClassDef
        if isinstance(node, holders) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.unparse(tree)


def _equals_pickle(component: Component, then: str, code: UserCode, copies: Path) -> bool:
    # A pickle that cannot be loaded only means that its rows are computed again.
    with suppress(Exception), code.active():
        kept = (copies / f"{component.name}-{then}.pickle").read_bytes()
        old, new = (
            ObjectSnapshot(unpickled(content)[0], Collector(UserCode(), copies, {}), bytecode)
            for content in (kept, code.files[component.target])
        )
        imports = code.copies(component.modules).items()
        is_same = all((copies / name).read_bytes() == content for name, content in imports)
        return is_same and old.fingerprint == new.fingerprint
    return False
