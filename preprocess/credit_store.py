"""Ingest the authors' image stores: `mpiexec -n N python preprocess/credit_store.py CONFIG`."""

import sys

from dopplus.cli import main

if __name__ == "__main__":
    sys.exit(
        main(["prepare", *sys.argv[1:], "observations.source=credit", "--only", "observations"])
    )
