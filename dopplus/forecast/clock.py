"""How the model that will forecast keeps time, for the stages that come before it."""

from dopplus.config import Config
from dopplus.core.times import Clock


def forecast_clock(config: Config) -> Clock:
    if config.forecast is None or config.forecast.checkpoint is None:
        return Clock(config.model.timestep, history=config.model.history)
    from dopplus.model.checkpoint import read_header  # Only now: it loads torch.

    return read_header(config.forecast_model).card.clock
