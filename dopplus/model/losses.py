"""Training objectives."""

from torch import Tensor


def weighted_mse(prediction: Tensor, truth: Tensor, row_weights: Tensor) -> Tensor:
    """Each sample's mean squared error, weighted by latitude, over the cells that have truth.

    prediction, truth: (sample, channel, lat, lon), scaled; truth is NaN where missing.
    row_weights: (sample, lat). A sample with no truth scores 0.
    """
    weights = row_weights[:, None, :, None] * truth.isfinite()
    squares = (prediction - truth.nan_to_num(0.0, 0.0, 0.0)).square()
    return (weights * squares).sum((1, 2, 3)) / weights.sum((1, 2, 3)).clamp(min=1e-12)
