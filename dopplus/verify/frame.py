"""Every additive statistic of one channel at one valid time."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dopplus.config.verification import Score
from dopplus.core.channels import Floats, band_name, channel, window_channel
from dopplus.core.errors import InputError
from dopplus.core.gaps import nearest_known
from dopplus.core.grid import KM_PER_DEGREE, Grid
from dopplus.verify import cells, ensembles
from dopplus.verify.events import CATEGORIES, Classes, Events, class_pairs, classify, matching_cuts
from dopplus.verify.fractions import fraction_sums
from dopplus.verify.regions import Box, Regions
from dopplus.verify.spectra import PAPER_KM_PER_DEGREE, Spectrum

Sums = dict[str, np.ndarray]
Usable = NDArray[np.bool_]


class Verifier:
    def __init__(self, grid: Grid, settings: Score, channels: Sequence[str], members: int) -> None:
        """`settings` are resolved, and `members` is the size of the largest ensemble."""
        self.regions = Regions(grid, str(settings.weighting), settings.regions)
        self.events, self.windows = Events.of(settings.thresholds), np.array(settings.windows)
        self.ranks = members + 1
        chosen = [window_channel(channels)]
        if settings.event_bands is not None:
            chosen = list(map(band_name, settings.event_bands))
        if lacking := set(chosen) - set(channels):
            raise InputError(f"score.event_bands: no forecast has {min(lacking)}")
        self.event_channels = [name for name in chosen if channel(name).units == "K"]
        paper = settings.conventions == "paper"
        self._spectra = [
            Spectrum(
                (rows.stop - rows.start, columns.stop - columns.start), bool(settings.taper), paper
            )
            for rows, columns in self.regions.boxes
        ]
        self.rings = max(1, *(spectrum.rings for spectrum in self._spectra))
        self._cell_km = grid.step * (PAPER_KM_PER_DEGREE if paper else KM_PER_DEGREE)

    @property
    def wavelengths(self) -> np.ndarray:
        """(region, ring), in km; NaN for the rings that a small region lacks."""
        ring = np.arange(1, self.rings + 1)
        by_box = [np.where(ring <= s.rings, s.longest / ring, np.nan) for s in self._spectra]
        return self._cell_km * self.regions.by_name(by_box)

    def sums(
        self, name: str, truth: Floats, climatology: Floats, forecasts: Sequence[Floats]
    ) -> list[Sums]:
        """For each forecast (member, lat, lon), arrays (region, ...) over the shared cells.

        An ensemble's mean takes the scores of a single forecast, but for its spectrum and
        histogram: those are of its first member, since a mean is smooth by design.
        """
        means = [ensembles.ensemble_mean(members) for members in forecasts]
        usable = np.isfinite(truth)
        for mean in means:
            usable &= np.isfinite(mean)
        filled = nearest_known(usable)
        texture = partial(self._texture, name, usable, filled)
        shared = {f"observed_{key}": value for key, value in texture(truth).items()}
        shared["frames"] = self.regions.by_name([usable[box].any() for box in self.regions.boxes])
        results = []
        for members, mean in zip(forecasts, means, strict=True):
            errors = self.regions.total(cells.error_sums, usable, mean, truth, climatology)
            sums = shared | dict(zip(cells.ERROR_SUMS, errors.T, strict=True))
            sums |= self._ensemble(members, truth, usable, sums)
            one = mean if len(members) == 1 else np.where(np.isfinite(members[0]), members[0], mean)
            results.append(sums | texture(one))
        if name in self.event_channels:
            observed = classify(truth, usable, self.events.cuts)
            for sums, members, mean in zip(results, forecasts, means, strict=True):
                sums |= self._events(mean, observed, usable)
                sums |= self._probabilities(members, truth, usable)
        return results

    def _texture(self, name: str, usable: Usable, filled: Any, field: Floats) -> Sums:
        whole, power = field[filled], np.zeros((len(self._spectra), self.rings + 1))
        for row, spectrum, box in zip(power, self._spectra, self.regions.boxes, strict=True):
            if usable[box].any():
                row[: spectrum.rings + 1] = spectrum(whole[box])
        power = self.regions.by_name(list(power))
        counts = self.regions.total(
            partial(cells.histogram, cells.bin_centres(name)), usable, field
        )
        return {"detail": power[:, 0], "power": power[:, 1:], "counts": counts}

    def _ensemble(self, members: Floats, truth: Floats, usable: Usable, errors: Sums) -> Sums:
        names = ensembles.ENSEMBLE_SUMS
        if len(members) > 1:
            add_up = partial(ensembles.ensemble_sums, self.ranks)
            totals = self.regions.total(add_up, usable, members.swapaxes(0, 1), truth)
        else:  # Its CRPS is its absolute error, and it has no spread.
            totals = np.zeros((len(self.regions.names), len(names) + self.ranks))
            totals[:, :3] = errors["absolute_error"][:, None]
        return dict(zip(names, totals.T, strict=False)) | {"ranks": totals[:, len(names) :]}

    def _probabilities(self, members: Floats, truth: Floats, usable: Usable) -> Sums:
        add_up = partial(ensembles.probability_sums, self.events.thresholds)
        totals = self.regions.total(add_up, usable, members.swapaxes(0, 1), truth)
        weight, probability, outcome, gap = totals.swapaxes(0, 1)
        by_bin = {"bin_weight": weight, "probability_sum": probability, "outcome_sum": outcome}
        return by_bin | {"brier_sum": gap.sum(-1)}

    def _events(self, field: Floats, observed: Classes, usable: Usable) -> Sums:
        by_box = [self._events_in(box, field, observed, usable) for box in self.regions.boxes]
        return {key: self.regions.by_name([sums[key] for sums in by_box]) for key in by_box[0]}

    def _events_in(self, box: Box, field: Floats, observed: Classes, usable: Usable) -> Sums:
        """Each region is an image of its own: its percentiles and windows do not reach outside."""
        field, usable = np.ascontiguousarray(field[box]), np.ascontiguousarray(usable[box])
        observed = np.ascontiguousarray(observed[box])
        events, weights, sums = self.events, self.regions.row_weights[box[0]], {}
        matched = matching_cuts(field, usable, observed, events.cuts.size)
        for kind, cuts in (("fraction", events.cuts), ("percentile", matched)):
            classes = classify(field, usable, cuts)
            both = [
                fraction_sums(classes, observed, e, self.windows, weights) for e in events.ranges
            ]
            sums[f"{kind}_gap"], sums[f"{kind}_reference"] = np.swapaxes(both, 0, 1)
        pairs = class_pairs(observed, classes, weights, events.cuts.size + 1)
        categories = events.membership[-len(CATEGORIES) :]
        sums["category_pairs"] = categories @ pairs @ categories.T
        sums["event_weight"] = events.membership @ pairs.sum(1)
        return sums
