"""Each score as a function of the ratio of two sums, so that it can be pooled and resampled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dopplus.verify.events import threshold_name
from dopplus.verify.frame import Sums

# Sums are on (model, region, lead, *Metric.dims).
LEADING_AXES = 3
HEADLINE_WINDOWS = (1, 9, 40, 200)


def _same(ratio: np.ndarray) -> np.ndarray:
    return ratio


def _skill(ratio: np.ndarray) -> np.ndarray:
    return 1 - ratio


def _log10(ratio: np.ndarray) -> np.ndarray:
    return np.log10(np.where(ratio > 0, ratio, np.nan))


@dataclass(frozen=True)
class Metric:
    """`finish(above / below)`. Without `below`, `above` is normalised along its last axis."""

    long_name: str
    above: str
    below: str | None
    finish: Callable[[np.ndarray], np.ndarray] = _same
    dims: tuple[str, ...] = ()

    def terms(self, sums: Sums, pooling: str) -> np.ndarray:
        """(2, ...) for one start: what to add up over starts, above and below the line."""
        above = sums[self.above]
        below = sums[self.below] if self.below else above.sum(-1)
        below = below.reshape(below.shape + (1,) * (above.ndim - below.ndim))
        terms = np.array(np.broadcast_arrays(above, below), np.float64)
        if pooling == "sums":
            return terms
        score = self.value(terms, "sums")
        return np.array([np.nan_to_num(score), np.isfinite(score)])

    def value(self, terms: np.ndarray, pooling: str) -> np.ndarray:
        """NaN where there is nothing to divide by."""
        ratio = terms[0] / np.where(terms[1] > 0, terms[1], np.nan)
        return self.finish(ratio) if pooling == "sums" else ratio


_BY_WINDOW, _BY_CHANCE = ("event", "window"), ("threshold", "probability")
METRICS = {
    "mae": Metric("mean absolute error", "absolute_error", "weight"),
    "rmse": Metric("root mean squared error", "squared_error", "weight", np.sqrt),
    "bias": Metric("forecast minus truth", "error", "weight"),
    "maess": Metric("MAE skill score", "absolute_error", "climatology_absolute_error", _skill),
    "crps": Metric("fair continuous ranked probability score", "fair_crps_sum", "weight"),
    "ordinary_crps": Metric("CRPS of the members as they are", "ordinary_crps_sum", "weight"),
    "median_mae": Metric("MAE of the members' median", "median_absolute_error", "weight"),
    "spread": Metric("ensemble spread", "variance", "spread_weight", np.sqrt),
    "spread_error": Metric(
        "spread over the mean's RMSE", "variance", "mean_squared_error", np.sqrt
    ),
    "rank_histogram": Metric("share of cells", "ranks", None, dims=("rank",)),
    "sharpness": Metric("log10 power ratio at 4 to 10 cells", "detail", "observed_detail", _log10),
    "spectrum": Metric("variance in each ring", "power", "frames", dims=("ring",)),
    "observed_spectrum": Metric(
        "variance in each ring", "observed_power", "frames", dims=("ring",)
    ),
    "log_spectral_ratio": Metric("log10 power ratio", "power", "observed_power", _log10, ("ring",)),
    "histogram": Metric("share of cells", "counts", None, dims=("bin",)),
    "observed_histogram": Metric("share of cells", "observed_counts", None, dims=("bin",)),
    "fss": Metric(
        "fractions skill score", "fraction_gap", "fraction_reference", _skill, _BY_WINDOW
    ),
    "percentile_fss": Metric(
        "FSS at matching percentiles", "percentile_gap", "percentile_reference", _skill, _BY_WINDOW
    ),
    "skilful_fss": Metric(
        "the least skilful FSS", "event_weight", "weight", lambda share: 0.5 + share / 2, ("event",)
    ),
    "confusion": Metric(
        "share of each observed category, at matching percentiles",
        "category_pairs",
        None,
        dims=("observed_category", "forecast_category"),
    ),
    "brier": Metric("Brier score", "brier_sum", "weight", dims=("threshold",)),
    "forecast_probability": Metric(
        "mean in the bin", "probability_sum", "bin_weight", dims=_BY_CHANCE
    ),
    "observed_frequency": Metric(
        "share with the event", "outcome_sum", "bin_weight", dims=_BY_CHANCE
    ),
    "probability_share": Metric("share of cells in the bin", "bin_weight", None, dims=_BY_CHANCE),
}
ENSEMBLE_ONLY = ("median_mae", "spread_error")


def headlines(
    thresholds: Sequence[float], windows: Sequence[int]
) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The numbers that get intervals and a row in the summary: a metric and an index each."""
    plain = ("mae", "rmse", "bias", "maess", "crps", "sharpness", *ENSEMBLE_ONLY)
    chosen: dict[str, tuple[str, tuple[int, ...]]] = {name: (name, ()) for name in plain}
    shown = windows if len(windows) <= 8 else [w for w in HEADLINE_WINDOWS if w in windows]
    for event, threshold in enumerate(map(threshold_name, thresholds)):
        chosen[f"brier_{threshold}"] = "brier", (event,)
        for name in ("fss", "percentile_fss"):
            for window in shown:
                chosen[f"{name}_{threshold}_w{window}"] = name, (event, windows.index(window))
    return chosen
