"""The tables at the top of a report."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from dopplus.figures.selection import Selection
from dopplus.figures.style import with_units


class Cell(NamedTuple):
    text: str
    interval: str = ""
    best: bool = False
    significant: bool = False


Table = dict[str, list[Cell]]


def tables(chosen: Selection) -> Iterator[tuple[str, Table]]:
    """A caption and rows for each headline metric that the scores have."""
    scores = chosen.scores.sel(lead_minutes=chosen.round_leads, model=list(chosen.all_styles))
    units, ensembles = scores.units.item(), bool((scores.members > 1).any())
    digits = 2 if units == "K" else 4
    # A caption, decimals, and the best value.
    metrics: dict[str, tuple[str, int, float]] = {
        "mae": (with_units("Mean absolute error", units), digits, 0),
        "maess": ("MAE skill score", 3, 1),
        "bias": (with_units("Bias", units), digits, 0),
        "sharpness": ("Sharpness (0 is as observed)", 2, 0),
    }
    labels = [str(label) for label in scores.metric.values]
    if fss := [label for label in labels if label.startswith("percentile_fss")]:
        label = next((label for label in fss if label.endswith("_w9")), fss[0])
        threshold, window = label.split("_")[2:]
        metrics[label] = (f"Percentile FSS at {threshold[:-1]} K, {window[1:]} cells wide", 3, 1)
    if ensembles:
        metrics["crps"] = (with_units("Fair CRPS", units), digits, 0)
        metrics["spread_error"] = ("Spread over error", 2, 1)
    for label, (caption, decimals, ideal) in metrics.items():
        if label in labels and scores.value.sel(metric=label).count():
            yield caption, _values(scores.sel(metric=label), chosen.model, decimals, ideal)
    gap = "crps" if ensembles else "mae"
    if scores.difference_low.sel(metric=gap, model=chosen.model).count():
        caption = f"{metrics[gap][0]}: {chosen.model} minus each other, with its interval"
        yield caption, _differences(scores.sel(metric=gap), chosen.model, digits)


def _interval(low: Any, high: Any, decimals: int) -> str:
    return f"{low:z.{decimals}f} to {high:z.{decimals}f}" if np.isfinite(low) else ""


def _values(scores: xr.Dataset, main: str, decimals: int, ideal: float) -> Table:
    distance = abs(scores.value - ideal)
    best = (distance == distance.min("model")).values
    against = scores.sel(reference=main)
    significant = ((against.difference_low > 0) | (against.difference_high < 0)).values
    columns = (scores.value.values, scores.low.values, scores.high.values, best, significant)
    return {
        str(model): [
            Cell(f"{value:z.{decimals}f}", _interval(low, high, decimals), *map(bool, marks))
            if np.isfinite(value)
            else Cell("n/a")
            for value, low, high, *marks in zip(*row, strict=True)
        ]
        for model, *row in zip(scores.model.values, *columns, strict=True)
        if np.isfinite(row[0]).any()
    }


def _differences(scores: xr.Dataset, main: str, decimals: int) -> Table:
    table, ours = {}, scores.sel(model=main)
    for other in filter(main.__ne__, map(str, scores.model.values)):
        gaps = ours.value.values - scores.value.sel(model=other).values
        ends = (ours[f"difference_{end}"].sel(reference=other).values for end in ("low", "high"))
        table[other] = [
            Cell(
                f"{gap:+z.{decimals}f} ({_interval(low, high, decimals)})",
                significant=low * high > 0,
            )
            if np.isfinite(low)
            else Cell("n/a")
            for gap, low, high in zip(gaps, *ends, strict=True)
        ]
    return table
