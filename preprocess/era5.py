"""Ingest ERA5 guidance: `mpiexec -n N python preprocess/era5.py CONFIG`."""

import sys

from dopplus.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", *sys.argv[1:], "--only", "guidance"]))
