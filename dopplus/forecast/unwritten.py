"""A model as a forecaster for `score`, which runs it and keeps no fields."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dopplus.config import Config
from dopplus.core.channels import Floats
from dopplus.core.times import Leads, Time
from dopplus.forecast.campaign import Plan
from dopplus.forecast.model import LoadedModel
from dopplus.parallel import World


class Unwritten:
    def __init__(self, config: Config, world: World) -> None:
        self.config, self.world, self.plan = config, world, Plan(config, world)
        self.name, self.members = config.model.name, config.for_forecasting().members
        self.channels: Sequence[str] = self.plan.outputs.channels
        self.starts, self.leads = self.plan.starts, self.plan.outputs.leads

    def __getstate__(self) -> dict[str, Any]:
        """Each rank has its own, on its own device."""
        return {"name": self.name}

    @cached_property
    def model(self) -> LoadedModel:
        settings = self.config.for_forecasting()
        path = self.config.forecast_model
        return LoadedModel(path, settings.device, settings.precision, self.world)

    def version(self, start: Time) -> object:
        return self.plan.made_from(start)

    def fields(self, start: Time, channels: Sequence[str], leads: Leads) -> Iterator[Floats]:
        card, inputs = self.model.card, self.plan.inputs
        frames = inputs.observations.read(start, card.observed)[None]
        chosen = [card.observed.index(name) for name in channels]
        for step in self.model.rollout(
            frames, np.array([start]), leads, inputs.feed(card.guidance)
        ):
            yield step[:, chosen].transpose(0, 1).contiguous().cpu().numpy()
