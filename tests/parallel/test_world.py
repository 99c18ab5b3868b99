import pytest

from dopplus.parallel.launcher import detect


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, ("alone", 0, 1)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "32"}, ("alone", 0, 1)),
        ({"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "8"}, ("srun", 3, 8)),
        (
            {"PMI_RANK": "5", "PMI_SIZE": "8", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"},
            ("mpi", 5, 8),
        ),
        ({"PALS_RANKID": "9", "PALS_LOCAL_SIZE": "4"}, ("mpi", 9, 10)),
        ({"RANK": "2", "WORLD_SIZE": "4", "MASTER_ADDR": "node", "PMI_RANK": "0"}, ("torch", 2, 4)),
    ],
)
def test_launchers_are_told_apart(environment, expected):
    assert detect(environment) == expected


@pytest.mark.parametrize("extra", [{}, {"OMPI_COMM_WORLD_RANK": "0"}])
def test_tasks_that_cannot_join_are_refused(launch, tiny_yaml, extra):
    environment = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"} | extra
    result = launch("-m", "dopplus.prepare", tiny_yaml, env=environment)
    assert result.returncode == 2
    assert "each would do all the work" in result.stderr


@pytest.mark.parametrize(("error", "status"), [("InputError", 2), ("ZeroDivisionError", 1)])
def test_an_error_on_one_rank_stops_all_with_one_message(launch, tiny_yaml, error, status):
    program = f"""
import sys
from dopplus import cli, prepare
from dopplus.core.errors import InputError
def fail(world):
    if world.rank == 1:
        raise {error}("only " + "here")
prepare.execute = lambda config, world, only: world.each(lambda: fail(world))
sys.exit(cli.main(["prepare", sys.argv[1]]))
"""
    result = launch("-c", program, tiny_yaml, ranks=2)
    assert (result.returncode, result.stderr.count("only here")) == (status, 1)
