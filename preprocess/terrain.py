"""Ingest terrain and the land mask: `mpiexec -n N python preprocess/terrain.py CONFIG`."""

import sys

from dopplus.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", *sys.argv[1:], "--only", "statics"]))
