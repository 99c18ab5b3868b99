"""What every source offers, and how its files are found and opened."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from dopplus.core.channels import Floats
from dopplus.core.errors import InputError
from dopplus.core.grid import Axis
from dopplus.core.times import Time


class Unusable(InputError):
    """One file or frame cannot be used. It costs only itself."""


class Unreadable(Unusable):
    """A file is damaged, foreign or out of reach."""


@dataclass
class Listing:
    """What a source has, as far as names and headers tell."""

    files: dict[Time, tuple[str, ...]] = field(default_factory=dict)
    incomplete: dict[Time, str] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)


class Source(Protocol):
    """`lat` and `lon` ascend. A source is pickled to the other ranks once it is listed."""

    channels: tuple[str, ...]
    lat: Axis
    lon: Axis
    listing: Listing

    def read(self, time: Time) -> Floats:
        """(channel, lat, lon) in physical units, NaN where missing. Raises `Unusable`."""
        ...


def find_files(root: Path, suffixes: Sequence[str], setting: str) -> list[str]:
    """`root` itself, or the files with these endings at any depth below it, through links."""
    if not root.exists():
        raise InputError(f"{setting}: {root} does not exist")
    if root.is_file():
        return [str(root)]
    found, visited, endings = [], set(), tuple(suffixes)
    for folder, subfolders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        found += [
            os.path.join(folder, name)
            for name in names
            if name.lower().endswith(endings) and not name.startswith(".")
        ]
    if not found:
        raise InputError(f"{setting}: {root} holds no {' or '.join(suffixes)} file")
    return sorted(found)


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn whatever a damaged or foreign file makes a library raise into `Unreadable`."""
    try:
        yield
    except Unusable:
        raise
    except (OSError, RuntimeError, ValueError, TypeError, LookupError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Unreadable(f"cannot read {path}: {cause}") from None
