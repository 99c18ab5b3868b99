"""Micro-batches on the training device, through DALI or, where there is none, torch's loader."""

import itertools
from collections.abc import Generator, Iterable, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

from dopplus.core.signals import obey_parent_only, spawning_workers
from dopplus.core.times import Times
from dopplus.data.dali import dali_batches
from dopplus.data.samples import RankShare
from dopplus.data.shard import Packed


class Batch(NamedTuple):
    """Physical units, NaN where missing."""

    times: Times  # (sample), of the last input frames
    corners: np.ndarray  # (sample, 2), first row and column on the padded grid
    positions: np.ndarray  # (sample), in the stream
    frames: torch.Tensor  # (sample, history + steps, channel, lat, lon)
    guidance: torch.Tensor | None  # (sample, hour, channel, lat, lon), on its own grid


def choose_loader(setting: str) -> str:
    if setting != "auto":
        return setting
    return "dali" if find_spec("nvidia") and find_spec("nvidia.dali") else "torch"


def batches(
    share: RankShare, size: int, loader: str, workers: int, device: torch.device
) -> Generator[Batch, None, None]:
    source: Iterable[Sequence[Any]]
    if loader == "dali":
        source = dali_batches(share, size, workers)
    else:
        torch_loader: DataLoader[Any] = DataLoader(
            share,  # type: ignore[arg-type]  # Any indexable will do.
            batch_size=size,
            sampler=itertools.count(),
            num_workers=workers,
            multiprocessing_context="spawn" if workers else None,
            pin_memory=device.type == "cuda",
            worker_init_fn=obey_parent_only,
        )
        with spawning_workers():
            source = iter(torch_loader)
    for header, *parts in source:
        header = np.asarray(header).copy()
        # A copy from unpinned memory is staged before it returns, so DALI may reuse its buffers.
        tensors = [torch.as_tensor(part).to(device, non_blocking=True) for part in parts]
        guidance = Packed(*tensors[3:]).unpack() if tensors[3:] else None
        yield Batch(
            header[:, 0].astype("M8[s]"),
            header[:, 1:3],
            header[:, 3],
            Packed(*tensors[:3]).unpack(),
            guidance,
        )
