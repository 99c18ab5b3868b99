"""Losses on the validation period, through the same rollout that forecasts."""

import numpy as np
import torch

from dopplus.config import Config
from dopplus.core.errors import RunError
from dopplus.core.times import Time, Times
from dopplus.model.losses import weighted_mse
from dopplus.model.stepper import GuidanceFeed, Stepper
from dopplus.parallel import World
from dopplus.training.setup import TrainingData


def spread(times: Times, most: int) -> Times:
    """Up to `most` of the times, from all through the period."""
    if times.size <= most:
        return times
    # Random, as an even stride could land on one time of day.
    return np.sort(np.random.default_rng(0).choice(times, most, replace=False))


class Validation:
    """Each sample counts once, on the whole grid, however many ranks there are."""

    def __init__(self, config: Config, data: TrainingData, feed: GuidanceFeed | None) -> None:
        settings = config.for_training()[0]
        self.observations, self.feed, self.steps = data.observations, feed, settings.rollout_steps
        self.single = spread(data.starts(config, "validation"), settings.validation_samples)
        self.rolled = spread(
            data.starts(config, "validation", self.steps), settings.rollout_samples
        )

    def run(self, stepper: Stepper, precision: str, world: World) -> dict[str, float]:
        """`loss` after one step; `rollout_loss`, the mean over a rollout's steps, if any fits."""
        tuned = stepper.for_inference(precision)

        def mean_loss(starts: Times, steps: int) -> float:
            own = world.share(starts)
            totals = world.each(lambda: sum(self._loss(tuned, start, steps) for start in own))
            return sum(totals) / starts.size if starts.size else np.nan

        return {
            "loss": mean_loss(self.single, 1),
            "rollout_loss": mean_loss(self.rolled, self.steps),
        }

    def _loss(self, stepper: Stepper, start: Time, steps: int) -> float:
        card, device = stepper.card, stepper.statics.device
        weights = torch.tensor(card.grid.area_weights[None], dtype=torch.float32, device=device)
        states, total = stepper.rollout(self.observations.read(start), start, steps, self.feed), 0.0
        try:
            for step, state in enumerate(states, 1):
                truth = torch.from_numpy(self.observations.read(start + step * card.timestep))
                total += weighted_mse(
                    state[None], stepper.scale(truth.to(device))[None], weights
                ).item()
        except RunError:  # An early model may diverge in a rollout, and still go on to learn.
            return np.inf
        return total / steps
