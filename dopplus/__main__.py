import sys

from dopplus.cli import main

if __name__ == "__main__":
    sys.exit(main())
