"""What the collector makes of kills that a restarted agent posts again, hours later and with a drifted clock."""

import pytest

from collector.alerts.cutoff import AlertCutoff
from collector.observations import Tick
from tests.support.kernel_reports import ended, node_report, report, report_event, running
from tests.support.objects import Investigation, at, seen

LATER = 10_000


def again(when, **fields):
    return seen(report_event(when, replayed=True, **fields), LATER)


def children(count):
    return [seen(running(), -50), *(report(number, total=number + 1) for number in range(count))]


REPEATS = {
    "a child": (children(1), [again(20)]),
    "more kills than are kept": (children(25), [again(number + 20, total=number + 1) for number in range(25)]),
    "only the count is left": (children(3), [again(LATER, source="counters", id="total-3", total=3, victim=None)]),
    "the pod is gone, so the event is about the node": (
        [report(is_group=True), ended(), seen(ended().manifest(), 60, "DELETED")],
        [seen(node_report(20, limit_hit="container", replayed=True).manifest(), LATER)],
    ),
}


@pytest.mark.parametrize(("first", "repeats"), REPEATS.values(), ids=REPEATS)
def test_a_repeat_is_neither_counted_nor_alerted(first, repeats):
    investigation = Investigation(*first, Tick(at(LATER - 1)))
    before = investigation.only
    for repeat in repeats:
        after = investigation.add(repeat).only
        assert (after.id, after.cause, after.occurrences) == (before.id, before.cause, before.occurrences)
        assert AlertCutoff(at(-100)).new_failure_at(before, after, at(0), was_routed=True) is None
