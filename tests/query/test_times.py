from datetime import UTC, datetime, timedelta

import pytest

from collector.query.filters import BadFilter, Filter
from collector.reports.charts import Frame

NOW = datetime(2026, 3, 10, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        *("2h", "2h ago", "now-2h", "2026-03-10T10:00Z", "2026-03-10 10:00", " 2026-03-10  10:00:00 UTC "),
        *("2026-03-10 15:30:00 GMT+5:30", "2026-03-10 02:00:00 GMT-8", "2026-03-10 10:00:00 +0000 UTC"),
        "2026-03-10T11:00:00 01:00",  # The plus of an offset, in a URL.
    ],
)
def test_a_time_is_read_as_people_and_programs_write_it(text):
    assert Filter.parse(NOW, since=text, until="Now") == Filter(NOW - timedelta(hours=2), NOW)


@pytest.mark.parametrize(
    ("name", "text"),
    [("since", "soon"), ("since", "2026-03-10 10:00 CST"), ("until", "25:00"), ("began", "2h"), ("began", "1h..2h")],
)
def test_a_bad_time_is_named(name, text):
    with pytest.raises(BadFilter, match=f"^{name} is '{text}'; give "):
        Filter.parse(NOW, **{name: text})


@pytest.mark.parametrize("began", ["2h..1h", "..now", "2026-03-10T10:00:00.5Z.."])
def test_began_round_trips_through_its_query_parameter(began):
    given = Filter.parse(NOW, began=began, reason="# Insufficient cpu")
    assert Filter.parse(NOW + timedelta(days=1), **dict(given.query())) == given


@pytest.mark.parametrize("hours", [25, 36, 60, 72, 100, 7 * 24, 30 * 24])
def test_an_axis_that_spans_days_has_dates(hours):
    ticks = Frame((NOW - timedelta(hours=hours), NOW), 1).ticks
    assert 2 <= len(ticks) <= 4
    assert all(f"{tick.at:%m-%d}" in tick.label for tick in ticks)
