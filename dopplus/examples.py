"""`dopplus examples`: the configs and job scripts that ship with the package."""

import shutil
from pathlib import Path

from dopplus.core.files import shipped


def execute(folder: str | None) -> None:
    for kind in ("yaml", "jobs"):
        for path in sorted(filter(Path.is_file, shipped(kind).rglob("*"))):
            name = kind / path.relative_to(shipped(kind))
            if folder is None:
                print(name)
            elif (copy := folder / name).exists():
                print(f"{copy} is there already, and is kept")
            else:
                copy.parent.mkdir(parents=True, exist_ok=True)
                print(shutil.copyfile(path, copy))
