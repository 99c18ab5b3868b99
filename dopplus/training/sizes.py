"""From the settings to the shape of a model."""

from pydantic import ValidationError

from dopplus.config import Config
from dopplus.core.channels import STATIC_CHANNELS
from dopplus.core.errors import InputError
from dopplus.data.samples import window_shape
from dopplus.model.architecture import LATER_KERNELS, Architecture
from dopplus.model.dynamics import Dynamics
from dopplus.model.unet import UNetSizes


def dynamics(config: Config) -> Dynamics:
    model = config.model
    return Dynamics(
        history=model.history,
        noise=model.noise,
        sun_angles=model.sun_angles,
        contrast=model.contrast,
        flow=model.predict == "flow",
    )


def crops_have_halo(config: Config) -> bool:
    """The paper's network sees zeros there. A state that is carried on or moved must not."""
    one_step = max(config.for_training()[0].horizons) == 1
    return config.model.backbone == "wxformer" and dynamics(config).is_plain and one_step


def architecture(config: Config) -> Architecture | UNetSizes:
    model, training = config.model, config.for_training()[0]
    if model.noise != (training.members > 1):
        raise InputError(
            "an ensemble needs both model.noise and training.members of 2 or more: a lone member "
            "learns to ignore its noise, and members without noise are all the same"
        )
    if model.guidance_blur and not config.guidance:
        raise InputError("model.guidance_blur is set, but there is no guidance")
    observed = len(config.observations.channels)
    guidance = len(config.guidance.channels) if config.guidance else 0
    shared = {
        "observed_channels": observed,
        "guidance_channels": guidance + (len(STATIC_CHANNELS) if config.terrain else 0) + 1,
        "widths": model.widths,
        "depths": model.depths,
        "extra_channels": dynamics(config).extra_channels(observed),
        "noise": model.noise,
    }
    if model.backbone == "unet":
        return UNetSizes.model_validate(shared | {"backbone": "unet", "predict": model.predict})
    own = {
        "head_size": model.head_size,
        "short_windows": (model.short_window,) * 4,
        "long_windows": model.long_windows,
        "kernels": (model.first_kernels, *[LATER_KERNELS] * 3),
        "spectral_norm": model.spectral_norm,
        "predict_change": model.predict == "change",
        "flow_head": model.predict == "flow",
    }
    try:
        sizes = Architecture.model_validate(shared | own)
    except ValidationError as error:
        raise InputError(
            f"model: {error.errors()[0]['msg'].removeprefix('Value error, ')}"
        ) from None
    crop = window_shape(config.grid, training.crop, crops_have_halo(config) or not training.crop)
    return sizes.fitted_to([window_shape(config.grid, None), crop])
