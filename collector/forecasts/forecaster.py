"""Makes forecasts from the samples of every node, and follows each forecast to its end."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from collector.forecasts import scoring
from collector.forecasts.containers import ComingKill, ContainerCurves
from collector.forecasts.curve import Trend
from collector.forecasts.model import CONFIRMED_BY, Forecast, ForecastPod, Outcome
from collector.forecasts.nodes import CAUSES, ComingShortage, NodeCurves
from collector.forecasts.open_forecast import OpenForecast
from collector.forecasts.suspects import find_suspects, pod_of
from collector.incidents.enrich.ownership import team_of_pod
from collector.incidents.model.bundle import Bundle, incident_id
from collector.incidents.model.causes import Cause
from collector.kube.records import PodRecord
from collector.observations import Sampled, Tick
from collector.redaction.redactor import Redactor
from collector.signals import names
from collector.state.cluster_state import ClusterState
from collector.state.workloads import Workload
from collector.usage.envelopes.keys import workload_of

_SHORTAGES = frozenset(cause for expected in CAUSES.values() for cause in CONFIRMED_BY[expected])
# A forecast holds for twice the time that it gives, and for at least this long past the expected time.
_MIN_MARGIN_SECONDS = 180
# Finding the suspects unpacks the node's samples, so a node that has none is not asked again at once.
_BETWEEN_INQUIRIES = timedelta(seconds=20)
# A DaemonSet can leak on every node at once. This many inquiries in that time take about a twentieth of a core.
MAX_INQUIRIES = 40
_BETWEEN_REVIEWS = timedelta(seconds=5)
_KEPT_AFTER_END = timedelta(hours=1)  # For an incident that is found or revised late.


@dataclass(slots=True)
class _Node:
    sampled_at: datetime
    next_inquiry: datetime
    ran_short_at: float = 0  # The latest eviction or node OOM, in seconds since the epoch by the node's clock.
    signals: NodeCurves = field(default_factory=NodeCurves)
    containers: ContainerCurves = field(default_factory=ContainerCurves)


class Forecaster:
    def __init__(self, cluster: str, state: ClusterState, redactor: Redactor) -> None:
        self._cluster, self._state, self._redactor = cluster, state, redactor
        self._nodes: dict[str, _Node] = {}
        self._open: dict[str, dict[str, OpenForecast]] = {}  # By node, and then by subject.
        self._recent: dict[str, dict[str, Forecast]] = {}  # By node, and then by id. Includes the open ones.
        self._changed: dict[str, Forecast] = {}
        self._reviewed_at: datetime | None = None
        self._inquiries: deque[datetime] = deque(maxlen=MAX_INQUIRIES)

    @property
    def open(self) -> list[Forecast]:
        return [followed.forecast for followed in self._followed()]

    def resume(self, stored: Iterable[Forecast], now: datetime) -> None:
        """Takes over the open forecasts of an earlier run. The watches replay what happened to their pods."""
        for forecast in stored:
            self._follow(forecast, sampled_at=min(now, forecast.valid_until))

    def observe(self, observation: Sampled | Tick) -> None:
        """Call this after the investigator has observed it."""
        if isinstance(observation, Sampled):
            self._add_sample(observation)
        self._review(observation.at)

    def finish(self, now: datetime) -> None:
        """For the end of a recording, after which no forecast can stay open."""
        for followed in self._followed():
            self._end(followed.cut_short(self._state, now))

    def take(self, revisions: Sequence[Bundle]) -> list[Forecast]:
        """Scores forecasts against new revisions of incidents. Returns those that have changed since the last call."""
        for bundle in revisions:
            if bundle.cause in _SHORTAGES and (node := self._nodes.get(bundle.node or "")):
                node.ran_short_at = max(node.ran_short_at, bundle.last_seen.timestamp())
            for forecast in list(self._recent.get(bundle.node or "", {}).values()):
                if (scored := scoring.scored(forecast, bundle)) != forecast:
                    self._end(scored)
        changed, self._changed = list(self._changed.values()), {}
        return changed

    def forget(self) -> None:
        self._nodes = {name: node for name, node in self._nodes.items() if name in self._state.nodes}
        now = self._state.now
        for node, of_node in list(self._recent.items()):
            for forecast in list(of_node.values()):
                if now and forecast.ended_at and now - forecast.ended_at > _KEPT_AFTER_END:
                    del of_node[forecast.id]
            if not of_node:
                del self._recent[node]

    def _followed(self) -> list[OpenForecast]:
        return [followed for of_node in self._open.values() for followed in of_node.values()]

    def _add_sample(self, sampled: Sampled) -> None:
        sample, at = sampled.sample, sampled.at
        node = self._nodes.get(sample.node) or self._nodes.setdefault(sample.node, _Node(at, at))
        history = self._state.nodes.get(sample.node)
        if at < node.sampled_at or history is None:
            return
        node.sampled_at = at
        for followed in self._open.get(sample.node, {}).values():
            followed.add(sampled)
        for kill in node.containers.add(sampled):
            if not history.thresholds_at(at).windows:  # Windows has no OOM killer.
                self._forecast_kill(sampled, kill)
        shortages = node.signals.add(sample, history)
        if shortages and at >= node.next_inquiry:
            # An evicted pod stays in the samples for a while. The growth before its eviction foretells no second one.
            for shortage in (each for each in shortages if each.second - each.trend.seconds > node.ran_short_at):
                if CAUSES[shortage.signal] not in self._open.get(sample.node, ()) and self._start_inquiry(at):
                    node.next_inquiry = at + _BETWEEN_INQUIRIES
                    self._forecast_eviction(sampled, shortage)

    def _start_inquiry(self, now: datetime) -> bool:
        """False if the cluster has had its share for now. The node then tries again at its next high."""
        if len(self._inquiries) == MAX_INQUIRIES and abs(now - self._inquiries[0]) < _BETWEEN_INQUIRIES:
            return False
        self._inquiries.append(now)
        return True

    def _review(self, now: datetime) -> None:
        if not self._open or (self._reviewed_at and abs(now - self._reviewed_at) < _BETWEEN_REVIEWS):
            return
        self._reviewed_at = now
        for followed in self._followed():
            if ended := followed.ended(self._state, now):
                self._end(ended)

    def _forecast_kill(self, sampled: Sampled, kill: ComingKill) -> None:
        node, container = sampled.sample.node, kill.reading.container
        pod = pod_of(self._state, kill.reading.pod, node)
        if pod is None or pod.deleting_since or pod.ended_at or f"{pod.key}/{container}" in self._open.get(node, ()):
            return
        self._make(
            sampled,
            Cause.MEMORY_LIMIT,
            pod,
            kill.trend,
            seconds_left=kill.headroom / kill.trend.per_second,
            container=container,
            culprit=self._named(pod),
            signal=names.container_memory(container),
            threshold=kill.limit,
            threshold_source="limit",
            headroom=kill.headroom,
        )

    def _forecast_eviction(self, sampled: Sampled, shortage: ComingShortage) -> None:
        if suspects := find_suspects(self._state, sampled, shortage):
            self._make(
                sampled,
                CAUSES[shortage.signal],
                suspects.victim,
                shortage.trend,
                seconds_left=shortage.seconds_left,
                possible_delay=suspects.possible_delay,
                culprit=self._named(suspects.culprit) if suspects.culprit else None,
                outside_pods=suspects.culprit is None,
                signal=shortage.signal,
                threshold=shortage.threshold.value,
                threshold_kind=shortage.threshold.kind,
                threshold_source=shortage.threshold.source,
                headroom=shortage.headroom,
            )

    def _make(
        self,
        sampled: Sampled,
        cause: Cause,
        victim: PodRecord,
        trend: Trend,
        *,
        seconds_left: float,
        possible_delay: float = 0,
        **fields: Any,
    ) -> None:
        node, made_at = sampled.sample.node, sampled.at.replace(microsecond=0)
        expected_at = made_at + timedelta(seconds=round(seconds_left))
        # The id does not depend on the culprit, so a reader cannot test a guess at a hidden one.
        subject = f"forecast/{node}/{fields['signal']}/{victim.uid}"
        forecast = Forecast(
            id=incident_id(self._cluster, subject, made_at.isoformat()),
            cluster=self._cluster,
            cause=cause,
            node=node,
            victim=self._named(victim),
            labels={key: self._redactor.text(value) for key, value in sorted(victim.labels.items())},
            team=team_of_pod(victim, self._state, self._redactor),
            made_at=made_at,
            expected_at=expected_at,
            valid_until=expected_at + timedelta(seconds=round(max(seconds_left, _MIN_MARGIN_SECONDS) + possible_delay)),
            growth_per_second=round(trend.per_second, 2),
            growth_seconds=trend.seconds,
            **fields,
        )
        self._follow(forecast, sampled_at=sampled.at)
        self._changed[forecast.id] = forecast

    def _named(self, pod: PodRecord) -> ForecastPod:
        _, kind, name = workload_of(pod, self._state)
        return ForecastPod(namespace=pod.namespace, name=pod.name, uid=pod.uid, workload=Workload(kind, name))

    def _follow(self, forecast: Forecast, *, sampled_at: datetime) -> None:
        self._open.setdefault(forecast.node, {})[_subject(forecast)] = OpenForecast(forecast, sampled_at)
        self._recent.setdefault(forecast.node, {})[forecast.id] = forecast

    def _end(self, forecast: Forecast) -> None:
        known = self._recent[forecast.node][forecast.id]
        self._recent[forecast.node][forecast.id] = self._changed[forecast.id] = forecast
        if known.outcome is Outcome.OPEN:
            del self._open[forecast.node][_subject(forecast)]
            if not self._open[forecast.node]:
                del self._open[forecast.node]


def _subject(forecast: Forecast) -> str:
    """A subject has one open forecast at most."""
    victim = forecast.victim
    return f"{victim.uid or victim}/{forecast.container}" if forecast.container else forecast.cause
