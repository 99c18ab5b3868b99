"""One ABI L1b file: counts to physical values, quality flags, and cell means."""

from collections.abc import Callable
from typing import Any, BinaryIO

import h5py
import numpy as np
from numba import njit
from numpy.typing import NDArray

from dopplus.core import chunks
from dopplus.core.channels import Floats
from dopplus.core.grid import Grid
from dopplus.sources.abi_navigation import FixedGrid, pixel_map

LAST_REFLECTIVE_BAND = 6
WORST_USABLE_FLAG = 1  # "conditionally usable"
_FIRST_SCAN_SECONDS = 17 * 365 * 86400  # `t` counts from 2000, and ABI first scanned in 2017.
_PLAIN_CHUNK = (226, 226)


def read_band(
    source: str | BinaryIO, band: int, grid: Grid, max_zenith: float, calibration: str = "default"
) -> Floats:
    """Cell means (lat, lon) of reflectance factor or kelvins, NaN where no pixel is usable.

    The `credit` calibration is the authors': flags are ignored, and radiance is floored at 1e-8.
    """
    with h5py.File(source, "r", locking=False) as file:
        if (found := int(np.ravel(file["band_id"][()])[0])) != band:
            raise ValueError(f"it holds band {found}, not band {band}")
        if "t" in file and not file["t"][()] > _FIRST_SCAN_SECONDS:
            raise ValueError("the scan was aborted")
        radiance, flags = file["Rad"], file["DQF"]
        if radiance.dtype.itemsize != 2 or flags.dtype.itemsize != 1:
            raise ValueError("Rad and DQF are not stored as counts and flags")
        table = _calibration(file, band, calibration)
        worst = 255 if calibration == "credit" else WORST_USABLE_FLAG
        chunk = radiance.chunks or _PLAIN_CHUNK
        read_counts = _chunk_reader(radiance, chunk, np.uint16)
        read_flags = _chunk_reader(flags, chunk, np.uint8)
        sums = np.zeros((grid.shape[0] * grid.shape[1], 2))
        for block in pixel_map(fixed_grid(file), chunk, grid, max_zenith):
            counts, quality = read_counts(block.top, block.left), read_flags(block.top, block.left)
            _accumulate(counts, quality, worst, table, block.start, block.stop, block.cell, sums)
    with np.errstate(invalid="ignore"):
        return (sums[:, 0] / sums[:, 1]).astype(np.float32).reshape(grid.shape)


def _number(value: Any) -> float:
    """The decimal that a float32 constant stands for: 5.6e-05, not 5.60000008e-05."""
    return float(str(np.ravel(value)[0]))


def fixed_grid(file: h5py.File) -> FixedGrid:
    def axis(name: str) -> tuple[float, float]:
        # Packed as NOAA writes them, or plain floats once a tool has saved the file again.
        scale, offset = (
            file[name].attrs.get("scale_factor", 1),
            file[name].attrs.get("add_offset", 0),
        )
        angles = file[name][:].astype(float) * _number(scale) + _number(offset)
        # The fixed grid is whole microradians, so this only removes float32's error.
        first, last = round(angles[0], 7), round(angles[-1], 7)
        even, step = np.linspace(first, last, angles.size, retstep=True)
        if not np.abs(angles - even).max() < abs(step) / 100:
            raise ValueError(f"{name} is not evenly spaced")
        return float(first), round(float(step), 12)

    projection = file["goes_imager_projection"].attrs
    if file["Rad"].shape != (file["y"].size, file["x"].size):
        raise ValueError("Rad is not on (y, x)")
    return FixedGrid(
        file["Rad"].shape,
        *axis("x"),
        *axis("y"),
        origin=_number(projection["longitude_of_projection_origin"]),
        height=_number(projection["perspective_point_height"]),
        equator_radius=_number(projection["semi_major_axis"]),
        pole_radius=_number(projection["semi_minor_axis"]),
    )


def _calibration(file: h5py.File, band: int, calibration: str) -> Floats:
    """The physical value of each of the 65,536 unsigned counts; NaN for the fill."""

    def constant(name: str) -> float:
        value = _number(file[name][()])
        if value == -999 or not np.isfinite(value):
            raise ValueError(f"its calibration constant {name} is missing")
        return value

    attributes = file["Rad"].attrs
    radiance = np.arange(2**16, dtype=float) * _number(attributes["scale_factor"])
    radiance += _number(attributes["add_offset"])
    if calibration == "credit":
        radiance = np.maximum(radiance, 1e-8)
    if band <= LAST_REFLECTIVE_BAND:
        values = constant("kappa0") * radiance
    else:
        # Noise makes the coldest radiances negative. They take the coldest value that exists.
        radiance = np.maximum(radiance, radiance[radiance > 1e-9].min())
        planck = constant("planck_fk2") / np.log1p(constant("planck_fk1") / radiance)
        values = (planck - constant("planck_bc1")) / constant("planck_bc2")
    values[int(np.ravel(attributes["_FillValue"])[0]) % 2**16] = np.nan
    return values.astype(np.float32)


def _chunk_reader(
    dataset: h5py.Dataset, chunk: tuple[int, int], dtype: type[np.unsignedinteger]
) -> Callable[[int, int], np.ndarray]:
    """A function from a chunk's corner to its flat values, as unsigned integers."""
    creation = dataset.id.get_create_plist()
    filters = [creation.get_filter(i)[0] for i in range(creation.get_nfilters())]
    shuffle, zlib = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
    direct = (
        filters in ([zlib], [shuffle, zlib])
        and dataset.chunks == chunk
        and dataset.dtype.byteorder != ">"
    )
    # Flags are alike in most chunks, so the last one is worth remembering.
    previous: tuple[bytes, np.ndarray] = (b"", np.empty(0))

    def read(top: int, left: int) -> np.ndarray:
        nonlocal previous
        if direct:
            try:
                skipped, data = dataset.id.read_direct_chunk((top, left))
            except RuntimeError:  # A chunk that is all fill may never have been written.
                skipped = True
            if not skipped:
                if data != previous[0]:
                    size = chunk[0] * chunk[1]
                    previous = data, chunks.decode(data, size, dtype, shuffle in filters)
                return previous[1]
        values = np.zeros(chunk, dtype)
        part = dataset[top : top + chunk[0], left : left + chunk[1]]
        values[: part.shape[0], : part.shape[1]] = part.astype(dtype)
        return values.ravel()

    return read


@njit(cache=True)
def _accumulate(
    counts: NDArray[np.uint16],
    flags: NDArray[np.uint8],
    worst_flag: int,
    table: Floats,
    start: NDArray[np.uint32],
    stop: NDArray[np.uint32],
    cell: NDArray[np.uint32],
    sums: np.ndarray,
) -> None:
    """Add each run's usable values, and how many there are, to its cell."""
    for run in range(cell.size):
        total, usable = 0.0, 0
        for pixel in range(start[run], stop[run]):
            value = table[counts[pixel]]
            if flags[pixel] <= worst_flag and not np.isnan(value):
                total += value
                usable += 1
        sums[cell[run], 0] += total
        sums[cell[run], 1] += usable
