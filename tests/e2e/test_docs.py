"""The docs' examples run. A block with a title is a file; `sh` and `python` blocks are run."""

import re
import shlex

import pytest
from support import ROOT, cli, run, write

from simstudy.denoising import DENOISING
from simstudy.ica import ICA

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
WITH_EXAMPLES = ["study-files", "extending", "results", "reuse", "measures", "python"]


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_examples_run(page):
    scope, ran = {"__name__": "__main__"}, 0
    for language, title, text in BLOCK.findall((ROOT / "docs" / f"{page}.md").read_text()):
        ran += not title
        if title:
            write(title, text)
        elif language == "python":
            exec(text, scope)
        else:
            for _, command, *arguments in map(shlex.split, text.splitlines()):
                result = cli(command, *arguments)
                assert result.exit_code == 0, result.output
    assert ran


def test_the_readmes_study_runs():
    for _, title, text in BLOCK.findall(PAGES[0].read_text()):
        write(title, text)
    assert {"bias", "coverage"} <= set(run("study.yaml").measures["measure"])


@pytest.mark.parametrize("name", ["distribution", "method"])
@pytest.mark.slow
def test_an_example_folder_runs(name):
    assert run(ROOT / "examples" / name / "study.yaml", replications=3).complete


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]


def test_every_built_in_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    for experiment in (ICA, DENOISING):
        for functions in experiment.components.values():
            for name in functions:
                assert hasattr(functions[name], "is_scipy") or f"`{name}`" in text
