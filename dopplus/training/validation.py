"""Losses on the validation period, through the same rollout that forecasts."""

import math
from functools import partial

import numpy as np

from dopplus.config import Config
from dopplus.core.errors import RunError
from dopplus.core.times import Time, Times
from dopplus.model.losses import objective
from dopplus.model.stepper import GuidanceFeed, Stepper
from dopplus.parallel import World
from dopplus.training.setup import TrainingData
from dopplus.training.stopping import StopWatch, stop_if_any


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
        self.settings, self.observations, self.feed = settings, data.observations, feed
        self.steps = settings.rollout_steps
        self.single = spread(data.starts(config, "validation"), settings.validation_samples)
        self.rolled = spread(
            data.starts(config, "validation", self.steps), settings.rollout_samples
        )
        self.judges_rollouts = max(settings.horizons) > 1 and self.rolled.size > 0

    def run(
        self, stepper: Stepper, precision: str, world: World, watch: StopWatch
    ) -> dict[str, float]:
        """`loss` after one step; `rollout_loss`, the mean over a rollout's steps, if any fits."""
        tuned = stepper.for_inference(precision)

        def mean_loss(starts: Times, steps: int) -> float:
            def own(index: int) -> tuple[float, str | None]:
                loss = self._loss(tuned, starts[index], steps) if index < starts.size else 0.0
                return loss, watch.reason()

            losses: list[float] = []
            for first in range(0, starts.size, world.size):  # In rounds, to notice a stop soon.
                values, reasons = zip(*world.each(partial(own, first + world.rank)), strict=True)
                losses += values
                stop_if_any(reasons)
            return math.fsum(losses) / starts.size if starts.size else np.nan

        return {
            "loss": mean_loss(self.single, 1),
            "rollout_loss": mean_loss(self.rolled, self.steps),
        }

    def _loss(self, stepper: Stepper, start: Time, steps: int) -> float:
        card = stepper.card
        weights = stepper.on_device(card.grid.area_weights[None])
        frames, total = self.observations.read_all(card.clock.past(start))[None], 0.0
        states = stepper.rollout(frames, np.array([start]), steps, self.feed, self.settings.members)
        try:
            for step, state in enumerate(states, 1):
                truth = stepper.on_device(self.observations.read(start + step * card.timestep))
                total += objective(self.settings, state, stepper.scale(truth)[None], weights).item()
        except RunError:  # An early model may diverge in a rollout, and still go on to learn.
            return np.inf
        return total / steps
