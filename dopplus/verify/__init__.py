"""Verification of forecasts against the archive."""

from dopplus.verify.fractions import fss

__all__ = ["fss"]
