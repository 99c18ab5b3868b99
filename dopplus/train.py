"""`dopplus train`: train a model, or resume its training."""

from dopplus.cli import run_as_module
from dopplus.config import Config
from dopplus.parallel import World


def execute(config: Config, world: World) -> None:
    # DALI's and torch's workers import the main module again, and should not pay for torch.
    from dopplus.training.loop import train

    train(config, world)


if __name__ == "__main__":
    run_as_module("train")
