"""One job at a time on a folder. A lock ends with its process, however that ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from dopplus.core.errors import RunError
from dopplus.core.progress import log


@contextmanager
def exclusive(path: Path, work: str, wait: bool = True) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise RunError(f"another job is {work}") from None
        log.info("waiting for another job that is %s", work)
        lock.acquire(poll_interval=0.5)
    try:
        yield
    finally:
        lock.release()
