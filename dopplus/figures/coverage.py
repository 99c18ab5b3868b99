"""The archive's coverage calendar."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure


def coverage_calendar(months: np.ndarray, counts: np.ndarray) -> Figure:
    """Frames on (month, day of the month); negative past a month's end."""
    figure = Figure((11, 1.3 + 0.2 * months.size), layout="constrained")
    axes = figure.subplots()
    colours = colormaps["viridis"].with_extremes(under="0.88")
    days, rows = np.arange(0.5, 32), np.arange(months.size + 1) - 0.5
    frames = np.ma.masked_less(counts, 0)
    mesh = axes.pcolormesh(
        days, rows, frames, cmap=colours, vmin=0.5, vmax=max(counts.max(), 1), edgecolors="white"
    )
    axes.set_yticks(range(months.size), [str(month) for month in months])
    axes.set(xlabel="Day of the month (grey: no frame)", xticks=range(1, 32, 2))
    axes.invert_yaxis()
    figure.colorbar(mesh, label="Frames", aspect=8)
    return figure
