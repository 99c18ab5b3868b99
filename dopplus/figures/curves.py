"""Scores against lead time, and losses against training step."""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct under every common colour blindness.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
Styles = Mapping[str, dict[str, Any]]


def line_styles(models: list[str]) -> Styles:
    colours, markers = cycle(_COLOURS), cycle("os^Dv")
    return {
        model: {"color": "0.35", "linestyle": "--"}
        if model == "persistence"
        else {"color": next(colours), "marker": next(markers), "markersize": 3}
        for model in models
    }


def with_units(label: str, units: str) -> str:
    return f"{label} ({'reflectance factor' if units == '1' else units})"


def skill_curves(scores: xr.Dataset, styles: Styles) -> Figure:
    """MAE, bias and MAESS from scores on (model, lead_minutes)."""
    units = str(scores.units.item())
    labels = {
        "mae": with_units("MAE", units),
        "bias": with_units("Bias", units),
        "maess": "MAE skill score (1 is perfect)",
    }
    figure = Figure((11, 3.3), layout="constrained")
    for axes, (metric, label) in zip(figure.subplots(1, 3), labels.items(), strict=True):
        for model, style in styles.items():
            curve = scores[metric].sel(model=model).dropna("lead_minutes")
            axes.plot(curve.lead_minutes / 60, curve, label=model, **style)
        if metric == "bias":
            axes.axhline(0, color="0.7", linewidth=0.8, zorder=0)
        axes.set(xlabel="Lead time (h)", ylabel=label, xlim=(0, None))
        axes.grid(alpha=0.25)
    figure.axes[0].legend(frameon=False)
    return figure


def training_curves(folders: Mapping[str, Path], styles: Styles) -> Figure:
    """From each model's `steps.csv` and `validation.csv`."""
    figure = Figure((11, 3.3), layout="constrained")
    training, single, rolled = figure.subplots(1, 3)
    for model, folder in folders.items():
        steps, checks = (pd.read_csv(folder / name) for name in ("steps.csv", "validation.csv"))
        smooth = steps.loss.rolling(max(1, len(steps) // 50), min_periods=1).mean()
        training.plot(steps.step, smooth, label=model, color=styles[model]["color"])
        single.plot(checks.step, checks.loss, **styles[model])
        rolled.plot(checks.step, checks.rollout_loss, **styles[model])
    titles = ("Training (running mean)", "Validation, one step", "Validation, over a rollout")
    for axes, title in zip(figure.axes, titles, strict=True):
        axes.set(xlabel="Optimizer step", ylabel="Scaled mean squared error", title=title)
        axes.grid(alpha=0.25)
    training.set_yscale("log")
    training.legend(frameon=False)
    return figure
