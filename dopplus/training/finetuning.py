"""Starting from a trained model's weights, with or without what it lacked."""

from pathlib import Path

from torch import Tensor

from dopplus.config import Config
from dopplus.core.errors import InputError
from dopplus.core.files import differences
from dopplus.core.progress import log
from dopplus.model import checkpoint
from dopplus.model.architecture import Architecture
from dopplus.model.card import ModelCard
from dopplus.model.stepper import Stepper, new_network
from dopplus.model.unet import UNetSizes

# What a model may gain. Its windows and padding stay those that its weights were trained with.
_MAY_GAIN = {"extra_channels", "noise", "flow_head", "predict_change", "predict"}
_INHERITED = {"short_windows", "long_windows", "corner", "zero_rows", "zero_columns"}


def _predicts_state(sizes: Architecture | UNetSizes) -> bool:
    if isinstance(sizes, UNetSizes):
        return sizes.predict == "state"
    return not (sizes.predict_change or sizes.flow_head)


def check_source(path: Path, config: Config, sizes: Architecture | UNetSizes) -> None:
    old = checkpoint.read_header(path).card
    theirs = old.architecture.model_dump(exclude=_MAY_GAIN | _INHERITED) | {
        "bands": old.observed,
        "guidance": old.guidance,
        "calibration": old.conventions.calibration,
        "predicts the state": _predicts_state(old.architecture),
    }
    ours = sizes.model_dump(exclude=_MAY_GAIN | _INHERITED) | {
        "bands": config.observations.channels,
        "guidance": config.guidance.channels if config.guidance else (),
        "calibration": config.observations.calibrated_as,
        "predicts the state": _predicts_state(sizes),
    }
    if changed := differences(theirs, ours):
        raise InputError(
            f"training.from_checkpoint: {path} does not fit these settings ({'; '.join(changed)})"
        )


def continued_from(path: Path, card: ModelCard, statics: Tensor) -> Stepper:
    """The model of `card`, with the weights and the scaling of the one at `path`."""
    source = checkpoint.load(path)[0]
    old = source.card
    inherited = {
        n: getattr(old.architecture, n) for n in _INHERITED if hasattr(old.architecture, n)
    }
    if old.grid != card.grid or old.conventions.carries_halo:
        inherited.pop("corner", None)
    scaled_as = old.conventions.model_dump(include={"log_floor", "sun_minutes"})
    update: dict[str, object] = {
        "architecture": card.architecture.model_copy(update=inherited),
        "conventions": card.conventions.model_copy(update=scaled_as),
        "statistics": old.statistics,
    }
    if old.grid == card.grid:
        update["statics"], statics = old.statics, source.statics.clone()
    elif "data" not in old.recipe:
        raise InputError(f"{path} is imported, so its terrain is known only on {old.grid}")
    card = card.model_copy(update=update)
    network, trained, fresh = new_network(card), source.network.state_dict(), []
    for name, value in network.state_dict().items():
        if name in trained and trained[name].shape == value.shape:
            value.copy_(trained[name])
        else:
            fresh.append(name)
    new = ", ".join(sorted({name.partition(".")[0] for name in fresh}))
    log.info("starting from %s%s", path, f", but for {new}" if new else "")
    return Stepper(card, network, statics)
