"""A moving average of the weights, which is what is validated and kept."""

import copy

import torch
from torch import Tensor

from dopplus.model.stepper import Stepper

_PREFIX = "average:"


class Average:
    def __init__(self, live: Stepper, steps: int, stored: dict[str, Tensor]) -> None:
        """Over about the last `steps` steps. Its own tensors are taken out of `stored`."""
        self.live, self.steps = live, steps
        self.stepper = copy.deepcopy(live).requires_grad_(False) if steps > 1 else live
        names = [name for name in stored if name.startswith(_PREFIX)]
        if own := {name.removeprefix(_PREFIX): stored.pop(name) for name in names}:
            self.stepper.network.load_state_dict(own)

    @torch.no_grad()
    def update(self, step: int) -> None:
        if self.steps > 1:
            # Early on it looks back over a tenth of the run, to forget the untrained weights.
            share = 1 / min(self.steps, 1 + step / 10)
            weights = ([*each.parameters()] for each in (self.stepper, self.live))
            torch._foreach_lerp_(*weights, share)  # type: ignore[call-overload]
            self.stepper.power_iteration()

    def state(self) -> dict[str, Tensor]:
        return self.stepper.network.state_dict(prefix=_PREFIX) if self.steps > 1 else {}
