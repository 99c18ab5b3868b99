"""A CF netCDF forecast file, ours or anyone's, under one set of names."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from dopplus.core import regrid
from dopplus.core.channels import Floats, band_name, channel
from dopplus.core.files import check_format
from dopplus.core.grid import Grid
from dopplus.core.times import Span, Time, parse_time, to_seconds
from dopplus.data.forecasts import FORMAT_VERSION
from dopplus.sources.netcdf import open_netcdf

# Each coordinate's standard name, and what else files call it.
_ALIASES = {
    "latitude": ("lat",),
    "longitude": ("lon",),
    "forecast_reference_time": ("init_time", "reftime", "reference_time"),
    "forecast_period": ("step", "lead_time", "leadtime", "prediction_timedelta"),
    "time": ("valid_time", "t"),
    "realization": ("member", "number", "ensemble", "ens", "ensemble_member_label"),
}
_KELVINS = {"k": 0.0, "kelvin": 0.0, "kelvins": 0.0, "degk": 0.0}
_KELVINS |= dict.fromkeys(["degc", "celsius", "degree_celsius", "degrees_celsius", "°c"], 273.15)


class CfForecast:
    """Raises `ValueError` for what it cannot make sense of."""

    def __init__(
        self, path: str, grid: Grid, channels: Sequence[str], variables: Mapping[str, str]
    ) -> None:
        self.path, self.grid, self.dataset = path, grid, open_netcdf(path)
        self.attrs = self.dataset.attrs
        if str(self.attrs.get("source")).startswith("dopplus"):
            check_format(Path(path), self.attrs.get("format_version"), FORMAT_VERSION)
        lat, lon = self._find("latitude"), self._find("longitude")
        if lat is None or lon is None or lat.ndim != 1 or lon.ndim != 1 or lat.dims == lon.dims:
            raise ValueError("it has no latitude and longitude axes")
        self.lat, self.lon = lat.values.astype(float), lon.values.astype(float)
        self._map_dims = (*lat.dims, *lon.dims)
        self.on_grid = grid.matches(self.lat, self.lon)
        self.variables = self._variables(channels, variables)
        dims = {dim for variable in self.variables.values() for dim in variable.dims}
        member = self._find("realization")
        names = (*(() if member is None else member.dims), "realization", *_ALIASES["realization"])
        self._member = next((name for name in names if name in dims), None)
        self.members = self.dataset.sizes[self._member] if self._member else 1

    def _find(self, standard_name: str) -> xr.Variable | None:
        found = self.dataset.variables
        declared = (n for n, v in found.items() if v.attrs.get("standard_name") == standard_name)
        # A variable called `time` may be declared as something else, such as the start.
        named = (
            name
            for name in (*_ALIASES[standard_name], standard_name)
            if name in found and found[name].attrs.get("standard_name") not in _ALIASES
        )
        return next((found[name] for name in (*declared, *named)), None)

    def _variables(
        self, channels: Sequence[str], names: Mapping[str, str]
    ) -> dict[str, xr.Variable]:
        maps = {
            str(name): field.variable
            for name, field in self.dataset.items()
            if set(self._map_dims) <= set(field.dims)
        }
        if stacked := "BT_or_R" in maps:  # As the paper's authors write them.
            for index, band in enumerate(self.dataset["channel"].values):
                maps[band_name(int(band))] = maps["BT_or_R"].isel(channel=index)
        if lacking := set(names.values()) - maps.keys():
            raise ValueError(f"it has no map called {min(lacking)}, but {', '.join(maps)}")
        found = {name: maps[key] for name in channels if (key := names.get(name, name)) in maps}
        if not found and not stacked and len(channels) == len(maps) == 1:
            (only,) = maps.values()
            if only.attrs.get("standard_name", "").endswith("brightness_temperature"):
                found = {channels[0]: only}
        if not found:
            raise ValueError(
                f"none of its maps ({', '.join(maps)}) is called {' or '.join(channels)}: say "
                "which is which under score.outside.<name>.variables"
            )
        return found

    @cached_property
    def frames(self) -> dict[tuple[Time, Span], dict[str, int]]:
        """The index of the map for each start and lead."""
        start, period, valid = map(
            self._find, ("forecast_reference_time", "forecast_period", "time")
        )
        if start is None and "time" in self.dataset and period is not None and period.ndim:
            time = self.dataset["time"].variable
            if not set(period.dims) & set(time.dims):  # It cannot be the valid time, then.
                start, valid = time, None
        if start is None and re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]+", Path(self.path).parent.name):
            start = xr.Variable((), parse_time(Path(self.path).parent.name))
        if any(time is not None and time.dtype.kind != "M" for time in (start, valid)):
            raise ValueError("its times have no units of the form 'hours since ...'")
        if start is not None and valid is not None:
            lead = valid - start
        elif period is not None and (start is not None or valid is not None):
            lead = _as_span(period)
            start = valid - lead if start is None else start  # type: ignore[operator]
        else:
            raise ValueError("it needs two of forecast_reference_time, forecast_period and time")
        starts, leads = xr.broadcast(xr.DataArray(start), xr.DataArray(lead))
        # Whole minutes, as a frame's time is.
        first = to_seconds(starts.values).astype("M8[m]").astype("M8[s]")
        spans = (leads.values + Span(30, "s")).astype("m8[m]").astype("m8[s]")
        frames = {
            (first[index], spans[index]): dict(zip(map(str, starts.dims), index, strict=True))
            for index in np.ndindex(starts.shape)
        }
        if len(frames) < starts.size:
            raise ValueError("it holds one start and lead twice")
        return {key: index for key, index in frames.items() if key[1] > Span(0, "s")}

    def read(self, name: str, start: Time, lead: Span) -> Floats:
        """(member, lat, lon) on the grid, in the channel's units."""
        variable = self.variables[name].isel(self.frames[start, lead], missing_dims="ignore")
        other = {
            d: n for d, n in variable.sizes.items() if d not in (*self._map_dims, self._member)
        }
        if extra := [dim for dim, size in other.items() if size > 1]:
            raise ValueError(
                f"{name} has a dimension, {extra[0]}, that is not time, place or member"
            )
        values = variable.load().transpose(..., *self._map_dims).values
        values = values.astype(np.float32, copy=False).reshape(-1, *values.shape[-2:])
        about, units = channel(name), str(variable.attrs.get("units", channel(name).units))
        if about.units == "K":
            if units.lower() not in _KELVINS:
                raise ValueError(f"{name} is in {units!r}, not kelvins or degrees Celsius")
            if offset := _KELVINS[units.lower()]:
                values = values + np.float32(offset)
        elif units in ("%", "percent"):
            values = values / 100
        # An undeclared fill value or unit would give a number that looks like a score.
        low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
        slack = np.ptp(about.bounds) / 4
        if low <= about.bounds[0] - slack or high >= about.bounds[1] + slack:
            raise ValueError(
                f"{name} runs from {low:g} to {high:g}, which is no {about.long_name}: check its "
                "units and _FillValue"
            )
        return np.ascontiguousarray(values if self.on_grid else self._regridded(values))

    @cached_property
    def _cells(self) -> regrid.CellMeans:
        cells = regrid.CellMeans(self.lat, self.lon, self.grid)
        if not cells.covered.any():
            raise ValueError(f"it lies outside the grid, {self.grid}")
        return cells

    def _regridded(self, values: np.ndarray) -> Floats:
        """Cell means of a finer grid, or interpolation of a coarser one. NaN beyond its edge."""
        grid, cells = self.grid, self._cells
        (lat, rows), (lon, columns) = regrid.ascending(self.lat), regrid.around(grid, self.lon)
        offsets = np.array([lat[0] - grid.south, grid.near(lon[:1])[0] - grid.west]) / grid.step
        on_centres = np.abs(offsets - offsets.round()).max() < 0.01
        ratio = max(regrid.spacing(lat), regrid.spacing(lon)) / grid.step
        if ratio < 0.99 or (ratio < 1.01 and on_centres):
            return np.stack([cells(field[cells.rows.span, cells.columns.span]) for field in values])
        across = regrid.bracket(lon, grid.lon[0], grid.lon[-1])
        fine = regrid.bilinear(values[:, rows][..., columns[across]], lat, lon[across], *grid.axes)
        return np.where(cells.covered, fine, np.float32(np.nan))


def _as_span(period: xr.Variable) -> xr.Variable:
    units = str(period.attrs.get("units", ""))
    if not units:
        raise ValueError("its forecast_period has no units")
    return xr.Variable(period.dims, period.values * pd.Timedelta(f"1 {units}").to_timedelta64())
