"""A built-in's results may not change without its revision, which decides the reuse of rows.

After raising a revision, record the new value: in tests/, run `python -m e2e.test_golden`.
"""

import json
import tempfile
from contextlib import chdir

import pytest
from PIL import Image
from support import DATA, ica, write

from simstudy.denoising import DENOISING
from simstudy.ica import ICA
from simstudy.studyfile.loader import open_study
from simstudy.worker.replication import replicator

GOLDEN = DATA / "golden.json"
SPELLINGS = {
    "t": ["t(df=1)", "t(df=2)", "t(df=5)"],
    "weibull": ["weibull(shape=0.7)"],
    "gamma": ["gamma(a=2)"],
    "mixture": ["mixture(of=[normal, exponential])"],
    "each": ["each(of=[uniform, exponential])"],
    "any_of": ["any_of(of=[uniform, exponential])"],
    "bach_jordan": ["bach_jordan(density=q)", "bach_jordan(density=any)"],
    "ar": ["ar(phi=0.5, of=exponential)"],
    "multivariate_t": ["multivariate_t(df=5)"],
    "csv": ["csv(file=data.csv)"],
    "images": ["images(files=[a.png, b.png])"],
    "conditioned": ["conditioned(condition=10)"],
    "fixed": ["fixed(matrix=[[1, 2], [3, 5]])"],
    "fastica": [
        "fastica",
        "fastica(contrast=tanh)",
        "fastica(algorithm=symmetric, contrast=gauss)",
    ],
    "autoencoder": ["autoencoder(max_iter=5)"],
}


def cases():
    """By a name that holds the revisions: a study in which that built-in decides the result."""
    bases = {
        "ica": (ICA, ica(grid={"n_samples": 2500, "n_components": 2}, methods="fobi")),
        "denoising": (DENOISING, {"grid": {"dataset": "parabola"}, "methods": "pca"}),
    }
    for experiment, (parts, base) in bases.items():
        base, prefix = base | {"experiment": experiment}, parts.generate.simstudy_revision
        for role, functions in parts.components.items():
            for name in functions:
                if hasattr(functions[name], "is_scipy") and name not in SPELLINGS:
                    continue
                for label in SPELLINGS.get(name, [name]):
                    change = {"grid": base["grid"] | {role: label}}
                    if role in ("method", "metric"):
                        change = {f"{role}s": label}
                    elif role == "mixing":
                        change["methods"] = "pca"
                    revision = functions[name].simstudy_revision
                    yield f"{experiment}@{prefix} {role} {label}@{revision}", base | change
    for dependence in ("linear", "blend", "copula"):
        grid = {"correlation": 0.4, "dependence": dependence, "noise": 0.1, "n_channels": 4}
        yield f"ica@{ICA.generate.simstudy_revision} {dependence}", ica(grid=grid, methods="fobi")


CASES = dict(cases())


def value_of(study):
    write("data.csv", "x,y\n1,3\n2,1\n9,2\n")
    Image.linear_gradient("L").save("a.png")
    Image.radial_gradient("L").save("b.png")
    loaded = open_study(study)
    with replicator(loaded.program, loaded.scenarios[0], [0]) as replicate:
        numbers = replicate.run(0).rows[0].numbers
    return next(number for (field, _), number in numbers.items() if field == "value")


@pytest.mark.parametrize("case", CASES)
def test_results_change_only_with_the_revision(case):
    # The tolerance leaves room for float32 sums on another CPU.
    expected = json.loads(GOLDEN.read_text())[case]
    assert value_of(CASES[case]) == pytest.approx(expected, rel=1e-4)


if __name__ == "__main__":
    known = json.loads(GOLDEN.read_text())
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        values = {case: known.get(case) or value_of(study) for case, study in CASES.items()}
    GOLDEN.write_text(json.dumps(values, indent=1) + "\n")
