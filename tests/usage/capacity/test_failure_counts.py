"""The failures in `inquest stats`: each kill counts, and a pod that waits is no improvement."""

import pytest
from msgspec.structs import replace

from collector.observations import RecordedPeriod, Tick
from collector.query.filters import Filter, StatsQuery
from collector.reports import failure_counts
from collector.reports import stats as stats_tables
from collector.store.reader import Reader
from collector.store.writer import Writer
from collector.usage.capacity.failures import kills_in
from tests.support import placing
from tests.support.incidents import incident
from tests.support.objects import at, pending, seen
from tests.support.usage import feed
from tests.usage.capacity.test_stats import DAY, NO_CPU, gpu_node, rejected, stats


def kill_loop(name, times, **fields):
    bundle = incident(name, times[0], times[-1] - times[0] + 1800, workload=name, **fields)
    kept = times if len(times) <= 23 else [*times[:3], *times[-20:]]
    oom = replace(bundle.oom, kills=[replace(bundle.oom.kills[0], at=at(when)) for when in kept])
    return replace(bundle, oom=oom, occurrences=len(times), last_seen=at(times[-1]))


async def two_days(store, *bundles, watched_from=0):
    await Writer(store).import_bundles(list(bundles))
    await feed(Writer(store), RecordedPeriod(at(2 * DAY), at(watched_from)))
    return (await stats(store, DAY, 2 * DAY, compare=True)).failures


def rows(failures, title="By workload"):
    return [list(row) for row in failure_counts.tables(failures)[title].rows]


async def test_each_kill_counts_in_the_period_in_which_it_happened(store):
    across = kill_loop("api", [DAY - 30, DAY - 20, DAY - 10, DAY + 10], team="search")
    ended = kill_loop("old", [DAY - 20, DAY - 10])
    drained = [incident(f"web-{n}", DAY + n, cause="api_eviction", workload="web") for n in range(5)]
    failures = await two_days(store, across, ended, kill_loop("etl", range(DAY + 60, DAY + 460, 10)), *drained)
    assert rows(failures) == [
        ["shop/Deployment/etl", "0", "0", "40 (1 incident)", "40", "new"],
        ["shop/Deployment/web", "0", "0", "5", "5", "new"],
        ["shop/Deployment/api", "3 (1 incident)", "3", "1", "1", "-67%"],
        ["shop/Deployment/old", "2 (1 incident)", "2", "0 (1 incident)", "0", "-100%"],
    ]
    assert (failures.period.incidents, failures.period.failures, failures.period.kills) == (8, 46, 41)
    assert [(count.name, count.other_kills, count.kills) for count in failures.by_team] == [("search", 3, 1)]
    assert [(count.name, count.kills) for count in failures.by_node] == [("node-1", 41)]


@pytest.mark.parametrize(
    ("since", "until", "counted"),
    [(0, 990, (100, False)), (0, 15, (2, False)), (805, 2000, (19, False)), (0, 495, (50, True))],
)
def test_kills_whose_times_were_not_kept_are_an_estimate_only_if_the_period_ends_among_them(since, until, counted):
    assert kills_in(kill_loop("api", range(0, 1000, 10)), (at(since), at(until))) == counted


async def test_an_estimate_is_called_one(store):
    failures = await two_days(store, kill_loop("api", range(DAY - 500, DAY + 500, 10)))
    assert failures.period.kills + failures.other_period.kills == 100
    assert "are an estimate" in list(failure_counts.notes(failures))[-1]


@pytest.mark.parametrize(("lasted", "change"), [(None, "still waiting"), (2 * DAY, "waiting at the period's end")])
async def test_a_pod_that_waits_through_the_period_is_no_improvement(store, lasted, change):
    wait = incident("etl", DAY - 60, lasted, cause="unschedulable")
    ended = incident("web", DAY - 60, 600, cause="unschedulable")
    failures = await two_days(store, wait, ended, watched_from=DAY - 100)
    assert [row[5] for row in rows(failures)] == [change, "-100%"]


async def test_a_wait_that_a_recording_last_mentions_before_the_period_still_counts(store):
    await feed(Writer(store), seen(pending(NO_CPU)), Tick(at(3600)))
    (count,) = (await two_days(store)).by_workload
    assert (count.failures, count.other_failures, count.still_waiting) == (0, 1, 1)


async def test_a_list_that_is_cut_says_by_how_much(store):
    failures = await two_days(store, *(incident(f"app{n}", DAY + n, workload=f"app{n}") for n in range(23)))
    tables = failure_counts.tables(failures)
    assert (len(tables["By workload"].rows), tables["By node"].note) == (20, "")
    assert tables["By workload"].note.startswith("and 3 more")


async def test_a_team_filter_narrows_the_gpu_hours_and_does_not_show_everyones_waits(store):
    waiting = rejected(gpu=1, cpu=8)
    waiting["metadata"]["labels"] = {"team": "ml"}
    evidence = gpu_node(), waiting, placing.pod("other", "gpu-1"), Tick(at(DAY)), RecordedPeriod(at(DAY), at(0))
    await feed(Writer(store), *evidence)
    own, other = [await Reader(store).stats(StatsQuery(at(DAY), Filter.parse(at(DAY), team=[n]))) for n in ("ml", "x")]
    assert [[row.team for row in report.gpu_hours.by_team] for report in (own, other)] == [["ml"], []]
    assert (own.failures.period.incidents, other.failures.period.incidents, own.pending.by_cause) == (1, 0, [])
    assert "not stored by team" in stats_tables.no_waits(own)
