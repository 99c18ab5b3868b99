"""Ingest ABI L1b scans: `mpiexec -n N python preprocess/abi.py CONFIG`."""

import sys

from dopplus.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", *sys.argv[1:], "observations.source=abi", "--only", "observations"]))
