"""`python run_study.py ARGS` is `simstudy run ARGS`."""

import sys

from simstudy.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
