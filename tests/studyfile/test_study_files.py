"""Study files as people type them: the right value, or the right message."""

import random
import resource
import subprocess
from contextlib import suppress

import pytest
from support import ROOT, SIMSTUDY, cli, write

from simstudy import InputError
from simstudy.studyfile.loader import open_study
from simstudy.studyfile.yamlfile import read_yaml, write_yaml

CLEAN = """\
replications: 1000
grid:
  source: [exponential, {name: t, df: 2}]
  n_samples: [100, 1000]
  n_components: [2, 5, 10]
  correlation: [0.5]
methods: [fastica]
"""


def content(text):
    study = open_study(write("study.yaml", text))
    return study.manifest.replications, study.manifest.scenarios, study.manifest.methods


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.replace("1000", "1e3"),
        CLEAN.replace("1000", "1_000"),
        CLEAN.replace("0.5", "5e-1"),
        CLEAN.replace("[0.5]", ".5"),
        CLEAN.replace("exponential", "Exponential"),
        CLEAN.replace("[2, 5, 10]", "[2,5,10]"),
        CLEAN.replace("[100, 1000]", "[100,1000]"),
        CLEAN.replace("[100, 1000]", "[100, 1000, 1000,]"),
        CLEAN.replace("[100, 1000]", "['100', \"1000\"]"),
        CLEAN.replace("[fastica]", "fastica  # ours"),
        CLEAN.replace("[fastica]", "fastica(tol=1e-4, contrast=Cube)"),
        CLEAN.replace("{name: t, df: 2}", "t(df=2.0)"),
        CLEAN.replace("\n  ", "\n      ").rstrip(),
        "---\n" + CLEAN + "metrics:\n...\n",
    ],
)
def test_the_same_study_typed_another_way(text):
    assert content(text) == content(CLEAN)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("[1e-4, 1.0e4, -.5, inf]", [1e-4, 1e4, -0.5, float("inf")]),
        ("[no, on, off, true]", ["no", "on", "off", True]),
        ("010", 10),
        ("1:30", "1:30"),
        ("12:00:00", "12:00:00"),
        ("2024-13-45", "2024-13-45"),
        ("[gamma(a=2, scale=3), t(df=2)]", ["gamma(a=2, scale=3)", "t(df=2)"]),
        ("[0.1,0.5]", [0.1, 0.5]),
        ("[[1,0],[0,1]]", [[1, 0], [0, 1]]),
        ("[&a {x: 1}, {<<: *a, y: 2}]", [{"x": 1}, {"x": 1, "y": 2}]),
        ('["1,000", "2", "a: b", "null", "é\\n"]', ["1,000", "2", "a: b", "null", "é\n"]),
    ],
)
def test_what_a_value_means(typed, meant):
    root = read_yaml(write("study.yaml", f"key: {typed}\n"))
    assert root.plain() == {"key": meant}
    assert read_yaml(write("copy.yaml", write_yaml(root.value))).plain() == {"key": meant}


