"""On a machine with a GPU: check results against the CPU's, then measure at full size.

The targets on an H100 are a warm 12 h forecast, with its file, in 4 s, and twice the peer's speed
in a training step. It needs pytest, hypothesis and miles-credit beside dopplus.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch


def passes(*arguments: str) -> bool:
    print("\n$ python", *arguments, flush=True)
    return (
        subprocess.run([sys.executable, *arguments], cwd=Path(__file__).parents[1]).returncode == 0
    )


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU")
    ranks = min(4, os.cpu_count() or 1)
    torchrun = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    with tempfile.TemporaryDirectory() as folder:
        full_size = ("tools/full_size.py", folder, "--stages")
        results = [
            passes(
                "-m",
                "pytest",
                "-q",
                "tests/test_gpu.py",
                "tests/model/test_network.py",
                "-k",
                "gpu or cuda",
            ),
            passes(
                "tools/benchmark_network.py",
                "--precisions",
                "bf16",
                "--parts",
                "forecasting",
                "training",
            ),
            passes(*torchrun, f"--nproc-per-node={ranks}", *full_size, "generate", "prepare"),
            passes(*full_size, "train", "infer"),
            passes(*full_size, "train", "infer", "--config", "dop_plus_ensemble"),
        ]
    sys.exit(0 if all(results) else "the GPU check failed")


if __name__ == "__main__":
    main()
