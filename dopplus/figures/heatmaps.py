"""FSS by lead and window, and confusion matrices."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from dopplus.figures.style import DIVERGING, panels, plain_log_ticks, spoken


def _limit(values: np.ndarray) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0.01))


def fss_differences(
    scores: xr.Dataset, model: str, rivals: Sequence[str], cell_km: float
) -> Figure:
    """Percentile FSS of `model` minus each rival's, for each category."""
    events = scores.observed_category.values
    scores = scores[["percentile_fss", "skilful_fss"]].sel(event=events)
    scores = scores.dropna("window", how="all", subset=["percentile_fss"])
    figure, grid = panels(
        len(rivals), events.size, 0.9 + 2.1 * len(rivals), sharex=True, sharey=True
    )
    for row, rival in zip(grid, rivals, strict=True):
        pair = scores.sel(model=[model, rival]).transpose("event", "model", "window", ...)
        pair = pair.isel(lead_minutes=pair.skilful_fss.notnull().all(["event", "model"]).values)
        hours, km = pair.lead_minutes.values / 60, pair.window.values * cell_km
        fss, margins = pair.percentile_fss.values, (pair.percentile_fss - pair.skilful_fss).values
        limit = _limit(fss[:, 0] - fss[:, 1])
        for axes, (ours, theirs), both in zip(row, fss, margins, strict=True):
            axes.set_facecolor("0.75")
            mesh = axes.pcolormesh(
                hours, km, ours - theirs, cmap=DIVERGING, vmin=-limit, vmax=limit, rasterized=True
            )
            for margin, line in zip(both, ("solid", "dotted"), strict=True):
                if min(margin.shape) > 1 and (margin > 0).any() and (margin < 0).any():
                    axes.contour(hours, km, margin, [0], colors="k", linestyles=line, linewidths=1)
        row[0].set(ylabel="Window (km)", yscale="log", ylim=(0.9 * km[0], 1.1 * km[-1]))
        plain_log_ticks(row[0].yaxis)
        figure.colorbar(mesh, ax=row, pad=0.01, aspect=15, label=f"{model} minus\n{rival}")
    for top, bottom, event in zip(grid[0], grid[-1], events, strict=True):
        top.set_title(spoken(event))
        bottom.set_xlabel("Lead time (h)")
    return figure


def _matrix(axes: Axes, shares: xr.DataArray, colours: np.ndarray, **scale: object) -> AxesImage:
    image = axes.imshow(colours, aspect="auto", **scale)  # type: ignore[arg-type]
    for (row, column), share in np.ndenumerate(shares.values):
        dark = np.mean(image.to_rgba(colours[row, column])[:3]) < 0.5
        text = f"{share:z.2f}" if np.isfinite(share) else ""
        look = {"color": "w" if dark else "k", "fontsize": 8, "in_layout": False}
        axes.text(column, row, text, ha="center", va="center", **look)  # type: ignore[arg-type]
    names = [spoken(name) for name in shares.observed_category.values]
    axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel("Forecast")
    return image


def confusion_matrices(confusion: xr.DataArray) -> Figure:
    """From (model, observed_category, forecast_category)."""
    figure, (row,) = panels(1, confusion.model.size, 3.5, sharey=True)
    for axes, shares in zip(row, confusion, strict=True):
        image = _matrix(axes, shares, shares.values, cmap="Blues", vmin=0, vmax=1)
        axes.set_title(shares.model.item())
    row[0].set_ylabel("Observed")
    figure.colorbar(image, ax=row, pad=0.01, label="Share of the observed category")
    return figure


def confusion_differences(confusion: xr.DataArray) -> Figure:
    """The first model minus each other one. More on the diagonal, or less off it, is a gain."""
    figure, (row,) = panels(1, confusion.model.size - 1, 3.5, sharey=True)
    differences = confusion[0].drop_vars("model") - confusion[1:]
    limit, sign = _limit(differences.values), 2 * np.eye(confusion.shape[-1]) - 1
    for axes, rival in zip(row, differences.model.values, strict=True):
        shares = differences.sel(model=rival)
        image = _matrix(axes, shares, sign * shares.values, cmap=DIVERGING, vmin=-limit, vmax=limit)
        axes.set_title(f"{confusion.model.values[0]} minus {rival}")
    row[0].set_ylabel("Observed")
    figure.colorbar(image, ax=row, pad=0.01, label="Gain in share (blue is better)")
    return figure
