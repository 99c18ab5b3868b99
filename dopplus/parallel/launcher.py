"""What a launcher's environment variables say about this process."""

import os
from collections.abc import Mapping
from typing import Literal, NamedTuple

# Innermost launcher first: mpiexec starts its own helpers through srun.
_MPI_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID", "PMIX_RANK")
_MPI_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PALS_LOCAL_SIZE", "SLURM_STEP_NUM_TASKS")


class Launch(NamedTuple):
    kind: Literal["alone", "mpi", "torch"]
    rank: int
    least_size: int  # Not every launcher announces the whole size.


def detect(environment: Mapping[str, str] = os.environ) -> Launch:
    def first(names: tuple[str, ...]) -> int | None:
        return next((int(environment[name]) for name in names if name in environment), None)

    if all(name in environment for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR")):
        return Launch("torch", int(environment["RANK"]), int(environment["WORLD_SIZE"]))
    rank, size = first(_MPI_RANKS), first(_MPI_SIZES)
    # A batch script has SLURM_PROCID too, but only the tasks of srun have a step size.
    if rank is None and (size or 1) > 1:
        rank = first(("SLURM_PROCID",))
    if rank is None:
        return Launch("alone", 0, 1)
    return Launch("mpi", rank, max(size or 1, rank + 1))
