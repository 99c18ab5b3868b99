"""`dopplus prepare`: raw files to the archive."""

from dopplus.cli import run_as_module
from dopplus.config import Config
from dopplus.core.times import Span
from dopplus.ingest.plan import plan
from dopplus.ingest.shards import ingest
from dopplus.parallel import World


def execute(config: Config, world: World) -> None:
    ingest(config, world.once(lambda: plan(config, forecast_timestep(config))), world)


def forecast_timestep(config: Config) -> Span:
    """Of the model that will forecast."""
    if config.forecast is None or config.forecast.checkpoint is None:
        return config.model.timestep
    from dopplus.model.checkpoint import read_header  # Only now: it loads torch.

    return read_header(config.forecast_model).card.timestep


if __name__ == "__main__":
    run_as_module("prepare")
