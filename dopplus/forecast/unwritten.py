"""A model as a forecaster for `score`, which runs it and keeps no fields."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dopplus.config import Config
from dopplus.core.channels import Floats
from dopplus.core.times import Leads, Time
from dopplus.forecast.campaign import Plan, load_for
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
        return load_for(self.config, self.config.forecast_model, self.world)

    def version(self, start: Time) -> object:
        return self.plan.made_from(start)

    def fields(self, start: Time, channels: Sequence[str], leads: Leads) -> Iterator[Floats]:
        card, inputs = self.model.card, self.plan.inputs
        frames, feed = inputs.frames(start, card.observed)[None], inputs.feed(start, card.guidance)
        chosen, ensemble = [card.observed.index(n) for n in channels], self.plan.outputs.ensemble
        for (members,) in self.model.rollout(frames, np.array([start]), leads, feed, ensemble):
            yield members[:, chosen].transpose(0, 1).contiguous().cpu().numpy()
