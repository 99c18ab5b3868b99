"""`dopplus infer`: a campaign of forecasts."""

from dopplus.cli import run_as_module
from dopplus.config import Config, sweep_members
from dopplus.forecast.campaign import describe, run_campaign
from dopplus.parallel import World


def execute(config: Config, world: World, dry_run: bool = False) -> None:
    if not dry_run:
        run_campaign(config, world)
    elif world.rank == 0:
        print(*map(describe, sweep_members(config)), sep="\n")


if __name__ == "__main__":
    run_as_module("infer")
