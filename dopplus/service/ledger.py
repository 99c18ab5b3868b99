"""The files that the service has put in its folder, which are the only ones that it deletes."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dopplus.core.files import file_version, write_text
from dopplus.core.times import Time, show


class Ledger:
    def __init__(self, folder: Path, state: Path) -> None:
        self.folder, self.path, self.staging = folder, state / "written.json", folder / ".staging"
        # By name: the start that it belongs to, and its size and time when it was written.
        self.entries: dict[str, list[object]] = {}
        if self.path.exists():
            self.entries = json.loads(self.path.read_bytes())

    @contextmanager
    def writing(self, name: str, start: Time) -> Iterator[Path]:
        """Yield a hidden path, and move it to `name` if the block succeeds."""
        staged, final = self.staging / Path(name).name, self.folder / name
        for folder in (staged.parent, final.parent):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            yield staged
            # Listed first, so that a kill cannot leave a file that is never deleted.
            self._save(self.entries | {name: [show(start), *file_version(staged)[1:]]})
            os.replace(staged, final)
        finally:
            staged.unlink(missing_ok=True)

    def delete_before(self, time: Time, prefix: str = "") -> None:
        """A file that someone has changed or replaced since is theirs, and stays."""
        old = {n for n, (start, *_) in self.entries.items() if str(start) < show(time)}
        if not (old := {name for name in old if name.startswith(prefix)}):
            return
        for name in old:
            path = self.folder / name
            if path.is_file() and list(file_version(path)[1:]) == self.entries[name][1:]:
                path.unlink()
        self._save({name: entry for name, entry in self.entries.items() if name not in old})

    def _save(self, entries: dict[str, list[object]]) -> None:
        write_text(self.path, json.dumps(entries))
        self.entries = entries
