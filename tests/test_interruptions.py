"""Each stage is killed at random moments, and meets a full disk. A rerun gives the clean result."""

import json

import numpy as np
import pytest
import xarray as xr
from safetensors.numpy import load_file

import dopplus
from dopplus.config import load_config
from dopplus.data.scores import read_scores

# Children fork after the imports, so that a kill lands in the stage's own work.
PROGRAM = """
import json, os, random, resource, shutil, signal, sys, time
from dopplus import cli, infer, prepare, report, score
from dopplus.training import loop
import deepspeed, torch.utils.tensorboard

def run(stage, seconds=None, room=None, workdir=sys.argv[2]):
    if not (child := os.fork()):
        if room is not None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        os._exit(cli.main([stage, sys.argv[1], f"workdir={workdir}", *sys.argv[3:]]))
    if seconds is not None:
        time.sleep(seconds)
        os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

random.seed(0)
outcomes = {}
for stage in ("prepare", "train", "infer", "score", "report"):
    began = time.monotonic()
    assert run(stage, workdir=sys.argv[2] + " clean") == 0
    seconds = time.monotonic() - began
    full = [run(stage, room=room) for room in (0, random.randrange(1000, 9000), 14_000)]
    for _ in range(3):
        run(stage, seconds=random.uniform(0.1, 0.6) * seconds)
    outcomes[stage] = [*full, run(stage)]
print(json.dumps(outcomes))
"""


@pytest.fixture(scope="module")
def interrupted(launch, tiny_yaml, finished, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("interrupted") / "run"
    settings = ["training={loader: torch, checkpoint_minutes: 1e-4}", "report.cases=[]"]
    result = launch("-c", PROGRAM, tiny_yaml, workdir, *settings, env={"OMP_NUM_THREADS": "1"})
    assert result.returncode == 0, result.stderr
    runs = [load_config(tiny_yaml, [f"workdir={workdir}{end}"]) for end in ("", " clean")]
    return json.loads(result.stdout), result.stderr, runs


def test_a_full_disk_is_one_message_and_status_1(interrupted):
    outcomes, log, _ = interrupted
    assert outcomes == {stage: [1, 1, 1, 0] for stage in outcomes}
    assert "Traceback" not in log, log[log.find("Traceback") :][:3000]


def test_the_results_are_those_of_a_clean_run(interrupted):
    runs = interrupted[2]
    for part in ("observations", "guidance", "statics"):
        xr.testing.assert_equal(*(dopplus.open_archive(run.archive_dir, part) for run in runs))
    np.testing.assert_equal(*(load_file(run.forecast_model) for run in runs))
    for paths in zip(*(sorted(run.forecasts_dir.rglob("*.nc")) for run in runs), strict=True):
        xr.testing.assert_identical(*map(xr.load_dataset, paths))
    xr.testing.assert_equal(*(read_scores(run.scores_dir) for run in runs))
    pictures = (
        {p.name: p.read_bytes() for p in run.workdir.glob("report/figure*.png")} for run in runs
    )
    assert next(pictures) == next(pictures)
