"""The ways to forecast from a scan, best first."""

from pathlib import Path
from typing import Any

import numpy as np

from dopplus.config import Config
from dopplus.core.errors import InputError, RunError
from dopplus.core.files import model_file
from dopplus.core.times import Time, show
from dopplus.data.forecasts import empty_forecast, pack, write_forecast
from dopplus.data.shard import MISSING
from dopplus.data.store import Store
from dopplus.forecast.campaign import load_for, write_batch
from dopplus.forecast.inputs import Inputs, Outputs
from dopplus.forecast.model import LoadedModel, check_members
from dopplus.parallel import World
from dopplus.service.guidance import Keeper
from dopplus.service.scans import Scans
from dopplus.verify.baselines import LONGEST_INTERVAL, OpticalFlow, Persistence


class Methods:
    """The model; with an older cycle; the fallback model; optical flow; and persistence."""

    def __init__(self, config: Config, state: Path, world: World) -> None:
        self.config, self.state, settings = config, state, config.for_forecasting()
        self.models = {"model": load_for(config, config.forecast_model, world)}
        self.card = self.models["model"].card
        check_members(settings.members, self.card.dynamics.noise)
        if config.live.fallback:
            spare = load_for(config, model_file(config.live.fallback), world)
            if spare.card.guidance:
                raise InputError(f"live.fallback: {config.live.fallback} needs guidance itself")
            self.models["fallback_model"] = spare
        self.outputs = {name: self._outputs(model) for name, model in self.models.items()}
        cycles = self.card.guidance and config.guidance and config.guidance.has_cycles
        self.keeper = Keeper(config, self.card.clock, state) if cycles else None

    def _outputs(self, model: LoadedModel) -> Outputs:
        settings = self.config.for_forecasting()
        if not model.card.dynamics.noise:
            settings = settings.model_copy(update={"members": 1})
        return Outputs.of(settings, model.card.observed, model.card.timestep)

    def inputs_of(self, start: Time) -> np.ndarray:
        """The times of the frames that the models would take."""
        return np.unique(np.concatenate([m.card.clock.past(start) for m in self.models.values()]))

    def write(self, start: Time, scans: Scans, path: Path, labels: dict[str, Any]) -> None:
        """Write the best forecast that can be made. It says how, and why no better one was."""
        reasons: list[str] = []
        for name, model in self.models.items():
            try:
                if model.card.guidance and self.keeper:
                    self.keeper.wait_for(start)
                inputs = Inputs(
                    self.config,
                    model.card.clock,
                    bool(model.card.guidance),
                    scans.store,
                    self.state,
                )
                if problem := inputs.problem(start):
                    raise InputError((self.keeper.problem if self.keeper else None) or problem)
                about = labels | self._describe(name, inputs, start, reasons)
                write_batch(
                    model, inputs, self.outputs[name], np.array([start]), {start: (path, about)}
                )
                return
            except (InputError, RunError) as error:
                reasons.append(f"no forecast from the {name.replace('_', ' ')}: {error}")
        scans.add(scans.listed(start - LONGEST_INTERVAL, start)[-4:])
        self._extrapolate(start, scans.store, path, labels, reasons)

    def _describe(
        self, name: str, inputs: Inputs, start: Time, reasons: list[str]
    ) -> dict[str, Any]:
        if (chosen := inputs.cycle(start)) and self.keeper:
            newest = self.keeper.stored.guidance.published_by(start)[0]
            if chosen[0] != newest:
                name = "model_with_older_cycle"
                reasons = [self.keeper.problem or f"the cycle of {show(newest)} is not ready"]
        return {"method": name, "fallback_reason": "; ".join(reasons)}

    def _extrapolate(
        self, start: Time, frames: Store, path: Path, labels: dict[str, Any], reasons: list[str]
    ) -> None:
        outputs = self.outputs["model"]
        reach = frames, outputs.channels, np.array([start]), outputs.leads
        baseline: Persistence = OpticalFlow("optical_flow", *reach, outputs.ensemble.members)
        if isinstance(baseline, OpticalFlow) and baseline.earlier(start) is None:
            baseline = Persistence("persistence", *reach)
            reasons.append("no optical flow: there is no recent earlier scan")
        missing = np.isnan(frames.read(start, outputs.channels)).mean((1, 2)).max()
        about = labels | {"method": baseline.name, "fallback_reason": "; ".join(reasons)}
        about["missing_share_at_start"] = float(missing)
        empty = empty_forecast(self.config.grid, start, outputs.leads, about, baseline.members)
        with write_forecast(path, empty, outputs.channels) as append:
            for fields in baseline.fields(start, outputs.channels, outputs.leads):
                levels = pack(fields.swapaxes(0, 1).copy(), outputs.channels)
                append(np.nan_to_num(levels, nan=MISSING).astype(np.int16))
