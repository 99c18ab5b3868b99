from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dopplus.core.errors import InputError
from dopplus.core.times import (
    HOUR,
    MINUTE,
    Clock,
    Time,
    nearest_hour,
    parse_span,
    parse_time,
    to_seconds,
)


@given(st.integers(0, 99), st.integers(1, 59))
def test_every_spelling_of_a_duration_agrees(hours, minutes):
    total = 60 * hours + minutes
    spellings = [
        f"{total}min",
        f"{hours}h {minutes}min",
        f"PT{hours}H{minutes}M",
        f"{60 * total} s",
    ]
    assert {parse_span(text) for text in [*spellings, timedelta(minutes=total)]} == {total * MINUTE}


@pytest.mark.parametrize("text", ["10", 10, "", "0min", "-1h", "90s", "P1M", "1 month", "1:30"])
def test_unclear_durations_are_refused(text):
    with pytest.raises(InputError):
        parse_span(text)


@pytest.mark.parametrize(
    "text", ["2020-01-01T06:00", "2020-01-01 06:00:00Z", "2020-01-01T01:00-05:00"]
)
def test_times_are_utc(text):
    assert parse_time(text) == Time("2020-01-01T06:00")


def test_float_noise_rounds_to_the_second():
    assert to_seconds(np.datetime64("2019-12-25T00:59:59.999973")) == Time("2019-12-25T01:00")


def test_half_past_goes_to_the_later_hour():
    times = np.array(["2020-01-01T23:29", "2020-01-01T23:30"], "M8[s]")
    assert list(nearest_hour(times)) == [Time("2020-01-01T23"), Time("2020-01-02T00")]


def test_a_forecast_needs_guidance_for_its_inputs_but_not_its_last_output():
    hours = Clock(10 * MINUTE).guidance_hours(Time("2020-01-01T00:30", "s"), 2 * HOUR)
    assert list(hours) == [Time("2020-01-01T01"), Time("2020-01-01T02")]
