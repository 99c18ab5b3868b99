"""Ingest merged IR: `mpiexec -n N python preprocess/mergir.py CONFIG`."""

import sys

from dopplus.cli import main

if __name__ == "__main__":
    sys.exit(
        main(["prepare", *sys.argv[1:], "observations.source=mergir", "--only", "observations"])
    )
