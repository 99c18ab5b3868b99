"""Scoring a comparison: ranks store the sums of each start, and the first rank pools them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from zipfile import BadZipFile

import cv2
import numpy as np

from dopplus import __version__
from dopplus.config import Config
from dopplus.core.errors import RunError, some_of
from dopplus.core.files import atomic, fingerprint
from dopplus.core.progress import log, track
from dopplus.core.times import Time, stamp
from dopplus.data.scores import stored_digest, write_scores
from dopplus.parallel import World
from dopplus.verify.bootstrap import FEWEST_BLOCKS
from dopplus.verify.cells import ERROR_SUMS
from dopplus.verify.comparison import Comparison
from dopplus.verify.forecasters import Forecaster
from dopplus.verify.frame import Sums, Verifier
from dopplus.verify.pooling import Pool

# These act only once the starts are pooled, or are part of each forecaster's version.
_NOT_IN_THE_SUMS = {"pooling", "block", "outside", "baselines"}


def score(config: Config, world: World, unwritten: Sequence[Forecaster] = ()) -> None:
    """`unwritten` are this rank's forecasters for the models that keep no files."""
    settings, folder = config.score.resolved(), config.scores_dir

    def survey() -> tuple[Comparison, list[Path], list[int], str]:
        comparison = Comparison.of(config, unwritten)
        paths = _sum_paths(comparison, config)
        digest = fingerprint([[path.name for path in paths], settings.pooling, settings.block])
        return comparison, paths, [i for i, path in enumerate(paths) if not path.exists()], digest

    comparison, paths, due, digest = world.once(survey)
    if world.once(lambda: stored_digest(folder)) == digest:
        log.info("%s is up to date", folder)
        return
    cv2.setNumThreads(world.cores)
    own = {forecaster.name: forecaster for forecaster in unwritten}
    comparison.forecasters = [own.get(each.name, each) for each in comparison.forecasters]
    members = max(forecaster.members for forecaster in comparison.forecasters)
    verifier = world.once(lambda: Verifier(config.grid, settings, comparison.channels, members))
    for name in comparison.channels if due else ():
        comparison.climatology(name, world)

    def store_own_starts() -> None:
        for index in track(world.share(due), "score"):
            sums = start_sums(comparison, verifier, comparison.starts[index])
            with atomic(paths[index]) as partial, partial.open("wb") as file:
                np.savez(file, allow_pickle=False, **sums)

    def conclude() -> None:
        pool = Pool(comparison, verifier, settings)
        for start, path in enumerate(paths):
            for index, sums in enumerate(_load(path, comparison.channels)):
                pool.add(start, index, sums)
        by_start = (_load(path, comparison.channels, ERROR_SUMS) for path in paths)
        write_scores(folder, pool.scores().assign_attrs(made_from=digest), by_start)
        for outdated in {*paths[0].parent.glob("*.npz")} - {*paths}:
            outdated.unlink()
        names = some_of((forecaster.name for forecaster in comparison.forecasters), 12)
        log.info("%s: %d starts (%d new) of %s", folder, len(paths), len(due), names)
        if pool.blocks < FEWEST_BLOCKS:
            log.info("no intervals: they need starts in %d spans of score.block", FEWEST_BLOCKS)

    world.each(store_own_starts)
    world.once(conclude)


def _sum_paths(comparison: Comparison, config: Config) -> list[Path]:
    """Each name holds a digest of all that went into the sums, so outdated ones are never found."""
    truth, forecasters = comparison.truth, comparison.forecasters
    shared = fingerprint(
        [
            config.score.resolved().model_dump(mode="json", exclude=_NOT_IN_THE_SUMS),
            [(each.name, each.channels, each.leads.tolist(), each.members) for each in forecasters],
            truth.digest(comparison.valid_times),  # The truth, and so the climatology too.
            __version__,
        ]
    )
    digests = {
        s: fingerprint([shared, [f.version(s) for f in forecasters]]) for s in comparison.starts
    }
    return [config.scores_dir / "starts" / f"{stamp(s)}.{d}.npz" for s, d in digests.items()]


def start_sums(comparison: Comparison, verifier: Verifier, start: Time) -> Sums:
    """`channel/sum` on (model, region, lead, ...); zero where a model has no such forecast."""
    truth, forecasters, stored = comparison.truth, comparison.forecasters, Sums()
    verifiable = comparison.leads[truth.has(start + comparison.leads)]
    channels = [[name for name in comparison.channels if name in f.channels] for f in forecasters]
    streams = [
        each.fields(start, names, np.intersect1d(each.leads, verifiable))
        for each, names in zip(forecasters, channels, strict=True)
    ]
    for step in np.searchsorted(comparison.leads, verifiable):
        lead = comparison.leads[step]
        fields = {
            index: dict(zip(channels[index], next(streams[index]), strict=True))
            for index, each in enumerate(forecasters)
            if lead in each.leads
        }
        for name in comparison.channels:
            present = {index: own[name] for index, own in fields.items() if name in own}
            observed, usual = truth.read(start + lead, [name])[0], comparison.climatology(name)
            results = verifier.sums(name, observed, usual, list(present.values()))
            for index, sums in zip(present, results, strict=True):
                for key, values in sums.items():
                    if f"{name}/{key}" not in stored:
                        shape = (len(forecasters), len(values), comparison.leads.size)
                        # Spectra and windows are most of the bytes, and need no more digits.
                        dtype = np.float32 if values.ndim > 1 else np.float64
                        stored[f"{name}/{key}"] = np.zeros(shape + values.shape[1:], dtype)
                    stored[f"{name}/{key}"][index, :, step] = values
    return stored


def _load(path: Path, channels: Sequence[str], only: Sequence[str] = ()) -> Iterator[Sums]:
    """The sums of each channel; none for a start with nothing to verify it."""
    try:
        with np.load(path) as file:
            for name in channels:
                keys = [key.partition("/")[2] for key in file if key.startswith(f"{name}/")]
                yield {key: file[f"{name}/{key}"] for key in keys if not only or key in only}
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        path.unlink(missing_ok=True)
        raise RunError(f"{path} was damaged ({error}) and is deleted: score again") from None
