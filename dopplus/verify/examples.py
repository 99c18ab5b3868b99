"""Single forecasts of any scored model or baseline, for a report to show."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dopplus.config import Config
from dopplus.core.channels import Floats
from dopplus.core.errors import InputError
from dopplus.core.progress import log
from dopplus.core.times import Leads, Time
from dopplus.verify.comparison import Comparison
from dopplus.verify.forecasters import Forecaster


class Examples:
    def __init__(self, config: Config, unwritten: Sequence[Forecaster] = ()) -> None:
        self.config, self.unwritten = config, unwritten

    @cached_property
    def _forecasters(self) -> dict[str, Forecaster]:
        try:
            comparison = Comparison.of(self.config, self.unwritten)
        except InputError as error:  # Users may delete large forecasts and keep their scores.
            log.warning("the maps show no forecast: %s", error)
            return {}
        return {forecaster.name: forecaster for forecaster in comparison.forecasters}

    def __call__(self, model: str, start: Time, name: str, leads: Leads) -> Floats | None:
        """(lead, member, lat, lon), NaN at a lead that the model lacks; None if it has none."""
        source = self._forecasters.get(model)
        if source is None or start not in source.starts or name not in source.channels:
            return None
        fields = np.full((leads.size, source.members, *self.config.grid.shape), np.nan, np.float32)
        held = np.flatnonzero(np.isin(leads, source.leads))
        for index, field in zip(held, source.fields(start, [name], leads[held]), strict=False):
            fields[index] = field[0]
        return fields
