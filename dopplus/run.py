"""`dopplus run`: every stage in turn, skipping what is done."""

from dopplus import infer, prepare, report, score, train
from dopplus.cli import run_as_module
from dopplus.config import Config
from dopplus.forecast import campaign
from dopplus.forecast.clock import forecast_clock
from dopplus.ingest.plan import check_starts, plan
from dopplus.parallel import World
from dopplus.training import loop


def execute(config: Config, world: World) -> None:
    make_forecasts(config, world)
    score.execute(config, world)
    report.execute(config, world)


def check(config: Config, world: World) -> None:
    campaign.check(config, world)
    if config.for_forecasting().checkpoint is None:
        loop.check(config, world)


def make_forecasts(config: Config, world: World) -> None:
    """Prepare, train and infer, with each check as early as it can be made."""
    world.each(lambda: check(config, world))
    plans = world.once(lambda: plan(config, forecast_clock(config)))
    world.once(lambda: check_starts(config, plans["observations"]))
    prepare.carry_out(config, plans, world)
    world.once(lambda: campaign.check_inputs(config))
    if config.for_forecasting().checkpoint is None:
        train.execute(config, world)
    infer.execute(config, world)


if __name__ == "__main__":
    run_as_module("run")
