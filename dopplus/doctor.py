"""`dopplus doctor`: check a machine, or under a launcher a whole allocation."""

from dopplus.cli import run_as_module
from dopplus.config import Config
from dopplus.core.errors import RunError
from dopplus.launch.health import Checks
from dopplus.parallel import World


def execute(config: Config | None, world: World) -> None:
    failed = []
    for name, check in Checks(config, world).all().items():
        try:
            outcome = True, check()
        except Exception as error:  # Whatever is wrong is this command's result.
            outcome = False, str(error) or type(error).__name__
        outcomes = world.gather(outcome)
        faults = [(rank, text) for rank, (passed, text) in enumerate(outcomes) if not passed]
        if faults:
            failed.append(name)
        if world.rank == 0:
            text = outcomes[0][1]
            if faults:
                rank, fault = faults[0]
                text = f"on {len(faults)} ranks; rank {rank} on {world.hosts[rank]}: {fault}"
            print(f"{'FAILED' if faults else 'ok':6}  {name:10}  {text}", flush=True)

    def conclude() -> None:
        if failed:
            raise RunError(f"these checks failed: {', '.join(failed)}")

    world.once(conclude)


if __name__ == "__main__":
    run_as_module("doctor")
