"""Deciding what to ingest, and finding what is wrong with the input before any long work."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dopplus.config import Config
from dopplus.core.errors import InputError, some_of
from dopplus.core.progress import log
from dopplus.core.times import (
    EPOCH,
    Span,
    Times,
    guidance_hours,
    leads,
    minutes,
    nearest_hour,
    show,
)
from dopplus.data.archive import Part, open_part, part_folder
from dopplus.data.samples import sequence_starts, within
from dopplus.data.store import Store
from dopplus.sources.abi import Abi
from dopplus.sources.base import Source
from dopplus.sources.era5 import Era5
from dopplus.sources.mergir import MergedIr
from dopplus.sources.terrain import Statics


@dataclass(frozen=True)
class PartPlan:
    part: Part
    source: Source
    wanted: Times  # Listed times to store, or to record as dropped.
    stored: Times

    @cached_property
    def expected(self) -> Times:
        """What the archive will hold if every listed file proves good."""
        whole = [time for time in self.wanted if time in self.source.listing.files]
        return np.union1d(self.stored, np.array(whole, "M8[s]"))


def plan(config: Config, forecast_timestep: Span) -> dict[Part, PartPlan]:
    """Reads only names and headers, and writes nothing."""
    plans: dict[Part, PartPlan] = {}

    def add(part: Part, source: Source, wanted: Callable[[Times], np.ndarray]) -> PartPlan:
        for problem in source.listing.unreadable:
            log.warning("%s", problem)
        listed = np.array(sorted([*source.listing.files, *source.listing.incomplete]), "M8[s]")
        stored = listed[:0]
        if Store.exists(part_folder(config, part)):
            store = open_part(config, part)
            # Guidance from a later, larger download is cut to the grid that is already stored.
            stored, source.lat, source.lon = store.times, store.lat, store.lon
        plans[part] = PartPlan(part, source, listed[wanted(listed)], stored)
        return plans[part]

    def wanted(times: Times) -> np.ndarray:
        return _is_wanted(config, forecast_timestep, times)

    settings = config.observations
    source: Source = (
        Abi(settings, config.grid)
        if settings.source == "abi"
        else MergedIr(settings, config.grid, wanted)
    )
    frames = add("observations", source, wanted).expected
    in_periods = {name: within(frames, period) for name, period in config.periods or ()}
    for name, times in in_periods.items():
        if not times.size:
            raise InputError(f"periods.{name} holds no frame: {_describe(source, settings.path)}")
    if not frames.size:
        raise InputError(f"there is nothing to prepare: {_describe(source, settings.path)}")

    hours = None
    if config.guidance:
        needs = {f"periods.{name}": nearest_hour(times) for name, times in in_periods.items()}
        if config.forecast:
            needs["forecast"] = guidance_hours(
                config.forecast.starts, config.forecast.length, forecast_timestep
            )
        needed = np.concatenate(list(needs.values())) if config.periods else None
        source = Era5(config.guidance, config.grid)
        hours = add(
            "guidance",
            source,
            lambda times: np.ones(times.size, bool) if needed is None else np.isin(times, needed),
        ).expected
        for name, need in needs.items():
            _check_guidance(config, source, hours, name, need)

    if config.training:
        for name, times in in_periods.items():
            if not sequence_starts(times, hours, config.model.timestep).size:
                raise InputError(
                    f"periods.{name} holds no two frames {minutes(config.model.timestep)} min "
                    f"apart (model.timestep): its frames are at {some_of(map(show, times))}"
                )
    if config.terrain:
        add("statics", Statics(config.terrain, config.grid), lambda times: times == EPOCH)
        plans["statics"].source.read(EPOCH)
    return plans


def check_starts(config: Config, observations: PartPlan) -> None:
    """Refuse a campaign that has a start time without a scan."""
    if (lacking := np.setdiff1d(config.for_forecasting().starts, observations.expected)).size:
        raise InputError(
            f"forecast needs observations for {_explained(lacking, observations.source)}, but "
            f"{_describe(observations.source, config.observations.path)}. List start times to go "
            "without under forecast.skip."
        )


def _explained(times: Times, source: Source) -> str:
    why = source.listing.incomplete
    return some_of((show(time) + (f" ({why[time]})" if time in why else "") for time in times), 3)


def _is_wanted(config: Config, timestep: Span, times: Times) -> np.ndarray:
    """Without periods, everything. With them, the periods and what the forecasts need."""
    if config.periods is None:
        return np.ones(times.size, bool)
    wanted = np.zeros(times.size, bool)
    for _, (first, last) in config.periods:
        wanted |= (times >= first) & (times <= last)
    if config.forecast:
        # Every frame up to a forecast's end, so that models with other time steps can be scored.
        starts, length = config.forecast.starts, leads(config.forecast.length, timestep)[-1]
        latest = starts[np.maximum(np.searchsorted(starts, times, "right") - 1, 0)]
        wanted |= (times >= latest) & (times <= latest + length)
    return wanted


def _describe(source: Source, path: object) -> str:
    listing = source.listing
    if listing.files:
        return f"{path} has times from {show(min(listing.files))} to {show(max(listing.files))}"
    problems = [f"{show(time)} {why}" for time, why in listing.incomplete.items()]
    problems += listing.unreadable
    return f"{path} has nothing usable for the chosen times" + (
        f" ({some_of(problems, 3)})" if problems else ""
    )


def _check_guidance(
    config: Config, source: Source, hours: Times, purpose: str, need: Times
) -> None:
    """A forecast needs each of its hours. A period may have gaps, but must be spanned."""
    assert config.guidance is not None
    if purpose != "forecast":
        # The last frame of a period is only ever a target.
        need = need[: max(need.size - 1, 1)]
        listed = np.union1d(hours, np.array(list(source.listing.files), "M8[s]"))
        if listed.size:
            need = need[(need < listed[0]) | (need > listed[-1])]
    if (lacking := np.setdiff1d(need, hours)).size:
        raise InputError(
            f"{purpose} needs guidance for {_explained(lacking, source)}, but "
            f"{_describe(source, config.guidance.path)}"
        )
