"""`dopplus prepare`: raw files to the archive."""

from dopplus.cli import run_as_module
from dopplus.config import Config
from dopplus.core.progress import log
from dopplus.data.archive import PARTS, Part
from dopplus.data.inventory import Inventory
from dopplus.forecast.clock import forecast_clock
from dopplus.ingest.plan import PartPlan, plan
from dopplus.ingest.shards import ingest
from dopplus.parallel import World


def execute(config: Config, world: World, only: Part | None = None) -> None:
    parts = [only] if only else PARTS
    carry_out(config, world.once(lambda: plan(config, forecast_clock(config), parts)), world)


def carry_out(config: Config, plans: dict[Part, PartPlan], world: World) -> None:
    ingest(config, plans, world)
    for line in world.once(lambda: Inventory.of(config).lines()):
        log.info("%s", line)


if __name__ == "__main__":
    run_as_module("prepare")
