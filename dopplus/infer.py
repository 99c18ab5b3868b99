"""`dopplus infer`: a campaign of forecasts."""

from dopplus.cli import run_as_module
from dopplus.config import Config
from dopplus.forecast.campaign import run_campaign
from dopplus.parallel import World


def execute(config: Config, world: World) -> None:
    run_campaign(config, world)


if __name__ == "__main__":
    run_as_module("infer")
