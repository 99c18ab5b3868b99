"""Ranks, however they were launched, and the device that each uses."""

from dopplus.parallel.world import World, current_world

__all__ = ["World", "current_world"]
