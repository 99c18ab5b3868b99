from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from dopplus.core.times import MINUTE, Time, nearest_hour
from dopplus.data.loader import batches
from dopplus.data.samples import RankShare, Samples, sequence_starts
from dopplus.data.shard import Packed
from dopplus.training.setup import TrainingData

NOON = Time("2022-07-01T12:00:00")


def test_pairs_follow_time_stamps_across_a_change_of_scan_mode():
    frames = NOON + MINUTE * np.array([0, 10, 20, 30, 45, 60])
    assert list(sequence_starts(frames, None, 10 * MINUTE)) == list(frames[:3])
    assert list(sequence_starts(frames, None, 10 * MINUTE, steps=3)) == [NOON]
    assert list(sequence_starts(frames, np.array([NOON]), 15 * MINUTE)) == []


@pytest.fixture
def samples(finished):
    data = TrainingData.open(finished)
    starts = data.starts(finished, "train")
    return Samples(data.observations, data.guidance, finished.grid, starts, 20 * MINUTE, None, 0)


def test_no_training_pair_reaches_into_validation(finished, samples):
    assert samples.starts[-1] + samples.timestep == finished.periods.train[1]


@pytest.mark.parametrize(
    ("loader", "workers"), [("dali", 0), ("dali", 2), ("torch", 0), ("torch", 2)]
)
def test_each_epoch_has_every_pair_once_with_its_own_contents(samples, loader, workers):
    samples[0]  # The parent has files open when the workers start.
    share = RankShare(samples, batch_size=2, rank=0, ranks=1, first_step=0)
    with closing(batches(share, 2, loader, workers, torch.device("cpu"))) as stream:
        seen = list(islice(stream, samples.starts.size))
    first, second = np.concatenate([batch.times for batch in seen]).reshape(2, -1)
    assert sorted(first) == sorted(second) == list(samples.starts)
    assert list(first) != list(second)
    for batch in seen:
        for time, frames, guidance in zip(batch.times, batch.frames, batch.guidance, strict=True):
            expected = [samples.observations.read(t) for t in (time, time + samples.timestep)]
            np.testing.assert_array_equal(frames, expected)
            np.testing.assert_array_equal(guidance, samples.guidance.read(nearest_hour(time)))


def test_ranks_split_each_batch_and_resume_in_place(samples):
    whole = [samples[position][0][0] for position in range(8, 16)]
    shares = [RankShare(samples, 4, rank, 2, first_step=2) for rank in range(2)]
    assert [
        share[2 * step + i][0][0] for step in range(2) for share in shares for i in range(2)
    ] == whole


def test_a_crop_is_its_window_of_the_padded_frame(samples):
    corners = set()
    for position in range(8):
        (seconds, top, left), *packed = replace(samples, crop=32)[position][:4]
        frame = samples.observations.read(Time(int(seconds), "s"))
        padded = np.pad(frame, ((0, 0), *samples.grid.halo), constant_values=np.nan)
        np.testing.assert_array_equal(
            Packed(*packed).unpack()[0], padded[:, top : top + 32, left : left + 32]
        )
        corners.add((top, left))
    assert len(corners) > 4
