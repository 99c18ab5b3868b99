"""`dopplus report`: figures and one HTML page."""

from dopplus.cli import run_as_module
from dopplus.config import Config
from dopplus.core.progress import log
from dopplus.figures.report import write_report
from dopplus.parallel import World


def execute(config: Config, world: World) -> None:
    log.info("report: %s", world.once(lambda: write_report(config)))


if __name__ == "__main__":
    run_as_module("report")
