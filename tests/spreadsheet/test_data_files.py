"""Data and reference files, as people save them."""

import datetime
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import ica, run, toy, write

import simstudy
from simstudy import InputError
from simstudy.studyfile.loader import open_study
from simstudy.worker.replication import replicator

CLEAN = [[1.5, -2], [0.25, 1000], [3, 4]]


def short_id(given):
    """A workbook's first bytes hold the time, and a test's id must be the same in each process."""
    return "workbook" if given[:2] == b"PK" else repr(given[:24])


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def study(content, n_components=2, **options):
    source = {"name": "csv", "file": str(write("data.csv", content)), "resample": False} | options
    return ica(grid={"source": source, "n_samples": 3, "n_components": n_components}, methods="pca")


def read(content, **options):
    loaded = open_study(study(content, **options))
    with replicator(loaded.program, loaded.scenarios[0], []) as replicate:
        return replicate.run(0).truth.sources.tolist()


DAY = datetime.date(2024, 1, 15)
TWO_SHEETS = workbook(first=[["x", "y"], [9, 9], [8, 7]], second=[["x", "y"], *CLEAN])


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n1.5,-2\n0.25,1000\n3,4\n",
        "1.5,-2\n0.25,1e3\n3,4\n",
        "\ufeffx;y\r\n1,5;-2\r\n0,25;1.000\r\n;\r\n3;4\r\n",
        'Readings 2024,,\n\n"",X, Y \n1,1.5,-2\n2,0.25,"1,000"\n3,3,4\n',
        "date\tx\ty\n2024-01-01\t1.5\t\u22122\n2024-01-02\t0.25\t1 000\n2024-01-03\t3\t4\n",
        "x,2024\n1.5,-2\n0.25,1000\n3,4\n",
        "Mérések;\nx;y\n1,5;-2\n0,25;1000\n3;4".encode("cp1250"),
        "x;y\n1,5;-2\n0,25;1\u00a0000,0\n3;4".encode("cp1252"),
        "x\ty\r\n150%\t-2\r\n25 %\t+1000\r\n3.\t4".encode("utf-16"),
        "x|y\r1.5|-2\r.25|1'000\r3|4\r",
        "  x     y\n 1.5    -2 \n0.25  1000\n   3     4\n",
        "site,date,x,y\nNorth,15.01.2024,1.5,-2\nSouth,03.02.2024,0.25,1000\nEast,04.03.2024,3,4\n",
        '"x","y"\n"1",1.5,-2\n"2",0.25,1000\n"3",3,4\n',
        "x y\nAnn 1.5 -2\nBen 0.25 1000\nCy 3 4\n",
        "Date,x,y\n45306,1.5,-2\n45325,0.25,1000\n45355,3,4\n",
        "ID,x,y\n7,1.5,-2\n8,0.25,1000\n12,3,4\n",
        "x,y\n1.5,-2\n0.25,1000\n3,4\n".join(["sep=,\n", " , \n"]),
        workbook(
            notes=[["About"]], data=[["Title"], [], ["day", "x", "y"], *([DAY, *r] for r in CLEAN)]
        ),
    ],
    ids=short_id,
)
def test_a_file_gives_the_clean_ones_numbers(content):
    assert read(content) == CLEAN


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a b\n10 250\n35 125\n45 700\n", {}, [[10, 250], [35, 125], [45, 700]]),
        ("400,410\n1.5,-2\n0.25,1000\n3,4\n", {"header": True}, CLEAN),
        ("9,9\n\n400,410\n1.5,-2\n0.25,1000\n3,4\n", {"header": 3}, CLEAN),
        ("1,5\n2,25\n3,4\n", {"separator": "comma", "header": False}, [[1, 5], [2, 25], [3, 4]]),
        ("x;y\n1,500;2\n3;4\n5;9", {"decimal": "comma"}, [[1.5, 2], [3, 4], [5, 9]]),
        ("x;y\n1,500;2\n3;4\n5;9", {"decimal": "."}, [[1500, 2], [3, 4], [5, 9]]),
        ("id,y\n1,-2\n2,1000\n3,4\n", {"columns": ["Y", "id"]}, [[-2, 1], [1000, 2], [4, 3]]),
        (TWO_SHEETS, {"sheet": "second"}, CLEAN),
    ],
    ids=lambda given: repr(given)[:24],
)
def test_what_is_stated_is_not_guessed(content, options, expected):
    assert read(content, **options) == expected