def test_a_word_for_a_switch_is_a_truth_value():
    text = CLEAN.replace("[fastica]", "[pca(standardise=no), {name: pca, standardise: on}]")
    assert [method.label for method in content(text)[2]] == ["pca", "pca(standardise=true)"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[100, 1000]", "[100, 1,000, 2,500]", "line 4: '1,000' may hold a thousands separator"),
        ("[100, 1000]", "[100, 2,500]", "line 4: '2,500' may hold a thousands separator"),
        ("[100, 1000]", "[1,000]", "line 4: '1,000' may hold a thousands separator"),
        ("[100, 1000]", "[100, 10 000]", "line 4: '10 000' may hold a thousands separator"),
        ("[100, 1000]", "[100, 5.000]", "line 4: '5.000' may hold a thousands separator"),
        ("ons: 1000", "ons: 1,000", "line 1: '1,000' may hold a thousands separator"),
        ("ons: 1000", "ons: 1.000", "line 1: '1.000' may hold a thousands separator"),
        ("[0.5]", "[0,5]", "line 6: '0,5' may hold .* a decimal comma"),
        ("[0.5]", "[0,5, 0,7]", "line 6: '0,5' may hold .* a decimal comma"),
        ("[0.5]", "0,5", "line 6: '0,5' may hold .* a decimal comma"),
        ("df: 2", "df: 2,5", "line 3: the comma before '5' may hold .* a decimal comma"),
        ("df: 2", "df:2", "line 3: 'df:2' needs a space after the colon"),
        ("methods", "replications", "line 7: the key 'replications' is given twice"),
        ("ons: 1000", "ons:\xa01000", "line 2: .*no-break space"),
        ("  n_samples", "\tn_samples", "line 4: .*tab"),
        ("[100, 1000]", "[100, 1000", "line 5: broken YAML.* from line 4"),
        ("[fastica]", "[" * 2000 + "]" * 2000, "line 7: nested deeper than the limit"),
        ("[fastica]", "!!python/object/apply:os.getcwd []", "line 7: YAML tags"),
        ("[fastica]", "&a [*a]", "line 7: with its aliases expanded"),
        ("[fastica]", "fastica(tol=__import__('os'))", "line 7: cannot read"),
        ("replications", "replicatons", "line 1: unknown key .* did you mean 'replications'"),
        ("n_samples", "n_sample", "line 4: unknown factor .* did you mean 'n_samples'"),
        ("exponential", "exponental", "line 3: unknown source .* did you mean 'exponential'"),
        ("[fastica]", "[fastca]", "line 7: unknown method .* did you mean 'fastica'"),
        ("[fastica]", "fastica(toll=1)", "line 7: unknown parameter .* did you mean 'tol'"),
        ("[fastica]", "fastica(contrast=cub)", "line 7: contrast: should be 'cube'"),
        ("df: 2", "df: -2", "line 3: df: should be greater than 0"),
        ("[100, 1000]", "[100.5]", "line 4: n_samples: should be a valid integer"),
        ("[100, 1000]", "[]", "line 4: n_samples: the list is empty"),
        ("[100, 1000]", "2024-13-45", "line 4: n_samples: should be a valid integer"),
        ("[0.5]", "1.5", "line 6: correlation 1.5 is impossible"),
        ("ons: 1000", "ons: 0", "line 1: replications: should be greater than or equal to 1"),
        ("ons: 1000", "ons: 1e8", "line 1: replications: should be less than or equal to 5"),
        ("ons: 1000", "ons: {mcse: {cmax: 1}}", "line 1: unknown metric .* 'c_max'"),
        ("  n_samples: [100, 1000]\n", "", "line 2: the grid needs the factor 'n_samples'"),
        ("df: 2}", "df: 2, label: exponential}", "line 3: two different things have the label"),
        ("methods: [fastica]", "keep_estimates: all", "line 7: .* should be auto, true or false"),
        ("methods: [fastica]", "reference: none.csv", "line 7: cannot read none.csv"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_is_named_with_its_line(old, new, message, tmp_path):
    with pytest.raises(InputError, match=f"^study.yaml, {message}"):
        content(CLEAN.replace(old, new))
    result = cli("run", "study.yaml")
    assert result.exit_code == 2
    assert len(result.stderr.splitlines()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["study.yaml"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("description: é".encode("cp1250"), "save it as UTF-8"),
        ("- a\n", "expected keys with values"),
        ("#" * 2**21, "larger than the limit of 1 MiB"),
    ],
    ids=lambda text: str(text[:10]),
)
def test_a_file_that_is_no_study(text, message):
    with pytest.raises(InputError, match=message):
        content(text)


def test_a_missing_file_gets_the_nearest_name():
    write("study.yaml", CLEAN)
    assert "did you mean 'study.yaml'" in cli("run", "stduy.yaml").stderr
    assert "did you mean 'paper'" in cli("run", "papre").stderr


ALIAS_CHAIN = "a0: &a0 [x, x]\n" + "".join(
    f"a{level}: &a{level} [{f'*a{level - 1}, ' * 10}]\n" for level in range(1, 13)
)
HUGE_GRID = """\
grid:
  source: {name: t, df: {from: 1, to: 10000}}
  n_samples: {from: 2, to: 10001}
  n_components: {from: 2, to: 10001}
"""


@pytest.mark.parametrize(
    "text",
    [ALIAS_CHAIN, HUGE_GRID, CLEAN.replace("[100, 1000]", "{from: 2, to: 1e12}")],
    ids=["aliases", "grid", "range"],
)
def test_a_huge_study_is_refused_within_small_memory(text, monkeypatch):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Each thread reserves address space.
    command = [*SIMSTUDY, "run", write("study.yaml", text)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, preexec_fn=cap)
    assert result.returncode == 2
    assert "limit" in result.stderr


SPLINTERS = [
    *"[]{}(),:-&*!|>#'\"\t\n\0=",
    *["1e999", "-1", "0", "nan", "inf", "null", "true", "9" * 400, "1e-400", "é", "\\ud800"],
    *[
        "name",
        "value",
        "from",
        "label: ",
        "a.py:f",
        "os:x",
        "[]",
        "{}",
        ": ",
        "<<: ",
        "{value: []}",
    ],
]


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_study_never_gives_a_traceback(seed):
    rng = random.Random(seed)
    names = ["correlation", "denoising", "gaussian", "independence", "mixing", "signals"]
    texts = [(ROOT / "configs" / f"{name}.yaml").read_text() for name in names]
    texts = [CLEAN, *(text[text.index("seed:") :] for text in texts)]
    refused = 300
    for _ in range(refused):
        text = rng.choice(texts)
        for _ in range(rng.randint(1, 2)):
            at, piece = rng.randrange(len(text)), rng.choice(SPLINTERS)
            word = rng.choice(text.replace(",", " ").split())
            text = rng.choice(
                [text[:at] + piece + text[at + rng.randint(0, 6) :], text.replace(word, piece, 1)]
            )
        with suppress(InputError):
            content(text)
            refused -= 1
    assert 100 < refused < 300
