"""Scores of earlier live forecasts against persistence, as their truth arrives."""

from pathlib import Path

import numpy as np
import pandas as pd

from dopplus.core.errors import InputError
from dopplus.core.files import write_text
from dopplus.core.grid import Grid
from dopplus.core.progress import log
from dopplus.core.times import Span, Time, minutes, show
from dopplus.data.forecasts import forecast_path, open_forecast
from dopplus.data.store import Store
from dopplus.service.products import members_at
from dopplus.verify.ensembles import ensemble_sums
from dopplus.verify.regions import Regions

COLUMNS = ("start", "lead_minutes", "channel", "method", "crps", "persistence_mae")


def update_scores(
    folder: Path, frames: Store, grid: Grid, name: str, now: Time, length: Span, earliest: Time
) -> pd.DataFrame:
    """Add the forecasts that are valid at the frame `now`, and drop starts before `earliest`."""
    path, rows = folder / "scores.csv", []
    regions, truth = Regions(grid, "area", ["all"]), frames.read(now, [name])[0]
    for start in frames.times[(frames.times >= now - length) & (frames.times < now)]:
        if not forecast_path(folder, start).exists():
            continue
        try:
            with open_forecast(forecast_path(folder, start)) as forecast:
                (steps,) = np.nonzero(forecast.time.values == now)
                if not steps.size or name not in forecast:
                    continue
                members, method = members_at(forecast[name], steps[0]), forecast.attrs.get("method")
        except InputError as error:
            log.warning("%s", error)
            continue
        held = frames.read(start, [name])
        usable = np.isfinite(truth) & np.isfinite(held[0]) & np.isfinite(members[0])
        weight = regions.row_weights @ usable.sum(1)
        # A single forecast's CRPS is its absolute error.
        sums = (
            ensemble_sums(
                len(m) + 1, regions.row_weights, 0, grid.shape[1], usable, m.swapaxes(0, 1), truth
            )[0]
            for m in (members, held)
        )
        if weight:
            rows.append(
                (show(start), minutes(now - start), name, method, *(s / weight for s in sums))
            )
    if path.exists():
        rows = [*pd.read_csv(path).itertuples(index=False), *rows]
    table = pd.DataFrame(rows, columns=COLUMNS).drop_duplicates(list(COLUMNS[:2]), keep="last")
    table = table[table.start >= show(earliest)]
    write_text(path, table.to_csv(index=False, float_format="%.6g"))
    return table
