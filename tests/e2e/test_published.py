"""The committed reproduction is what today's code gives."""

import pandas as pd
import pytest
from support import ROOT, run

from simstudy.studyfile import bundled

PUBLISHED = ROOT / "results" / "published"


@pytest.mark.parametrize(
    ("name", "where"),
    [
        ("paper", {"n_samples": 1000, "n_components": 2}),
        ("paper", {"source": "lognormal", "n_samples": 1000, "n_components": 10}),
        ("images", {}),
    ],
)
def test_cheap_cells_come_out_as_published(name, where):
    ours = run(name, where=where).summary
    published = pd.read_csv(PUBLISHED / name / "summary.csv", converters={"mean": float})
    published = published[ours["n_used"] > 0]
    ours = ours[ours["n_used"] > 0]
    assert ours["n_used"].tolist() == published["n_used"].tolist()
    # Off the paper's path, another CPU moves the chaotic fits. Other draws would be 1.4 errors off.
    allowed = 0 if name == "paper" else 0.2 * published["mcse"]
    assert ((ours["mean"] - published["mean"]).abs() <= allowed).all()


def test_every_bundled_study_is_published_in_full():
    for name in bundled.studies():
        summary = pd.read_csv(PUBLISHED / name / "summary.csv")
        assert summary["n_failed"].eq(0).all()
        assert list((PUBLISHED / name).rglob("*.png"))
    assert "Agrees with all 118 reference means" in (PUBLISHED / "paper/report.html").read_text()
