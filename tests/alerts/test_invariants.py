"""For any sequence of revisions, every alert opens once, keeps its identity and ends once."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.alerts import decisions
from collector.alerts.cutoff import AlertCutoff
from collector.alerts.details import Details
from collector.alerts.messages import MessageKind
from collector.alerts.state import SinkState
from collector.incidents.model.causes import Cause
from collector.state.workloads import Workload
from tests.alerts.conftest import WATCHING, every_sink, setup_of, sink
from tests.support.incidents import incident, revised
from tests.support.objects import at

_CAUSES = (Cause.MEMORY_LIMIT, Cause.NODE_MEMORY, Cause.UNSCHEDULABLE, Cause.NODE_LOST, Cause.PROBE_KILL)
_CHANGES = [
    lambda old, now: {"occurrences": old.occurrences + 1, "last_seen": now, "resolved_at": None},
    lambda old, now: {"resolved_at": now},
    lambda old, now: {"withdrawn": not old.withdrawn, "resolved_at": None if old.withdrawn else now},
    lambda old, now: {"workload": Workload("Deployment", "other")},
    lambda old, now: {"labels": {} if old.labels else {"tier": "gold"}},
    *(lambda old, now, cause=cause: {"cause": cause, "category": cause.category} for cause in _CAUSES),
]
# Commits are at least a millisecond apart, which is the resolution of the time in a group's message id.
_STEPS = st.tuples(st.sampled_from([0.001, 1, 40, 200, 400, 2000]), st.integers(0, 3), st.sampled_from(_CHANGES))


class Simulation:
    def __init__(self, kind):
        setup = setup_of(sink(kind), routes=[{"match": {"labels": {"tier": "gold"}}, "severity": "critical"}])
        self.sink, self._router, self._cutoff = setup.sinks[kind], setup.router, AlertCutoff(at(0))
        self._cutoff.add_cursors(WATCHING)
        self.sink_state, self.incidents = SinkState(self.sink.mode, setup.digest_after, at(0)), {}

    def apply(self, new):
        previous, self.incidents[new.pod.name] = self.incidents.get(new.pod.name), new
        failed_at = self._cutoff.new_failure_at(
            previous, new, self.sink_state.now, was_routed=bool(previous and self._router.rules(previous))
        )
        rule = self._router.rules(new).get(self.sink.route)
        decisions.apply_revision(self.sink_state, new, Details(), rule, failed_at)
        self._advance()

    def wait(self, seconds):
        until = self.sink_state.now + timedelta(seconds=seconds)
        while (due := min(self._due(), default=None)) and due <= until:
            self.sink_state.now = due
            self._advance()
        self.sink_state.now = until

    def _due(self):
        return [alert.due_at for alert in (self.sink_state.alerts | self.sink_state.groups).values() if alert.due_at]

    def _advance(self):
        self.sink_state.undelivered.clear()
        decisions.advance(self.sink_state)
        assert all(due_at > self.sink_state.now for due_at in self._due()), "the timer would spin"


@pytest.mark.slow(seconds=0.5)
@every_sink
@given(steps=st.lists(_STEPS, min_size=10, max_size=40))
def test_every_alert_that_opens_ends_once_under_the_same_identity(kind, steps):
    simulation = Simulation(kind)
    for seconds, number, change in steps:
        simulation.wait(seconds)
        now, old = simulation.sink_state.now, simulation.incidents.get(f"p{number}")
        fresh = incident(f"p{number}", (now - at(0)).total_seconds(), None, workload=f"w{number % 2}x")
        simulation.apply(revised(old or fresh, **change(old or fresh, now)).headline())
    for latest in list(simulation.incidents.values()):
        simulation.apply(revised(latest, resolved_at=simulation.sink_state.now))
    simulation.wait(3600)

    firing, labels = set(), {}
    for message in simulation.sink_state.messages:
        assert (message.key in firing) == (message.kind is not MessageKind.OPENED) or (
            message.is_resend and message.kind.is_final and message.key not in firing
        )
        (firing.discard if message.kind.is_final else firing.add)(message.key)
        if kind == "alertmanager":
            sent = simulation.sink.render([message], message.at).body.partition(b'"annotations"')[0]
            assert labels.setdefault(message.key, sent) == sent
    assert (firing, simulation.sink_state.alerts, simulation.sink_state.groups) == (set(), {}, {})
    assert len(set(labels.values())) == len(labels)
    assert len({message.id for message in simulation.sink_state.messages}) == len(simulation.sink_state.messages)
