"""`dopplus report`: figures and one HTML page."""

from dopplus.cli import run_as_module
from dopplus.config import Config
from dopplus.core.progress import log
from dopplus.figures.report import write_report
from dopplus.forecast import unwritten_forecasters
from dopplus.parallel import World
from dopplus.verify.examples import Examples


def execute(config: Config, world: World) -> None:
    def write() -> None:
        examples = Examples(config, unwritten_forecasters(config, world))
        log.info("report: %s", write_report(config, examples))

    world.once(write)


if __name__ == "__main__":
    run_as_module("report")
