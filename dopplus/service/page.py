"""The static page: `index.html`, and a script of pictures for each of its layers."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, Template
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_hex

from dopplus.config import Config
from dopplus.core.channels import Floats, channel
from dopplus.core.files import write_text
from dopplus.core.times import HOUR, Time, minutes, show, stamp
from dopplus.data.store import Store
from dopplus.figures.loop import coast_path, picture
from dopplus.figures.maps import colour_scale
from dopplus.figures.style import MISSING, lead_label
from dopplus.service.ledger import Ledger
from dopplus.service.products import Products
from dopplus.verify.events import ROUNDING

PAST = 2 * HOUR
MOST_PAST, MOST_LEADS, MOST_SITES = 6, 24, 500
_CHANCES = ScalarMappable(Normalize(0, 1), colormaps["viridis"].with_extremes(bad=MISSING))


@cache
def _template() -> Template:
    return Environment(loader=PackageLoader("dopplus.service"), autoescape=True).get_template(
        "live.html"
    )


def _thinned(count: int, most: int) -> np.ndarray:
    """Evenly spaced, ending with the last."""
    return np.arange(count)[:: -(-count // most) * -1][::-1]


def write_page(
    config: Config, ledger: Ledger, frames: Store, products: Products, scores: pd.DataFrame
) -> None:
    forecast, grid = products.forecast, config.grid
    start = forecast.forecast_reference_time.values.astype("M8[s]")[()]
    past = frames.times[(frames.times >= start - PAST) & (frames.times <= start)]
    past, steps = past[_thinned(past.size, MOST_PAST)], _thinned(forecast.time.size, MOST_LEADS)
    layers = []
    for index, (title, units, scale, fields) in enumerate(_layers(frames, products, past, steps)):
        name = f"page/{stamp(start)}.{index}.js"
        with ledger.writing(name, start) as path:
            pictures = json.dumps([picture(field, scale) for field in fields])
            path.write_text(f"layerLoaded({index}, {pictures});\n", encoding="utf-8")
        ends = [
            f"{end:.0%}" if not units else f"{end:.3g} {units}".removesuffix(" 1")
            for end in scale.get_clim()
        ]
        colours = [to_hex(colour) for colour in scale.cmap(np.linspace(0, 1, 9))]
        layers.append({"title": title, "file": name, "ends": ends, "colours": colours})
    times = [*past, *forecast.time.values[steps]]
    page = _template().render(
        config=config,
        about=forecast.attrs,
        members=forecast.sizes.get("member", 1),
        start=show(start),
        stale_minutes=int(minutes(config.live.stale_after)),
        shape=grid.shape,
        coast=coast_path(grid),
        layers=layers,
        labels=[_label(time, start) for time in times],
        now=past.size - 1,
        channel=channel(products.name),
        thresholds=products.thresholds,
        sites=_sites(config, frames, products, past, start),
        scores=_scores(scores),
    )
    write_text(ledger.folder / "index.html", page)


def _label(time: Time, start: Time) -> str:
    lead = int(minutes(time - start))
    return f"{show(time).replace('T', ' ')} UTC, " + (
        f"forecast +{lead_label(lead)}" if lead > 0 else "observed"
    )


def _layers(
    frames: Store, products: Products, past: np.ndarray, steps: np.ndarray
) -> Iterator[tuple[str, str, ScalarMappable, list[Floats]]]:
    """Title, units, colours and fields. The channel of the products is first, then its chances."""
    forecast = products.forecast
    for name in sorted(map(str, forecast.data_vars), key=products.name.__ne__):
        about, observed = channel(name), list(frames.read_all(past, [name])[:, 0])
        field = forecast[name].isel(member=0, missing_dims="ignore").variable
        title = about.long_name + (", one member" if "member" in forecast.dims else "")
        predicted = [field[step].values for step in steps]
        yield title, about.units, colour_scale(about, observed), observed + predicted
        if name == products.name:
            for threshold, chances in zip(products.thresholds, products.chances, strict=True):
                seen = [np.where(np.isnan(f), f, f <= threshold + ROUNDING) for f in observed]
                title = f"chance of cloud tops at or below {threshold:g} K"
                yield title, "", _CHANCES, [*seen, *chances[steps]]


def _listed(values: np.ndarray) -> list[Any]:
    """For JSON, which has no NaN."""
    return np.where(np.isnan(values), None, values.astype(float).round(2)).tolist()  # type: ignore[call-overload]


def _sites(
    config: Config, frames: Store, products: Products, past: np.ndarray, start: Time
) -> dict[str, Any] | None:
    if not products.sites:
        return None
    grid, observed = config.grid, frames.read_all(past, [products.name])[:, 0][:, *products.cells]
    chances = products.chances[:, :, *products.cells]
    return {
        "past": minutes(past - start).tolist(),
        "leads": minutes(products.forecast.forecast_period.values).tolist(),
        "count": len(products.sites),
        "places": [
            {
                "name": site.name,
                "x": site.column + 0.5,
                "y": grid.shape[0] - site.row - 0.5,
                "observed": _listed(observed[:, index]),
                "quantiles": _listed(products.quantiles[..., index]),
                "chances": _listed(chances[..., index]),
            }
            for index, site in enumerate(products.sites[:MOST_SITES])
        ],
    }


def _scores(table: pd.DataFrame) -> list[tuple[str, str, int, float, float]]:
    """Method, lead, count and the two mean errors, at the first lead and the whole hours."""
    shown = table[(table.lead_minutes % 60 == 0) | (table.lead_minutes == table.lead_minutes.min())]
    return [
        (method, lead_label(lead), len(rows), rows.crps.mean(), rows.persistence_mae.mean())
        for (method, lead), rows in shown.groupby(["method", "lead_minutes"])
    ]
