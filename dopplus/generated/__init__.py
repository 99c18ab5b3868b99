"""A generated world, written in the real formats of ABI L1b and ERA5. None of it is weather."""

from dopplus.generated.files import write_world

__all__ = ["write_world"]
