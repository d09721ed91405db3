"""Times as people write them, and the periods that they fall in."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pgm_bandits.base.errors import RowError
from pgm_bandits.modelling.clock import Clock

DAY = Clock.of("1d")
MAY_31 = (date(2024, 5, 31) - date(1970, 1, 1)).days
NOON = datetime(2024, 5, 31, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "time",
    [
        "2024-05-31", "2024-05-31T12:00:00Z", "2024-05-31 23:59:59.5", "2024-06-01T01:00+02:00",
        "2024/05/31", "31/05/2024", "5/31/2024 1:00 PM", "31.05.24", "May 31, 2024", "31-May-24",
        "Fri, 31 May 2024 12:00:00 GMT", "20240531", 20240531,
        NOON, NOON.replace(tzinfo=None), NOON.date(),
        NOON.astimezone(timezone(timedelta(hours=13))),
        pd.Timestamp(NOON), np.datetime64("2024-05-31T12"), 45443, 45443.5, "45443",
        NOON.timestamp(), int(NOON.timestamp()), 1000 * int(NOON.timestamp()),
        10**9 * int(NOON.timestamp()), str(int(NOON.timestamp())),
    ],
    ids=repr,
)  # fmt: skip
def test_every_spelling_of_one_day(time):
    assert DAY.period_of(time) == MAY_31
    assert DAY.periods([time] * 40).tolist() == [MAY_31] * 40


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([NOON]).dt.tz_convert("Pacific/Auckland"), pd.DatetimeIndex([NOON]),
        pd.Series(["2024-05-31"], dtype="category"), pl.Series([NOON]), pl.Series([NOON.date()]),
        pa.array([NOON]), pa.chunked_array([[NOON.date()]]), pa.array(["2024-05-31"]),
    ],
)  # fmt: skip
def test_every_kind_of_column(column):
    assert DAY.periods(column).tolist() == [MAY_31]


def test_one_date_settles_the_order_for_its_column():
    assert DAY.periods(["01/06/2024", "31/05/2024"]).tolist() == [MAY_31 + 1, MAY_31]
    assert DAY.periods(["06/01/2024", "05/31/2024"]).tolist() == [MAY_31 + 1, MAY_31]
    with pytest.raises(ValueError, match="day or the month"):
        DAY.periods(["01/06/2024", "02/06/2024"])


@pytest.mark.parametrize(
    ("period", "together", "apart"),
    [
        ("1w", ["2024-05-27", "2024-06-02T23:59", "2024-W22"], "2024-06-03"),
        ("1mo", ["2024-02-01", "2024-02-29", "2024-02"], "2024-03-01"),
        ("6 hours", ["2024-05-31T06:00", "2024-05-31T11:59"], "2024-05-31T12:00"),
        (timedelta(days=1), ["2024-05-31", "2024-05-31T23:00"], "2024-06-01"),
        (7, [7, 13.5], 14),
        (0.1, [0.3, 0.39], 0.4),
    ],
)
def test_where_periods_begin(period, together, apart):
    clock = Clock.of(Clock.of(period).period)
    assert set(clock.periods(together)) == {clock.period_of(apart) - 1}
    assert clock.period_of(clock.start(clock.period_of(apart))) == clock.period_of(apart)


@pytest.mark.parametrize("period", ["soon", "1", "0d", "1.5mo", -1, 0, True, np.nan, "1y"])
def test_a_bad_period_is_refused(period):
    with pytest.raises(ValueError, match="period must be"):
        Clock.of(period)


@pytest.mark.parametrize("bad", [None, "", "soon", "May", "10:30", "2024-13-45", pd.NaT])
def test_a_bad_time_is_refused_by_its_row(bad):
    with pytest.raises(RowError, match="time") as caught:
        DAY.periods(["2024-05-31", bad, "2024-05-31"])
    assert caught.value.row == 1


def test_numbers_and_dates_are_not_taken_for_each_other():
    with pytest.raises(ValueError, match="make the period a number"):
        DAY.periods([1, 2, 3])
    with pytest.raises(ValueError, match="compile with a duration"):
        Clock.of(1).periods(["2024-05-31"])
