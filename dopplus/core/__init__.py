"""Grids, channels, time, the sun, files and errors: what every other layer builds on."""
