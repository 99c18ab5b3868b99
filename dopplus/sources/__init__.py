"""Readers of raw files. Each lists its times and reads one time as (channel, lat, lon)."""
