"""Reading a data file of 100 MB: the seconds and peak memory of a new process, imports included."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_machine, seconds

BYTES = 100_000_000
READ = """
import pathlib, sys
from simstudy.ica import SOURCES
import numpy as np
SOURCES["csv"](np.random.default_rng(0), (2, 2), pathlib.Path(sys.argv[1]))
print(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""
FILES = {
    "10 columns of 6 decimals": (10, {"float_format": "%.6f"}),
    "the same with semicolons and decimal commas": (
        10,
        {"float_format": "%.6f", "sep": ";", "decimal": ","},
    ),
    "2 columns of 3 decimals": (2, {"float_format": "%.3f"}),
}


def main(path):
    print_machine()
    for name, (n_columns, options) in FILES.items():
        frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, n_columns))).add_prefix(
            "x"
        )
        header, _, body = frame.to_csv(index=False, **options).partition("\n")
        path.write_text(f"{header}\n{body * (BYTES // len(body))}")
        with tempfile.TemporaryFile("w+") as answer:
            wall = seconds(
                subprocess.run, [sys.executable, "-c", READ, path], check=True, stdout=answer
            )
            answer.seek(0)
            peak = 1024 * int(answer.read())
        plain = seconds(
            pd.read_csv, path, sep=options.get("sep", ","), decimal=options.get("decimal", ".")
        )
        print(f"{name}: {wall:.1f} s and {peak / 1e6:.0f} MB; a bare read_csv, {plain:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "data.csv"))
