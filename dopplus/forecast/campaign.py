"""A campaign: one forecast file for each start time, spread over ranks."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from dopplus.config import Config
from dopplus.core.errors import InputError, RunError, some_of
from dopplus.core.files import fingerprint
from dopplus.core.progress import log, track
from dopplus.core.times import Clock, Time, Times, leads, show
from dopplus.data.archive import open_part
from dopplus.data.forecasts import forecast_path, open_forecast, packing, write_forecast
from dopplus.data.store import Store
from dopplus.forecast.clock import forecast_clock
from dopplus.forecast.model import LoadedModel, check_members
from dopplus.model.card import ModelCard
from dopplus.model.checkpoint import read_header
from dopplus.model.stepper import GuidanceFeed
from dopplus.parallel import World
from dopplus.parallel.device import choose_device, choose_precision


def check(config: Config, world: World) -> None:
    """Raise now whatever error the settings or the machine would cause later."""
    settings = config.for_forecasting()
    check_members(settings.members)
    choose_device(settings.device, world)
    if settings.checkpoint:
        _check_fit(config, read_header(config.forecast_model).card)
    leads(settings.length, forecast_clock(config).timestep)


def _check_fit(config: Config, card: ModelCard) -> None:
    path = config.forecast_model
    if card.grid != config.grid:
        raise InputError(f"{path} is for the grid {card.grid!r}, not {config.grid!r}")
    offered = config.observations.channels + (config.guidance.channels if config.guidance else ())
    if lacking := [name for name in (*card.observed, *card.guidance) if name not in offered]:
        raise InputError(f"{path} needs {some_of(lacking)}, which the settings do not provide")

    if config.observations.calibrated_as != card.conventions.calibration:
        raise InputError(
            f"{path} was trained on images with the {card.conventions.calibration} calibration: "
            f"prepare them with observations.calibration={card.conventions.calibration}"
        )


def check_inputs(config: Config) -> None:
    """Refuse a campaign that could not finish with what the archive holds."""
    inputs = Inputs(config, config.guidance is not None, forecast_clock(config))
    if problems := [p for start in config.for_forecasting().starts if (p := inputs.problem(start))]:
        raise InputError(_failures(problems))


def _failures(problems: list[str]) -> str:
    return (
        f"{len(problems)} of the forecasts cannot be made: {some_of(problems, 3)}. "
        "List start times to go without under forecast.skip."
    )


class Inputs:
    def __init__(self, config: Config, guided: bool, clock: Clock) -> None:
        self.length, self.clock = config.for_forecasting().length, clock
        self.observations = open_part(config, "observations")
        self.guidance: Store | None = open_part(config, "guidance") if guided else None

    def hours(self, start: Time) -> Times:
        return self.clock.guidance_hours(start, self.length)

    def problem(self, start: Time) -> str | None:
        if not self.observations.has(start):
            return f"the frame of {self.observations.why_absent(start)}"
        hours = self.hours(start)
        if self.guidance and (lacking := hours[~self.guidance.has(hours)]).size:
            more = f" (as are {lacking.size - 1} more hours)" if lacking.size > 1 else ""
            return f"from {show(start)}, guidance for {self.guidance.why_absent(lacking[0])}{more}"
        return None

    def digest(self, start: Time) -> list[object]:
        guidance = self.guidance.digest(self.hours(start)) if self.guidance else None
        return [self.length, self.observations.digest(np.array([start])), guidance]


def _is_current(path: Path, made_from: str) -> bool:
    try:
        with open_forecast(path) as forecast:
            return forecast.attrs.get("made_from") == made_from
    except InputError:
        return False


def run_campaign(config: Config, world: World) -> None:
    """Make every forecast that is absent or out of date. One that fails does not stop the rest."""
    settings, folder = config.for_forecasting(), config.forecasts_dir / config.model.name

    def survey() -> tuple[Inputs, dict[Time, str], list[str]]:
        check(config, world)
        card, identity, _ = read_header(config.forecast_model)
        _check_fit(config, card)
        inputs = Inputs(config, bool(card.guidance), card.clock)
        precision = choose_precision(settings.precision, choose_device(settings.device, world))
        due, problems = {}, []
        for start in settings.starts:
            if problem := inputs.problem(start):
                problems.append(problem)
                continue
            made_from = fingerprint([identity, precision, inputs.digest(start)])
            if not _is_current(forecast_path(folder, start), made_from):
                due[start] = made_from
        if len(problems) == settings.starts.size:
            raise InputError(_failures(problems))
        for problem in problems:
            log.warning("no forecast: %s", problem)
        return inputs, due, problems

    def forecast_own_starts() -> list[str]:
        own, failures = world.share(list(due)), []
        if own:
            model = LoadedModel(config.forecast_model, settings.device, settings.precision, world)
        for start in track(own, f"infer {config.model.name}"):
            try:
                write_one(model, inputs, start, forecast_path(folder, start), due[start])
            except RunError as error:
                failures.append(str(error))
        return failures

    def conclude() -> None:
        made = len(due) - len(failures)
        current = settings.starts.size - len(due) - len(problems)
        log.info("%s: %d forecasts made, %d already there", folder, made, current)
        if failures or problems:
            raise (RunError if failures else InputError)(_failures(failures + problems))

    inputs, due, problems = world.once(survey)
    failures = [failure for own in world.each(forecast_own_starts) for failure in own]
    world.once(conclude)


def write_one(model: LoadedModel, inputs: Inputs, start: Time, path: Path, made_from: str) -> None:
    card, guidance = model.card, inputs.guidance
    feed = None
    if guidance:
        feed = GuidanceFeed(
            guidance.lat, guidance.lon, partial(guidance.read, channels=card.guidance)
        )
    frame = inputs.observations.read(start, card.observed)
    empty, steps = model.rollout(frame, start, inputs.length, feed)
    table = torch.tensor([packing(name) for name in card.observed], device=model.device)
    scale, offset = table.view(-1, 2, 1, 1).unbind(1)

    def packed() -> Iterator[NDArray[np.int16]]:
        for fields in steps:
            levels = fields.sub_(offset).div_(scale).round_()
            yield levels.to(torch.int16, memory_format=torch.contiguous_format).cpu().numpy()

    write_forecast(path, empty.assign_attrs(made_from=made_from), card.observed, packed())