@pytest.mark.parametrize(
    ("content", "values"),
    [("x\n0,5\n1,25\n", {0.5, 1.25}), ("total cost\n950\n10 250\n", {950, 10250})],
)
def test_one_column_is_not_taken_for_two(content, values):
    assert {x for row in read(content, resample=True, n_components=9) for x in row} == values


@pytest.mark.slow
def test_run_and_plan_say_what_they_took(capsys):
    spec = study("A title\nid,site,x,y\n1,N,1.5,-2\n2,S,0.25,1000\n\n3,E,3,4\n")
    note = (
        "Of data.csv, took 3 rows, lines 3 to 6, of the columns x, y. "
        "Left out: 'id', which numbers the rows; 'site', which holds text such as 'N'."
    )
    spec["grid"]["source"] = {"name": "each", "of": [spec["grid"]["source"]]}
    run(spec)
    assert note in capsys.readouterr().out.splitlines()
    assert note in simstudy.plan(spec).notes
    timed = "time,x,y,z\n" + "".join(f"{i / 10},{i % 3},{i % 4},\n" for i in range(12))
    (note,) = open_study(study(timed)).notes
    assert (
        "columns x, y. Left out: 'time', which goes up in even steps; 'z', which is empty" in note
    )
    assert "1, 2, which have no header" in open_study(study("400,410\n1,2\n3,4.5\n")).notes[0]


def bomb():
    with zipfile.ZipFile(
        file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        archive.writestr("xl/sheet.xml", bytes(101 * 2**20))
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,5\n1,25\n", "decimal comma; add a header"),
        ('"x"\n"1",15\n"2",35\n"3",45\n', "line 2 may be two columns"),
        ("x;y\n1,000;2\n3;4\n", "line 2: '1,000' may hold a decimal mark or a thousands"),
        ("x;y\n1.000;2,5\n3.5;4\n", "line 2: '1.000' may hold a decimal mark or a thousands"),
        ("x,y\n1,2\n3,4\n5,\n", "line 4: a cell is empty"),
        ("x,y\n1,2\n3,4\n5,6,7\n", "line 4: 3 cells under 2 headings"),
        ("x,y\n1,about 2\n3,4\n5,6\n", "line 2: 'about 2' is not a number"),
        ("1.5,about 2\n3,4\n5,6\n", "line 1: 'about 2' is not a number"),
        ("x\n#DIV/0!\n3\n5\n", "line 2: '#DIV/0!' is not a number"),
        ("x\n(0.4)\n3\n5\n", "line 2: '.0.4.' is not a number"),
        ("x\nNaN\n3\n5\n", "line 2: 'NaN' is not a number"),
        ("x\n1\n1e999\n5\n", "line 3: '1e999' is too large"),
        ("x,y\n" + "1,2\n" * 60 + "1,2,3,4,5\n", "line 62 has 5 cells"),
        ("x,y,z\n" + "1,2,a\n" * 60 + '1,2,"b\n3,4,c\n', "quotation mark may be left open"),
        ("x,y\n", "no two rows of numbers"),
        ("site,x,y\nN,1.5,2\nS,2,7\nTotal,3.5,9\n", "line 4: 'Total' sums up other rows"),
        ("site,x,y\nN,1.5,2\nS,2,7\nMean,1.75,4.5\n", "line 4: 'Mean' sums up other rows"),
        ("x,y\n1.5,2\n2,7\n1,1\n4.5,10\n", "line 5: this row is the total of those above"),
        ("price,x,y\n$1.50,2.5,1.1\n$3.50,0.25,1.2\n", "line 2: '.1.50' has a currency sign"),
        (TWO_SHEETS, "the sheets first, second each have a table"),
        (TWO_SHEETS[:-30] + bytes(30), "neither text nor an .xlsx workbook"),
        (bomb(), "unpacks to over 100 MiB"),
    ],
    ids=short_id,
)
def test_a_doubtful_file_is_refused_with_the_cause(content, message):
    with pytest.raises(InputError, match=message):
        open_study(study(content))


