"""Carrying out a plan: each rank brings whole days up to date."""

import os
from itertools import groupby

import numpy as np

from dopplus.config import Config
from dopplus.core.errors import InputError, some_of
from dopplus.core.files import fingerprint
from dopplus.core.progress import log, track
from dopplus.core.times import Time, show
from dopplus.data.archive import Part, open_part, part_folder, part_settings
from dopplus.data.shard import Frame, write_shard
from dopplus.data.store import DESCRIPTION, Store
from dopplus.ingest.plan import PartPlan
from dopplus.parallel import World
from dopplus.sources.base import Source, Unreadable, Unusable


def ingest(config: Config, plans: dict[Part, PartPlan], world: World) -> None:
    for plan in plans.values():
        _ingest_part(config, plan, world)


def _ingest_part(config: Config, plan: PartPlan, world: World) -> None:
    folder, source = part_folder(config, plan.part), plan.source

    def create() -> None:
        if not Store.exists(folder):
            settings = part_settings(config, plan.part)
            Store.create(folder, settings, source.channels, source.lat, source.lon)

    def update_own_days() -> int:
        store = open_part(config, plan.part)
        days = [list(times) for _, times in groupby(plan.wanted, store.path_of)]
        return sum(
            _update_day(store, source, times, config.observations.max_missing)
            for times in track(world.share(days), f"prepare {plan.part}")
        )

    def summarise() -> None:
        store = open_part(config, plan.part)
        dropped = plan.wanted[~store.has(plan.wanted)]
        if not store.times.size:
            reasons = some_of(map(store.why_absent, dropped[:2]))
            for path in [*store.paths, folder / DESCRIPTION]:
                path.unlink()  # They hold no frame, and corrected settings can start afresh.
            raise InputError(f"none of the {plan.part} can be used: {reasons}")
        kept = plan.wanted.size - dropped.size
        log.info("%s: %d kept (%d new), %d dropped", plan.part, kept, added, dropped.size)

    world.once(create)
    added = sum(world.each(update_own_days))
    world.once(summarise)


def _inputs(source: Source, time: Time) -> str:
    """Changes when a frame's raw files do, but not when their folder is renamed."""
    stats = []
    for path in source.listing.files.get(time, ()):
        status = os.stat(path) if os.path.exists(path) else None
        stats.append((os.path.basename(path), status and (status.st_size, status.st_mtime_ns)))
    return fingerprint([stats, source.listing.incomplete.get(time)])


def _update_day(store: Store, source: Source, times: list[Time], max_missing: float) -> int:
    """Read the frames whose files are new or changed, and keep the rest. Returns how many."""
    path = store.path_of(times[0])
    old = store.shard(path) if path.exists() else None
    rows, dropped = (old.rows, old.dropped) if old else ({}, {})
    seen = {time: why["inputs"] for time, why in dropped.items()}
    if old:
        seen |= {time: old.records["inputs"][row].decode() for time, row in rows.items()}
    inputs = {time: _inputs(source, time) for time in times}
    changed = {time for time in times if seen.get(time) != inputs[time]}
    if not changed:
        return 0

    added = 0
    with write_shard(path, store.channels, store.lat, store.lon) as shard:
        shard.dropped = dropped
        for time in sorted({*rows, *changed}):
            frame = None
            if time in changed:
                try:
                    frame = _read_frame(source, time, inputs[time], max_missing)
                    dropped.pop(time, None)
                    added += 1
                except Unusable as error:
                    # A stored frame outlives the loss or damage of its raw files.
                    outcome = "kept as stored" if time in rows else "dropped"
                    log.warning("%s %s: %s", show(time), outcome, error)
                    if time not in rows:
                        # A read may fail for a passing reason, so the next run tries it again.
                        tried = "" if isinstance(error, Unreadable) else inputs[time]
                        dropped[time] = {"reason": str(error), "inputs": tried}
            if frame is None and old and time in rows:
                frame = old.frame(time)
            if frame is not None:
                shard.append(frame)
    return added


def _read_frame(source: Source, time: Time, inputs: str, max_missing: float) -> Frame:
    if time in source.listing.incomplete:
        raise Unusable(source.listing.incomplete[time])
    values = source.read(time)
    missing = [np.count_nonzero(~np.isfinite(field)) / field.size for field in values]
    if max(missing) > max_missing:
        raise Unusable(
            f"{max(missing):.1%} of {source.channels[np.argmax(missing)]} is missing on the grid, "
            f"over the limit of {max_missing:.0%} (observations.max_missing)"
        )
    origin = os.path.basename(source.listing.files[time][0])
    return Frame.pack(time, values, source.channels, inputs, origin)
