"""help() is the manual of the Python interface."""

import doctest
import inspect
import re

import pytest

import simstudy
import simstudy.denoising
import simstudy.ica


def public():
    for package in (simstudy, simstudy.ica, simstudy.denoising):
        for name in package.__all__:
            thing = getattr(package, name)
            if callable(thing):
                yield f"{package.__name__}.{name}", thing
            for key, member in vars(thing).items() if inspect.isclass(thing) else ():
                if key[0] != "_" and hasattr(member, "__get__"):
                    yield f"{package.__name__}.{name}.{key}", member


PUBLIC = dict(public())
WITH_EXAMPLES = ["run", "plan", "replay", "Results", "ica.fastica"]


@pytest.mark.parametrize("name", PUBLIC)
def test_each_parameter_and_result_is_explained(name):
    thing, text = PUBLIC[name], inspect.getdoc(PUBLIC[name])
    assert text
    assert "docs/" not in text
    if not inspect.isfunction(thing) and not hasattr(thing, "__dataclass_fields__"):
        return
    signature = inspect.signature(thing)
    entries = re.findall(r"^\**([\w, ]+)(?: : .+)?\n    \S", text, re.MULTILINE)
    explained = {word for entry in entries for word in entry.split(", ")}
    assert {key for key in signature.parameters if key != "self"} <= explained
    assert signature.return_annotation is None or "Returns\n---" in text


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_runs(name):
    text = inspect.getdoc(PUBLIC[f"simstudy.{name}"])
    example = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, name, None, 0)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted
    assert not outcome.failed
