"""Verification of forecasts against the archive."""
