"""The score files: everything in `scores.nc`, and the headline in `summary.csv`."""

from pathlib import Path

import xarray as xr

from dopplus.core.errors import InputError
from dopplus.core.files import atomic, check_format

FORMAT_VERSION = 1
METRICS = ("mae", "rmse", "bias", "maess")
_LABELS = ("model", "channel", "region", "lead_minutes")


def write_scores(folder: Path, scores: xr.Dataset) -> None:
    rows = scores[["starts"]].assign(value=scores[list(METRICS)].to_dataarray("metric"))
    table = rows.to_dataframe([*_LABELS, "metric"]).reset_index().query("starts > 0")
    for name in ("weighting", "pooling"):
        table[name] = scores.attrs[name]
    columns = [*_LABELS, "metric", "value", "starts", "weighting", "pooling"]
    with atomic(folder / "summary.csv") as partial:
        table[columns].to_csv(partial, index=False, float_format="%.9g")
    # Last, since this file is what says that the scores are up to date.
    with atomic(folder / "scores.nc") as partial:
        scores.assign_attrs(format_version=FORMAT_VERSION).to_netcdf(partial, engine="netcdf4")


def read_scores(folder: Path) -> xr.Dataset:
    path = folder / "scores.nc"
    try:
        scores = xr.load_dataset(path, engine="netcdf4")
    except (OSError, ValueError):
        raise InputError(f"{path} is absent or damaged: run 'dopplus score'") from None
    check_format(path, scores.attrs.get("format_version"), FORMAT_VERSION)
    return scores


def stored_digest(folder: Path) -> str | None:
    """Of what the stored scores were made from, if they are whole."""
    try:
        return read_scores(folder).attrs["made_from"] if (folder / "summary.csv").exists() else None
    except InputError:
        return None
