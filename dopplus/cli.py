"""The `dopplus` command. It imports a command's module only to run it, so help is quick."""

import argparse
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from dopplus import __version__
from dopplus.core.errors import InputError, RunError

COMMANDS = {
    "prepare": "turn raw files into an archive of HDF5 shards",
    "train": "train a model, or resume its training",
    "infer": "make a campaign of forecasts",
    "score": "verify every forecast in the workdir, and persistence",
    "report": "draw the figures and write one HTML page",
    "run": "all of the above, skipping what is done",
    "demo": "generate a small world, and run DOP+ and DOP on it",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dopplus", description="Cloud forecasts from geostationary satellite images."
    )
    parser.add_argument("--version", action="version", version=f"dopplus {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="command")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name == "demo":
            command.add_argument("dir", nargs="?", default="runs/demo", help="default: %(default)s")
        else:
            command.add_argument("config", help="a YAML file of settings")
        command.add_argument(
            "overrides", nargs="*", default=[], metavar="key.path=value", help="change a setting"
        )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    given = sys.argv[1:] if arguments is None else arguments
    # The deepspeed launcher adds this option; the environment says the same.
    options = _parser().parse_args([word for word in given if not word.startswith("--local_rank=")])

    from dopplus.config import load_config
    from dopplus.core.progress import start_logging
    from dopplus.parallel import current_world
    from dopplus.parallel.launcher import detect

    rank, world = detect().rank, None
    start_logging(rank)
    try:
        world = current_world()
        module = import_module(f"dopplus.{options.command}")
        if options.command == "demo":
            module.execute(options.dir, options.overrides, world)
        else:
            module.execute(
                world.once(lambda: load_config(options.config, options.overrides)), world
            )
    except KeyboardInterrupt:
        status, shared = 130, False
    except Exception as error:
        status = 2 if isinstance(error, InputError) else 1
        shared = world is None or error is world.shared_error
        if not isinstance(error, InputError | RunError | OSError):
            traceback.print_exc()
        elif rank == 0 or not shared:
            print(f"dopplus: error: {error}", file=sys.stderr, flush=True)
    else:
        return 0
    if world is not None and not shared:
        world.abort(status)
    return status


def run_as_module(command: str) -> None:
    """For `python -m dopplus.<command>`."""
    sys.exit(main([command, *sys.argv[1:]]))
