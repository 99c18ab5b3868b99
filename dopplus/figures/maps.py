"""Forecasts beside the truth."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from dopplus.core.channels import Channel, Floats
from dopplus.core.grid import Grid
from dopplus.figures.curves import with_units


def case_panels(
    rows: Mapping[str, Sequence[Floats | None]],
    titles: Sequence[str],
    grid: Grid,
    about: Channel,
    land: Floats | None,
) -> Figure:
    """A map for each row and title; the first row sets the colour scale. None is a gap."""
    height = 2.5 * float(np.clip(grid.shape[0] / grid.shape[1], 0.3, 1.5))
    figure = Figure((2.5 * len(titles) + 1.4, height * len(rows) + 0.6), layout="constrained")
    panels = figure.subplots(len(rows), len(titles), sharex=True, sharey=True, squeeze=False)
    reference = [field for field in next(iter(rows.values())) if field is not None]
    low, high = np.nanpercentile(reference, [0.2, 99.8])
    # Cloud is bright, whether that means cold or reflective.
    colours = colormaps["Greys" if about.units == "K" else "Greys_r"].with_extremes(bad="#CC79A7")
    half = grid.step / 2
    extent = (grid.west - half, grid.east + half, grid.south - half, grid.north + half)
    for line, (name, fields) in zip(panels, rows.items(), strict=True):
        line[0].set_ylabel(f"{name}\nLatitude (°N)")
        for axes, field in zip(line, fields, strict=True):
            values = np.full(grid.shape, np.nan) if field is None else field
            image = axes.imshow(values, colours, vmin=low, vmax=high, origin="lower", extent=extent)
            if land is not None and land.min() < 0.5 < land.max():
                axes.contour(grid.lon, grid.lat, land, [0.5], colors="#E69F00", linewidths=0.5)
    for top, bottom, title in zip(panels[0], panels[-1], titles, strict=True):
        top.set_title(title)
        bottom.set_xlabel("Longitude (°E)")
    figure.colorbar(image, ax=panels, shrink=0.8, label=with_units(about.name, about.units))
    return figure
