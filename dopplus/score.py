"""`dopplus score`: verify every forecast in the workdir."""

from dopplus.cli import run_as_module
from dopplus.config import Config
from dopplus.forecast import unwritten_forecasters
from dopplus.parallel import World
from dopplus.verify.scoring import score


def execute(config: Config, world: World) -> None:
    score(config, world, unwritten_forecasters(config, world))


if __name__ == "__main__":
    run_as_module("score")
