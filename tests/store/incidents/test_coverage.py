from collector.observations import Cursor, Gap
from collector.query.coverage import SampledPeriod, measure
from collector.query.filters import Filter
from collector.store.batch import Batch
from collector.store.reader import Reader
from collector.store.writer import Writer
from tests.support.objects import at


def watching(since, until, scope=""):
    return {f"{name}{scope}": Cursor("1", at(until), at(since)) for name in ("pods", "events")}


async def measured(store, **stored):
    await Writer(store).commit(Batch("test", **stored))
    (report,) = await Reader(store).coverage(Filter(), (at(0), at(1000)))
    return report


def periods(coverage):
    return [(period.start, period.end, period.reason) for period in coverage.blind]


async def test_a_current_watch_covers_the_whole_period(store):
    report = await measured(store, cursors=watching(-50, 960))
    assert (report.watch.blind, report.watch.seen_share, report.namespaces, report.nodes) == ([], 1, None, [])


async def test_gaps_and_the_time_before_and_after_a_watch_are_unwatched_and_overlaps_count_once(store):
    gaps = [Gap(source=source, start=at(300), end=at(400), reason="410") for source in ("pods", "events", "jobs")]
    report = await measured(store, cursors=watching(100, 700, "/shop"), gaps=gaps)
    stopped = "Inquest was not running."
    assert periods(report.watch) == [
        (at(0), at(100), stopped),
        (at(300), at(400), "pods: 410"),
        (at(700), at(1000), stopped),
    ]
    assert (report.watch.seen_seconds, report.namespaces) == (500, ["shop"])


async def test_each_node_has_its_own_coverage(store):
    spans = [SampledPeriod("fine", at(-5), at(980)), SampledPeriod("flaky", at(0), at(600))]
    gaps = [
        Gap(source="summary", node=name, start=at(since), reason="403")
        for name, since in (("flaky", 600), ("refusing", -9))
    ]
    report = await measured(store, cursors=watching(0, 1000), spans=spans, gaps=gaps)
    assert report.watch.blind == []
    assert {node.name: node.seen_share for node in report.nodes} == {"fine": 1, "flaky": 0.6, "refusing": 0}
    assert periods(report.nodes[1]) == [(at(600), at(1000), "summary: 403")]


def test_of_overlapping_gaps_that_of_the_pods_gives_the_reason():
    gaps = [
        Gap(source="nodes", start=at(10), end=at(60), reason="Listed again."),
        Gap(source="pods", start=at(11), end=at(30), reason="Compacted."),
    ]
    report = measure("test", (at(0), at(100)), {}, [SampledPeriod(None, at(0), at(100))], gaps, {})
    assert [(period.start, period.end, period.reason) for period in report.watch.blind] == [
        (at(10), at(11), "nodes: Listed again."),
        (at(11), at(30), "pods: Compacted."),
        (at(30), at(60), "nodes: Listed again."),
    ]
