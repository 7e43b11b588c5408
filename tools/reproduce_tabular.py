"""Reproduce the paper's tabular figure. Takes the options of `ebo-tabular experiment`."""

import sys

from ebo_tabular.cli import main

if __name__ == "__main__":
    sys.exit(main(["experiment", *sys.argv[1:]]))
