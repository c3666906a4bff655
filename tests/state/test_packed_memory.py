"""What is kept packed or shared gives what it would have given whole."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.incidents.engine.investigator import Investigator, reconcile_in_memory
from collector.kube import records
from collector.kube.records import PodRecord
from collector.pipeline.replay import analyze
from collector.placement.inventory import Inventory
from collector.redaction.redactor import Redactor
from collector.signals import recent as recent_samples
from collector.signals.recent import RecentSeries
from collector.signals.sample import PodSample, Sample
from collector.state import normal_events
from collector.state.events import ObservedEvent, merge_events
from tests.support import cases
from tests.support.objects import MI, Investigation, at, event, killed, pod, sample, seen


async def test_routine_events_give_the_same_bundles_from_the_buffer(monkeypatch):
    async def bundles():
        return [await analyze(case.observations(), cluster="test", redactor=Redactor()) for case in cases.RECORDED]

    taken, take = [], normal_events.NormalEventBuffer.take
    monkeypatch.setattr(
        normal_events.NormalEventBuffer, "take", lambda *arguments: taken.append(take(*arguments)) or taken[-1]
    )
    shelved = await bundles()
    assert sum(map(len, taken)) > 50
    monkeypatch.setattr(normal_events, "is_routine", lambda _: False)
    assert await bundles() == shelved


def started(name, when, **more):
    return event("Started", "Started container main", when, name=name, type="Normal", **more)


def events_at_its_failure(investigation, name):
    investigation.add(seen(pod(name, containerStatuses=killed()), 1))
    (bundle,) = [bundle for bundle in investigation.current_bundles if bundle.pod.name == name]
    return [(item["reason"], item["count"]) for item in bundle.evidence.events]


def test_a_full_event_buffer_keeps_the_new_and_never_costs_a_warning(monkeypatch):
    monkeypatch.setattr(normal_events, "MAX_PODS", 2)
    investigation = Investigation()
    investigation.investigator = Investigator("test", Redactor(), live=True)
    investigation.add(event("Unhealthy", "Readiness probe failed", -3000, name="warned", type="Warning"))
    investigation.add(started("first", -10), started("second", -10), started("third", -10), started("old", -3000))
    found = {
        name: len(events_at_its_failure(investigation, name)) for name in ("warned", "first", "second", "third", "old")
    }
    assert found == {"warned": 1, "first": 0, "second": 1, "third": 1, "old": 0}


def test_a_routine_event_that_repeats_past_the_buffer_is_still_one_event():
    investigation = Investigation(*(started("api", count - 100, first=-100, count=count) for count in range(1, 80)))
    assert events_at_its_failure(investigation, "api") == [("Started", 79)]


SECONDS = st.integers(0, 60)
FIGURES = st.dictionaries(st.sampled_from("xyz"), st.tuples(SECONDS, st.integers(0, 2**59)))


@given(st.lists(st.tuples(SECONDS, st.dictionaries(st.sampled_from("ab"), FIGURES))), SECONDS, SECONDS, SECONDS)
def test_packed_samples_give_back_each_point_of_a_window(replies, start, length, shift):
    recent, wanted = RecentSeries(), {}
    for second, pods in replies:
        recent.add(Sample("n", at(second), pods={key: PodSample("shop", key, pods[key]) for key in pods}), at=second)
        for key, name, (time, value) in [(uid, *usage) for uid in pods for usage in pods[uid].items()]:
            if start <= time + shift <= start + length:
                wanted[key, name, time + shift] = max(value, wanted.get((key, name, time + shift), 0))
    windows = [(start, start + length)]
    found = {
        (key, name, time): value
        for key, series in recent.for_node("n", windows, shift).pods.items()
        for name in "xyz"
        for time, value in series.within(name, windows, shift)
    }
    assert found == wanted


@pytest.mark.parametrize(("live", "oldest"), [(True, 900), (False, 0)])
def test_only_a_live_run_drops_samples_after_fifteen_minutes(live, oldest):
    recent, windows = RecentSeries(live=live), [(0, 1800)]
    for second in range(0, 1801, 30):
        recent.add(Sample("n", at(second), {"x": (second, 1)}), at=second)
        points = list(recent.for_node("n", windows).node.within("x", windows))
        assert points[-1] == (second, 1)
    assert points[0] == (oldest, 1)


@pytest.mark.parametrize(("budget", "oldest"), [(2**20, 0), (2**12, 2700)])
def test_samples_wait_for_a_database_that_is_down_as_far_as_a_budget_allows(monkeypatch, budget, oldest):
    def oldest_after(seconds):
        for second in seconds:
            recent.add(Sample("n", at(second), {"x": (second, 1)}), at=second)
        return next(recent.for_node("n", [(0, 4000)]).node.within("x", [(0, 4000)]))[0]

    monkeypatch.setattr(recent_samples, "_MAX_OVERDUE_BYTES", budget)
    recent = RecentSeries(live=True)
    oldest_after(range(0, 601, 30))
    recent.forget(before=600 - 900)
    assert oldest_after(range(630, 3601, 30)) == oldest
    recent.forget(before=3600 - 900)
    assert oldest_after([3630]) == 2730


@pytest.mark.parametrize(("first_judged", "lost"), [(1210, []), (1800, [(at(600), at(870))])])
def test_a_curve_that_lost_its_start_before_it_was_reconciled_has_a_gap(first_judged, lost):
    investigator, bundles = Investigator("test", Redactor(), live=True), []
    for second in range(0, 1891, 10):
        if second % 30 == 0:
            investigator.observe(sample(second, used=50 * MI))
        if second == 1200:
            investigator.observe(seen(pod(containerStatuses=killed(1200)), 1200))
        if second >= first_judged:
            bundles += (bundle for outcome in reconcile_in_memory(investigator) for bundle in outcome.revisions)
    assert [(gap.start, gap.end) for gap in bundles[-1].gaps] == lost


def test_replicas_share_their_parts_however_many_workloads_came_between(monkeypatch):
    monkeypatch.setattr(records.SharedParts, "_CAPACITY", 1)
    owned = {"labels": {"app": "db"}, "ownerReferences": [{"kind": "StatefulSet", "name": "db", "uid": "db"}]}
    claim = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "own"}}]}
    inventory, manifests = Inventory(), [pod("a", metadata=owned), pod("other", limit="1Gi"), pod("b", metadata=owned)]
    manifests.append(pod("c", metadata=owned, spec=claim))
    for manifest in manifests:
        inventory.observe(seen(manifest))
    a, _, b, c = inventory.pods.values()
    assert (a.spec is b.spec, a.labels is b.labels, a.spec.containers is c.spec.containers) == (True, True, True)
    assert [record.spec for record in inventory.pods.values()] == [
        PodRecord.of(seen(manifest).object, at(0)).spec for manifest in manifests
    ]


@pytest.mark.parametrize("message", ["Pulled https://user:hunter2hunter2@registry.example/api", "long " * 1000])
def test_a_routine_event_is_redacted_and_cut_when_it_is_taken(message):
    related = {"kind": "Node", "name": "node-1"}
    raw = event("Pulled", message, -5, first=-9, type="Normal", count=2, action="Pull", related=related)
    (bundle,) = Investigation(raw, seen(pod(containerStatuses=killed()), 1)).current_bundles
    assert bundle.evidence.events == [ObservedEvent.of(seen(raw).object, at(0), Redactor()).manifest()]
    assert bundle.evidence.events[0]["message"] != message


@pytest.mark.parametrize("live", [False, True])
def test_an_event_that_is_listed_again_or_expires_keeps_its_first_sighting_and_takes_no_room_live(live):
    buffer, redactor = normal_events.NormalEventBuffer(bounded=live), Redactor()
    first, repeated = (seen(started("api", -10 + count, first=-10, count=count)).object for count in (1, 2))
    arrivals = [(first, at(0)), (first, at(60)), (repeated, at(61)), (repeated, at(3600))]
    for raw, when in arrivals:
        assert buffer.put(raw, when, redactor)
    taken = buffer.take("uid-api")
    assert len(taken) == (2 if live else 4)
    assert merge_events(taken) == merge_events(ObservedEvent.of(raw, when, redactor) for raw, when in arrivals)
