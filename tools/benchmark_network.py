"""Time the network beside miles-credit's, on the same device, threads and precision."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from peer import crossformer

from dopplus.core.grid import HALO_MULTIPLE, round_up
from dopplus.model import Architecture, WXFormer
from dopplus.model.layers import DTYPES

PAPER_GRID = (1003, 923)
CASES = {
    "dop_plus": (Architecture(), PAPER_GRID),
    "dop": (Architecture(guidance_channels=3), PAPER_GRID),
    "big": (Architecture(widths=(256, 512, 1024, 2048)), PAPER_GRID),
    "inverted": (Architecture(widths=(512, 256, 128, 64)), PAPER_GRID),
    "300x300": (Architecture(), (300, 300)),
    "512x512": (Architecture(), (512, 512)),
}
STEPS_AN_HOUR = 6
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def median_seconds(calls: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """The calls take turns, so that a noisy neighbour slows all alike. The first round warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeats + 1):
        for name, call in calls.items():
            began = time.perf_counter()
            call()
            if DEVICE.type == "cuda":
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - began)
    return {name: statistics.median(values[1:]) for name, values in seconds.items()}


class Contest:
    def __init__(self, case: str) -> None:
        sizes, shape = CASES[case]
        padded = (round_up(shape[0], HALO_MULTIPLE), round_up(shape[1], HALO_MULTIPLE))
        sizes = sizes.fitted_to([padded])
        with DEVICE:
            self.ours = WXFormer(sizes)
            self.peer, peer_input = crossformer(sizes, padded)
            self.stacked = torch.randn(1, *peer_input)
            self.abi = torch.randn(1, sizes.observed_channels, *shape)
            self.guidance = torch.randn(1, sizes.guidance_channels, *padded)
            self.offset = torch.tensor([600.0])

    @torch.no_grad()
    def forecasting(self, precision: str, repeats: int) -> dict[str, tuple[float, float]]:
        tuned = self.ours.for_inference(precision)
        # A pass in training mode sets the peer's spectral norms, without which it overflows.
        self.peer.train()(self.stacked[..., : tuned.architecture.tile, : tuned.architecture.tile])
        self.peer.eval()

        def hour() -> None:
            step, state = tuned.under(self.guidance, STEPS_AN_HOUR), self.abi
            for _ in range(STEPS_AN_HOUR):
                state = step(state, self.offset)

        calls = {
            "peer": torch.autocast(DEVICE.type, DTYPES["bf16"], precision == "bf16")(
                lambda: self.peer(self.stacked)
            ),
            "call": lambda: tuned(self.abi, self.guidance, self.offset),
            "hour": hour,
        }
        seconds = median_seconds(calls, repeats)
        return {
            "one call on new guidance": (seconds["call"], seconds["peer"]),
            "step of an hour's rollout": (seconds["hour"] / STEPS_AN_HOUR, seconds["peer"]),
        }

    def training(self, precision: str, repeats: int) -> dict[str, tuple[float, float]]:
        def step(network: torch.nn.Module, *inputs: torch.Tensor) -> None:
            with torch.autocast(DEVICE.type, DTYPES["bf16"], precision == "bf16"):
                output = network.train()(*inputs)
            output.float().square().mean().backward()

        calls = {
            "peer": lambda: step(self.peer, self.stacked),
            "ours": lambda: step(self.ours, self.abi, self.guidance, self.offset),
        }
        seconds = median_seconds(calls, repeats)
        return {"forward and backward": (seconds["ours"], seconds["peer"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["dop_plus"])
    parser.add_argument(
        "--precisions", nargs="+", choices=["bf16", "fp32"], default=["bf16", "fp32"]
    )
    parser.add_argument(
        "--work", nargs="+", choices=["forecasting", "training"], default=["forecasting"]
    )
    parser.add_argument("--repeats", type=int, default=15 if DEVICE.type == "cuda" else 3)
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False  # So that fp32 means the same for the peer.
    cpu = f"{torch.cpu.get_capabilities()['cpu_name']}, {torch.get_num_threads()} threads"
    print(
        torch.cuda.get_device_name() if DEVICE.type == "cuda" else cpu, f"torch {torch.__version__}"
    )
    print("| case | precision | work | dopplus (ms) | miles-credit (ms) | speed-up |")
    for case in options.cases:
        contest = Contest(case)
        for precision in options.precisions:
            for work in options.work:
                for name, (ours, peer) in getattr(contest, work)(
                    precision, options.repeats
                ).items():
                    figures = f"{1e3 * ours:.1f} | {1e3 * peer:.1f} | {peer / ours:.2f}"
                    print(f"| {case} | {precision} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
