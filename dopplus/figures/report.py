"""One self-contained page: a scorecard, score curves, a forecast beside the truth, and training."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from dopplus import __version__
from dopplus.config import Config
from dopplus.core.channels import Floats, channel
from dopplus.core.files import atomic, write_text
from dopplus.core.times import EPOCH, MINUTE, Time, show
from dopplus.data.archive import open_part
from dopplus.data.forecasts import forecast_path, open_forecast
from dopplus.data.inventory import Inventory
from dopplus.data.scores import read_scores
from dopplus.figures.coverage import coverage_calendar
from dopplus.figures.curves import line_styles, skill_curves, training_curves
from dopplus.figures.maps import case_panels

_ROUND_LEADS = (30, 60, 120, 180, 360, 720, 1440)


def lead_label(minutes: int) -> str:
    return f"{minutes} min" if minutes % 60 else f"{minutes // 60} h"


def headline(scores: xr.Dataset) -> xr.Dataset:
    """The window channel over the whole grid, at a few of the leads that most models have."""
    channels = list(scores.channel.values)
    chosen = scores.sel(channel="C13" if "C13" in channels else channels[-1], region="all")
    models_with = chosen.mae.count("model")
    leads = chosen.lead_minutes.values[(models_with == models_with.max()).values]
    round_leads = {*np.intersect1d(leads, _ROUND_LEADS), leads[0], leads[-1]}
    return chosen.sel(lead_minutes=sorted(round_leads))


def write_report(config: Config) -> Path:
    scores, folder = read_scores(config.scores_dir), config.workdir / "report"
    card, models = headline(scores), [str(model) for model in scores.model.values]
    styles, main = line_styles(models), str(card.channel.item())

    def save(name: str, figure: Figure) -> str:
        """Keep the figure as a file too, and return it encoded for the page."""
        with atomic(folder / f"{name}.png") as partial:
            figure.savefig(partial, format="png", dpi=110)
            return base64.b64encode(partial.read_bytes()).decode()

    curves = {
        channel(name).long_name: save(
            f"skill_{name}", skill_curves(scores.sel(channel=name, region="all"), styles)
        )
        for name in sorted(map(str, scores.channel.values), key=lambda name: name != main)
    }
    # The start with the most truth to show, whatever its scores.
    start = card.start.values[np.argmax(card.cells.sum(["model", "lead_minutes"]).values)].astype(
        "M8[s]"
    )
    runs = {model: config.workdir / "models" / model for model in models}
    runs = {model: run for model, run in runs.items() if (run / "validation.csv").exists()}
    inventory = Inventory.of(config)
    template = Environment(loader=PackageLoader("dopplus.figures"), autoescape=True)
    page = template.get_template("report.html").render(
        config=config,
        scores=scores.attrs,
        starts=[show(time) for time in scores.start.values],
        about=channel(main),
        leads=[lead_label(lead) for lead in card.lead_minutes.values],
        tables={metric: _table(card[metric], metric) for metric in ("mae", "maess", "bias")},
        left_out=float(card.cells_left_out.sum() / (card.cells_left_out.sum() + card.cells.sum())),
        curves=curves,
        case=save("case", _case(config, card, start)),
        case_start=show(start),
        training=save("training", training_curves(runs, styles)) if runs else None,
        inventory=inventory,
        calendar=save("coverage", coverage_calendar(*inventory.calendar())),
        show=show,
        version=__version__,
    )
    write_text(folder / "index.html", page)
    return folder / "index.html"


def _table(values: xr.DataArray, metric: str) -> dict[str, list[tuple[str, bool]]]:
    """For each model, every lead's text and whether it is the best there."""
    badness: Any = -values if metric == "maess" else abs(values)
    best = badness == badness.min("model")
    digits = 2 if metric != "maess" and values.units.item() == "K" else 3
    return {
        str(model): [
            (f"{value:.{digits}f}" if np.isfinite(value) else "n/a", bool(is_best))
            for value, is_best in zip(row, flags, strict=True)
        ]
        for model, row, flags in zip(values.model.values, values.values, best.values, strict=True)
    }


def _case(config: Config, card: xr.Dataset, start: Time) -> Figure:
    name, truth = str(card.channel.item()), open_part(config, "observations")
    leads = card.lead_minutes.values
    leads = leads[np.unique(np.linspace(0, leads.size - 1, 4).round().astype(int))]
    rows: dict[str, list[Floats | None]] = {
        "observed": [
            truth.read(time, [name])[0] if truth.has(time) else None
            for time in start + np.append(0, leads) * MINUTE
        ]
    }
    for model in card.model.values:
        if (path := forecast_path(config.forecasts_dir / model, start)).exists():
            with open_forecast(path) as forecast:
                fields = forecast[name].reindex(forecast_period=leads * MINUTE)
                rows[f"{model} forecast"] = [
                    rows["observed"][0],
                    *fields.transpose(..., "lat", "lon").values,
                ]
    land = None
    if config.terrain:
        land = open_part(config, "statics").read(EPOCH, ["land_mask"])[0][config.grid.interior]
    titles = ["start", *(f"+{lead_label(lead)}" for lead in leads)]
    return case_panels(rows, titles, config.grid, channel(name), land)
