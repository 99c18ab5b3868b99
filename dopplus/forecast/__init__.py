"""Forecasts from a trained model: campaigns of files, and xarray in and out."""

from typing import TYPE_CHECKING

from dopplus.config import Config, unwritten_members
from dopplus.parallel import World

if TYPE_CHECKING:
    from dopplus.forecast.unwritten import Unwritten


def unwritten_forecasters(config: Config, world: World) -> list["Unwritten"]:
    if not (members := unwritten_members(config)):
        return []
    from dopplus.forecast.unwritten import Unwritten  # Only now: it loads torch.

    return [Unwritten(member, world) for member in members]
