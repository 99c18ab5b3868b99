"""What the benchmarks share."""

import time
from collections.abc import Callable
from pathlib import Path

HEADER = "| work | dopplus (CPU s) | peer | peer (CPU s) | speed-up |"


def cpu_seconds(work: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
    """The better of two runs, so that caches and compiled code are warm."""
    seconds = []
    for _ in range(2):
        before()
        began = time.process_time()
        work()
        seconds.append(time.process_time() - began)
    return min(seconds)


def show(work: str, ours: float, peer_name: str, peer: float) -> None:
    print(f"| {work} | {ours:.3f} | {peer_name} | {peer:.3f} | {peer / ours:.1f} |", flush=True)


def peak_gigabytes() -> float:
    """Of this process, on Linux. `getrusage` would count what its parent held."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
