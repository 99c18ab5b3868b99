"""What a launcher's environment variables say about this process."""

import os
import re
import subprocess
from collections.abc import Mapping
from typing import Literal, NamedTuple

from dopplus.core.errors import InputError

# Innermost launcher first: mpiexec starts its own helpers through srun.
_MPI_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID", "PMIX_RANK")
_MPI_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PALS_LOCAL_SIZE", "SLURM_STEP_NUM_TASKS")


class Launch(NamedTuple):
    kind: Literal["alone", "mpi", "torch", "srun"]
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
        return Launch("srun", int(environment["SLURM_PROCID"]), size or 1)
    if rank is None:
        return Launch("alone", 0, 1)
    return Launch("mpi", rank, max(size or 1, rank + 1))


def srun_rendezvous(environment: Mapping[str, str] = os.environ) -> str:
    """Where the tasks of an srun without PMI meet: a port of the step's own on its first node."""

    def show(*what: str) -> str:
        return subprocess.run(
            ["scontrol", "show", *what], capture_output=True, text=True, check=True
        ).stdout

    try:
        node = show("hostnames", environment["SLURM_STEP_NODELIST"]).split()[0]
        address = re.findall(r"NodeAddr=(\S+)", show("node", node))[0]
        step = 97 * int(environment["SLURM_JOB_ID"]) + int(environment["SLURM_STEP_ID"])
    except (OSError, LookupError, subprocess.CalledProcessError) as error:
        raise InputError(
            f"srun started tasks that cannot find each other ({error}), so each would do all the "
            "work. Give srun the --mpi= (pmi2, pmix or cray_shasta) of the MPI that mpi4py loads."
        ) from None
    return f"tcp://{address}:{20000 + step % 12000}"  # Below the ports that Linux hands out.