def test_a_reference_may_have_other_columns_be_a_workbook_or_be_our_own_summary():
    labelled = [{"name": "toy.py:jittered", "by": i, "label": f"{c}a"} for i, c in enumerate("-=@")]
    results = run(toy(methods=labelled))
    assert results.compare("out/summary.csv").verdict.startswith(
        "Agrees with all 6 reference means ("
    )
    assert not results.compare("out/summary.csv").skipped
    rows = [["n", "metric", "mean", "Remarks"], [3, "estimate", 0, "checked"]]
    text = "\n".join(",".join(map(str, row)) for row in rows)
    for content in (text, workbook(values=rows)):
        assert len(results.compare(write("reference", content)).table) == 1
    with pytest.raises(InputError, match="unknown column 'methd'; did you mean 'method'"):
        results.compare(write("reference", text.replace("Remarks", "methd")))


def taken(**columns):
    """Return the note on a file of these columns, beside one of measurements."""
    table = pd.DataFrame(columns).assign(x=lambda t: np.random.default_rng(0).random(len(t)))
    return open_study(study(table.to_csv(index=False), resample=True)).notes[0]


COUNTS = np.random.default_rng(1).poisson(40, 300)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("time", (np.arange(300) / 256).round(3), "goes up in even steps"),
        ("clock", (np.arange(300) / 256).round(2), "goes up in even steps"),
        ("time", COUNTS.cumsum() / 10, "holds times"),
        ("id", np.random.default_rng(2).permutation(300) * 7, "numbers the rows"),
        ("subject_id", np.arange(300) // 3, "numbers the rows"),
        ("date", 20240101 + COUNTS % 28, "holds dates"),
        ("NO", COUNTS, None),
        ("uv_index", COUNTS % 11, None),
        ("date", COUNTS, None),
        ("time", COUNTS / 7, None),
        ("", COUNTS / 7, None),
        ("sorted", np.sort(np.random.default_rng(3).random(300)), None),
    ],
)
def test_a_column_is_left_out_for_its_values_and_never_for_its_name_alone(name, values, reason):
    for note in (taken(**{name: values}), taken(y=-COUNTS, **{name: values})):
        assert f"which {reason}" in note if reason else "Left out" not in note


def test_channels_in_rows_get_a_question():
    rows = np.random.default_rng(0).random((3, 40))
    with pytest.raises(InputError, match=r"3 rows of 40 columns\. Are its channels in rows\?"):
        read(pd.DataFrame(rows).to_csv(index=False, header=False))


def test_a_recording_gives_a_random_window_or_a_word_on_its_order():
    wave = np.sin(np.arange(200) / 5).round(6)
    assert "resampling destroys that order" in taken(wave=wave)
    assert "destroys" not in taken(counts=COUNTS)
    loaded = open_study(study(pd.DataFrame({"a": wave, "b": -wave}).to_csv(index=False)))
    assert "destroys" not in loaded.notes[0]
    with replicator(loaded.program, loaded.scenarios[0], []) as replicate:
        windows = {tuple(replicate.run(number).truth.sources[:, 0]) for number in range(20)}
    assert len(windows) > 15
    assert windows <= set(zip(wave, wave[1:], wave[2:], strict=False))
