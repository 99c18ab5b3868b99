"""From each start's sums to scores and intervals, holding one start at a time."""

from collections import defaultdict
from typing import Any

import numpy as np
import xarray as xr

from dopplus.config.verification import Score
from dopplus.core.channels import channel
from dopplus.core.times import minutes
from dopplus.verify import cells
from dopplus.verify.bootstrap import FEWEST_BLOCKS, LEVEL, Bootstrap, blocks_of
from dopplus.verify.comparison import Comparison
from dopplus.verify.ensembles import PROBABILITIES
from dopplus.verify.events import CATEGORIES
from dopplus.verify.frame import Sums, Verifier
from dopplus.verify.metrics import ENSEMBLE_ONLY, METRICS, headlines

DIMS = ("model", "channel", "region", "lead_minutes")


class Pool:
    def __init__(self, comparison: Comparison, verifier: Verifier, settings: Score) -> None:
        assert settings.block is not None
        self.comparison, self.verifier, self.settings = comparison, verifier, settings
        self.pooling = str(settings.pooling)
        self.headlines = headlines(settings.thresholds, settings.windows)
        self.block_of = blocks_of(comparison.starts, settings.block)
        self.blocks = int(self.block_of[-1]) + 1
        self.shape = (
            len(comparison.forecasters),
            len(comparison.channels),
            len(verifier.regions.names),
            comparison.leads.size,
        )
        self.starts, self.cells = np.zeros((2, *self.shape), np.int64)
        # By channel index and metric or headline: (2, model, region, lead, ...).
        self._terms: dict[tuple[int, str], Any] = defaultdict(float)
        self._by_block: dict[tuple[int, str], np.ndarray] = defaultdict(
            lambda: np.zeros((self.blocks, 2, self.shape[0], *self.shape[2:]))
        )

    def add(self, start: int, index: int, sums: Sums) -> None:
        """Sums on (model, region, lead, ...), of the start and the channel with these indices."""
        if not sums:
            return
        self.starts[:, index] += sums["cells"] > 0
        self.cells[:, index] += sums["cells"].astype(np.int64)
        terms: dict[str, Any] = {
            n: m.terms(sums, self.pooling) for n, m in METRICS.items() if m.above in sums
        }
        for name, pair in terms.items():
            self._terms[index, name] += pair
        for label, (name, where) in self.headlines.items():
            if name in terms:
                self._by_block[index, label][self.block_of[start]] += terms[name][..., *where]

    def scores(self) -> xr.Dataset:
        scores = xr.Dataset(coords=self._labels(), attrs=self._attributes())
        for (index, name), terms in self._terms.items():
            metric = METRICS[name]
            if name not in scores:
                shape = self.shape + terms.shape[4:]
                empty = np.full(shape, np.nan, np.float32 if metric.dims else np.float64)
                scores[name] = DIMS + metric.dims, empty, {"long_name": metric.long_name}
            scores[name].values[:, index] = metric.value(terms, self.pooling)
        offered = self.verifier.regions.size[:, None] * self.comparison.starts.size
        scores["starts"] = (DIMS, self.starts)
        scores["cells_left_out"] = (DIMS, offered - self.cells)
        return scores.assign(self._headlines(scores))

    def _headlines(self, scores: xr.Dataset) -> dict[str, Any]:
        models, labels = self.shape[0], list(self.headlines)
        applies = np.zeros((models, self.shape[1], len(labels)), np.int8)
        values = np.full((3, *self.shape, len(labels)), np.nan)
        differences = np.full((2, models, *self.shape, len(labels)), np.nan, np.float32)
        bootstrap = Bootstrap(self.blocks, bca=self.settings.conventions == "paper")
        for (index, label), terms in self._by_block.items():
            (name, _), place = self.headlines[label], labels.index(label)
            applies[:, index, place] = scores.members.values > 1 if name in ENSEMBLE_ONLY else True
            values[0, :, index, ..., place] = METRICS[name].value(terms.sum(0), self.pooling)
            for region in range(self.shape[2]):
                # (2, model, lead, block)
                own = np.moveaxis(terms[:, :, :, region], 0, -1)
                enough = np.count_nonzero(own[1], axis=-1) >= FEWEST_BLOCKS
                samples = {
                    model: METRICS[name].value(own[:, model] @ bootstrap.counts, self.pooling)
                    for model in np.flatnonzero(enough.any(1))
                }
                for model, ours in samples.items():
                    leads = enough[model]
                    into = values[1:, model, index, region, :, place]
                    into[:, leads] = bootstrap.interval(ours[leads])
                    for other in filter(model.__gt__, samples):
                        both = leads & enough[other]
                        ends = bootstrap.interval(ours[both] - samples[other][both])
                        differences[:, model, other, index, region, :, place][:, both] = ends
                        differences[:, other, model, index, region, :, place][:, both] = -ends[::-1]
        own_dims, pair_dims = (*DIMS, "metric"), ("model", "reference", *DIMS[1:], "metric")
        return {
            "applies": (("model", "channel", "metric"), applies),
            **{n: (own_dims, v) for n, v in zip(("value", "low", "high"), values, strict=True)},
            "difference_low": (pair_dims, differences[0]),
            "difference_high": (pair_dims, differences[1]),
        }

    def _labels(self) -> dict[str, Any]:
        comparison, verifier = self.comparison, self.verifier
        names = [forecaster.name for forecaster in comparison.forecasters]
        return {
            "model": names,
            "reference": names,
            "members": ("model", [forecaster.members for forecaster in comparison.forecasters]),
            "baseline": ("model", [int(name in comparison.baselines) for name in names]),
            "channel": comparison.channels,
            "units": ("channel", [channel(name).units for name in comparison.channels]),
            "region": verifier.regions.names,
            "lead_minutes": minutes(comparison.leads),
            "start": comparison.starts.astype("M8[ns]"),
            "metric": list(self.headlines),
            "event": list(verifier.events.names),
            "window": verifier.windows,
            "threshold": list(self.settings.thresholds),
            "observed_category": list(CATEGORIES),
            "forecast_category": list(CATEGORIES),
            "probability": PROBABILITIES,
            "rank": np.arange(verifier.ranks),
            "wavelength_km": (("region", "ring"), verifier.wavelengths),
            "bin_centre": (("channel", "bin"), list(map(cells.bin_centres, comparison.channels))),
        }

    def _attributes(self) -> dict[str, Any]:
        settings = self.settings
        method = "BCa" if settings.conventions == "paper" else "widened percentile"
        return settings.model_dump(include={"conventions", "weighting", "pooling"}) | {
            "taper": "Hann" if settings.taper else "none",
            "intervals": f"{LEVEL:g}, by a paired {method} bootstrap",
            "blocks": self.blocks,
            "block_minutes": minutes(settings.block),
        }
