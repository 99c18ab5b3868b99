"""The DALI pipeline over the shards. Its worker processes import this module, but not torch."""

import pickle
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dopplus.core.errors import InputError, require
from dopplus.core.signals import obey_parent_only, spawning_workers
from dopplus.data.samples import RankShare


@dataclass(frozen=True)
class _Callback:
    share: RankShare

    def __call__(self, info: Any) -> tuple[np.ndarray, ...]:
        return self.share[info.idx_in_epoch]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        obey_parent_only()  # It is unpickled only in a worker.


def dali_batches(
    share: RankShare, size: int, workers: int
) -> Generator[list[np.ndarray], None, None]:
    """Endless batches of `size` samples. Each is valid until the next is asked for.

    The pipeline stays on the CPU: 16-bit codes are half the bytes to send to a GPU.
    """
    dali = require("nvidia.dali", "training.loader=dali")
    example = share[0]
    pipeline = dali.Pipeline(
        batch_size=size,
        num_threads=1,
        device_id=None,
        py_num_workers=max(workers, 1),
        # Forking is unsafe once MPI, CUDA or HDF5 has started.
        py_start_method="spawn",
        py_callback_pickler=pickle,
    )
    # Workers take whole samples, so they need at least one each in the queue.
    in_workers = {"parallel": True, "prefetch_queue_depth": 1 + -(-workers // size)}
    with pipeline:
        outputs = dali.fn.external_source(
            _Callback(share),
            num_outputs=len(example),
            batch=False,
            **(in_workers if workers else {}),
        )
        pipeline.set_outputs(*outputs)
    with spawning_workers():
        pipeline.build()
    while True:
        try:
            batch = pipeline.run()
        except Exception as error:
            # A worker's error arrives as the text of its traceback.
            _, ours, message = str(error).rpartition(f"{InputError.__name__}: ")
            if ours:
                raise InputError(message.strip()) from None
            raise
        yield [np.asarray(part.as_tensor()) for part in batch]
