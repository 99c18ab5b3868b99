"""ABI scans from public buckets, and merged IR from NASA GES DISC."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from dopplus.core.errors import InputError
from dopplus.core.grid import Axis, east_of
from dopplus.core.times import Time
from dopplus.data.needs import Needs
from dopplus.download.jobs import Absent, Job
from dopplus.download.web import save_url
from dopplus.sources import buckets
from dopplus.sources.abi_scans import list_bucket
from dopplus.sources.netcdf import open_gridded

_MERGIR_LAT = -60 + (np.arange(3298) + 0.5) * 120 / 3298
_MERGIR_LON = -180 + (np.arange(9896) + 0.5) * 360 / 9896
_MERGIR_BYTES_PER_VALUE = 0.8


def observation_jobs(needs: Needs) -> list[Job]:
    settings = needs.config.observations
    if settings.source == "credit" or isinstance(settings.path, str):
        return []  # The authors' stores are not public, and `prepare` reads a bucket itself.
    return _abi(needs) if settings.source == "abi" else _mergir(needs)


def _abi(needs: Needs) -> list[Job]:
    config, fetch = needs.config, needs.config.fetch
    listing, sizes = list_bucket(
        fetch.abi_url, config.observations, config.grid, needs.frame_hours, fetch
    )
    times = np.array(sorted(listing.files), "M8[s]")
    urls = [url for time in times[needs.has_frame(times)] for url in listing.files[time]]
    if not urls:
        raise InputError(f"{fetch.abi_url} has no whole scan for these times, bands and satellite")
    return [
        Job(
            config.observations.folder / url[url.rindex("/ABI-L1b-Rad") + 1 :],
            sizes[url],
            True,
            partial(_save_object, url, fetch.attempts),
            _check_abi,
        )
        for url in urls
    ]


def _save_object(url: str, attempts: int, path: Path) -> None:
    try:
        content = buckets.download(url, attempts)
    except FileNotFoundError as error:
        raise Absent(str(error)) from None
    path.write_bytes(content)


def _check_abi(path: str) -> None:
    with h5py.File(path, "r", locking=False) as file:
        file["Rad"]


def _index_range(inside: np.ndarray, axis: Axis) -> tuple[int, int]:
    """First and last, both included, as OPeNDAP counts."""
    if not inside.any():
        raise InputError(f"merged IR covers only {axis[0]:.0f} to {axis[-1]:.0f} degrees north")
    return int(inside.argmax()), int(inside.size - 1 - inside[::-1].argmax())


def _mergir(needs: Needs) -> list[Job]:
    config, grid = needs.config, needs.config.grid
    reach = max(grid.step / 2, 0.02)  # Cells finer than the pixels take the nearest one.
    rows = _index_range(
        (grid.south - reach <= _MERGIR_LAT) & (grid.north + reach >= _MERGIR_LAT), _MERGIR_LAT
    )
    columns = _index_range(
        east_of(_MERGIR_LON, grid.west - reach) <= grid.east + reach, _MERGIR_LON
    )
    shape = (2, rows[1] - rows[0] + 1, columns[1] - columns[0] + 1)
    lat, lon = (f"[{first}:{last}]" for first, last in (rows, columns))
    # Files of different areas have the same names, so each area has its own folder.
    folder = config.observations.folder / "rows_{}-{}_columns_{}-{}".format(*rows, *columns)

    def check(path: str) -> None:
        if open_gridded(path)["Tb"].shape != shape:
            raise ValueError(f"it does not hold Tb of shape {shape}")

    def job(hour: Time) -> Job:
        name = f"{hour.item():%Y/%j/merg_%Y%m%d%H}_4km-pixel.nc4.nc4"
        url = f"{config.fetch.mergir_url}/{name}?Tb[0:1]{lat}{lon},time,lat{lat},lon{lon}"
        size = int(_MERGIR_BYTES_PER_VALUE * np.prod(shape))
        return Job(folder / name, size, False, partial(save_url, url, earthdata=True), check, True)

    return [job(hour) for hour in needs.frame_hours]
