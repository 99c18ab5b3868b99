"""Scoring every forecast in a workdir, and persistence, on the starts and cells that all share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import xarray as xr

from dopplus import __version__
from dopplus.config import Config
from dopplus.core.channels import Floats, channel
from dopplus.core.errors import InputError, some_of
from dopplus.core.files import fingerprint
from dopplus.core.grid import Axis
from dopplus.core.progress import log, track
from dopplus.core.times import Leads, Time, Times, minutes, show
from dopplus.data.archive import open_part
from dopplus.data.scores import stored_digest, write_scores
from dopplus.data.store import Store
from dopplus.parallel import World
from dopplus.verify.forecasters import Forecaster, Persistence, find_forecasts
from dopplus.verify.statistics import SUMS, Regions, scores_from_sums


@dataclass(frozen=True)
class Comparison:
    truth: Store
    forecasters: list[Forecaster]
    channels: list[str]
    starts: Times
    leads: Leads
    valid_times: Times  # Those that have truth.
    digest: str

    @classmethod
    def of(cls, config: Config) -> "Comparison":
        truth = open_part(config, "observations")
        models = find_forecasts(config.forecasts_dir, config.grid)
        names = some_of(model.name for model in models)
        own_starts = [np.array(sorted(model.paths), "M8[s]") for model in models]
        starts = reduce(np.intersect1d, own_starts)
        starts = starts[truth.has(starts)]
        channels = [name for name in truth.channels if all(name in m.channels for m in models)]
        if not starts.size or not channels:
            lacking = "channel" if starts.size else "start time"
            raise InputError(
                f"{names} in {config.forecasts_dir} and the archive share no {lacking}"
            )
        if (unshared := np.setdiff1d(np.concatenate(own_starts), starts)).size:
            log.warning(
                "starts that a model or the archive lacks are left out: %s",
                some_of(map(show, unshared)),
            )
        leads = reduce(np.union1d, (model.leads for model in models))
        valid_times = np.unique(starts[:, None] + leads)
        if not truth.has(valid_times).any():
            raise InputError(f"{truth.folder} has no frame at any valid time of {names}")
        files = [path for model in models for path in model.paths.values()]
        made_from = [
            [
                (path.parent.name, path.name, path.stat().st_size, path.stat().st_mtime_ns)
                for path in files
            ],
            truth.digest(np.union1d(starts, valid_times)),
            config.score.resolved(),
            __version__,
        ]
        forecasters: list[Forecaster] = [*models, Persistence(truth, leads)]
        valid_times = valid_times[truth.has(valid_times)]
        return cls(truth, forecasters, channels, starts, leads, valid_times, fingerprint(made_from))

    def climatology(self, world: World) -> Floats:
        """Each cell's mean over the valid times, (channel, lat, lon)."""

        def mean(name: str) -> Floats:
            def own_totals() -> Axis:
                totals = np.zeros((2, self.truth.lat.size, self.truth.lon.size))
                for time in world.share(self.valid_times):
                    field = self.truth.read(time, [name])[0]
                    known = np.isfinite(field)
                    np.add(totals[0], field, out=totals[0], where=known)
                    totals[1] += known
                return totals

            total, count = reduce(np.add, world.each(own_totals))
            return (total / np.maximum(count, 1)).astype(np.float32)

        return np.stack([mean(name) for name in self.channels])

    def sums(self, start: Time, regions: Regions, climatology: Floats) -> Axis:
        """(model, channel, lead, region, sum); zero where a model has no such lead."""
        shape = (len(self.forecasters), len(self.channels), self.leads.size, len(regions.names))
        sums = np.zeros((*shape, len(SUMS)))
        streams = [forecaster.fields(start, self.channels) for forecaster in self.forecasters]
        for step, lead in enumerate(self.leads):
            forecasts = {
                index: next(streams[index])
                for index, forecaster in enumerate(self.forecasters)
                if lead in forecaster.leads
            }
            if not self.truth.has(start + lead):
                continue
            truth = self.truth.read(start + lead, self.channels)
            usable = reduce(np.logical_and, map(np.isfinite, (truth, *forecasts.values())))
            for index, forecast in forecasts.items():
                for c in range(len(self.channels)):
                    sums[index, c, step] = regions.sums(
                        forecast[c], truth[c], climatology[c], usable[c]
                    )
        return sums


def score(config: Config, world: World) -> None:
    settings = config.score.resolved()
    comparison = world.once(lambda: Comparison.of(config))
    if world.once(lambda: stored_digest(config.scores_dir)) == comparison.digest:
        log.info("%s is up to date", config.scores_dir)
        return
    regions = Regions(config.grid, str(settings.weighting))
    climatology = comparison.climatology(world)
    shares = world.each(
        lambda: {
            start: comparison.sums(start, regions, climatology)
            for start in track(world.share(comparison.starts), "score")
        }
    )

    def write() -> None:
        by_start = {start: sums for share in shares for start, sums in share.items()}
        sums = _labelled(comparison, regions, [by_start[start] for start in comparison.starts])
        scores = scores_from_sums(sums, str(settings.pooling))
        offered = xr.DataArray(regions.size * comparison.starts.size, dims="region")
        scores["starts"] = (sums.cells > 0).sum("start")
        scores["cells_left_out"] = (offered - sums.cells.sum("start")).astype(np.int64)
        attributes = settings.model_dump() | {"made_from": comparison.digest}
        write_scores(config.scores_dir, scores.merge(sums).assign_attrs(attributes))
        log.info(
            "%s: %d starts of %s", config.scores_dir, sums.start.size, some_of(sums.model.values)
        )

    world.once(write)


def _labelled(comparison: Comparison, regions: Regions, sums: Sequence[Axis]) -> xr.Dataset:
    labels = {
        "start": comparison.starts.astype("M8[ns]"),
        "model": [forecaster.name for forecaster in comparison.forecasters],
        "channel": comparison.channels,
        "lead_minutes": minutes(comparison.leads),
        "region": regions.names,
        "sum": list(SUMS),
    }
    dataset = xr.DataArray(np.stack(sums), labels, list(labels)).to_dataset("sum")
    units = ("channel", [channel(name).units for name in comparison.channels])
    return dataset.assign_coords(units=units).transpose(
        "model", "channel", "region", "lead_minutes", ...
    )
