"""`dopplus import-credit`: convert a model that was trained with NCAR's CREDIT."""

from dopplus.cli import run_as_module
from dopplus.config import Config
from dopplus.convert.credit import import_model
from dopplus.core.errors import InputError
from dopplus.core.files import MODEL_FILE
from dopplus.core.progress import log
from dopplus.model import checkpoint
from dopplus.parallel import World


def execute(config: Config, world: World) -> None:
    world.once(lambda: _convert(config))


def _convert(config: Config) -> None:
    if config.credit is None:
        raise InputError("import-credit needs the settings 'credit': see yaml/imported.yaml")
    path = config.model_dir / MODEL_FILE
    if path.exists() and "imported_from" not in checkpoint.read_header(path).card.recipe:
        raise InputError(f"{path} was trained here: choose another model.name")
    stepper = import_model(config, config.credit)
    checkpoint.save(path, stepper, {})
    log.info(
        "%s: %d guidance channels; set forecast.checkpoint to it", path, len(stepper.card.guidance)
    )


if __name__ == "__main__":
    run_as_module("import-credit")
