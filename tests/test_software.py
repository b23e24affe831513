import shutil

from support import ROOT, write

from simstudy.software import source_hash


def test_the_versions_hash_follows_what_can_change_a_result(tmp_path):
    package = shutil.copytree(ROOT / "simstudy", tmp_path / "simstudy")
    metrics, page = package / "ica" / "metrics.py", package / "report" / "page.py"
    before, text = source_hash(package), metrics.read_text("utf-8")
    metrics.write_bytes(text.replace("\n", "\r\n").encode())  # As in a checkout on Windows.
    write(page, page.read_text() + "MORE = 1\n")
    assert source_hash(package) == before
    write(metrics, text.replace("(k - 1)", "(k - 2)"))
    assert source_hash(package) != before
