"""Decides how a forecast ends when no failure comes: it was prevented, did not happen, or nobody saw."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from collector.forecasts.curve import MAX_HOLE_SECONDS
from collector.forecasts.model import Forecast, ForecastPod, Outcome
from collector.observations import Sampled
from collector.state.cluster_state import ClusterState

# A failure also ends a pod or restarts a container. Its incident gets this long to arrive.
_WAIT_FOR_INCIDENT = timedelta(seconds=60)
_MAX_HOLE = timedelta(seconds=MAX_HOLE_SECONDS)
_NOT_SAMPLED = "The node was not sampled for part of the time."
_NOT_WATCHED = "The cluster was not watched for part of the time."


@dataclass
class OpenForecast:
    forecast: Forecast
    sampled_at: datetime
    _has_hole: bool = False
    _ending: Forecast | None = None

    def add(self, sampled: Sampled) -> None:
        forecast, at = self.forecast, sampled.at
        self._has_hole |= self.sampled_at <= forecast.valid_until and at - self.sampled_at > _MAX_HOLE
        self.sampled_at = at
        pods, victim = sampled.sample.pods, forecast.victim
        key = victim.uid if victim.uid in pods else str(victim)
        if forecast.container and key in pods and (reason := self._change_of_container(sampled, key)):
            self._end(Outcome.PREVENTED, reason, at)

    def ended(self, state: ClusterState, now: datetime) -> Forecast | None:
        """None while the forecast is open."""
        forecast = self.forecast
        self._check_pod(state, forecast.culprit, "The growing pod")
        self._check_pod(state, forecast.victim, "The pod at risk")
        if (node := state.nodes.get(forecast.node)) and node.gone_at and node.gone_at > forecast.made_at:
            self._end(Outcome.PREVENTED, "The node was deleted.", node.gone_at)
        if self.sampled_at > forecast.valid_until:
            self._end(Outcome.DID_NOT_HAPPEN, "The growth slowed or stopped.", forecast.valid_until)
        elif now > forecast.valid_until + _MAX_HOLE:
            self._end(Outcome.UNKNOWN, _NOT_SAMPLED, forecast.valid_until)
        ending = self._ending
        return self._checked(ending, state) if ending and now - _WAIT_FOR_INCIDENT >= (ending.ended_at or now) else None

    def cut_short(self, state: ClusterState, now: datetime) -> Forecast:
        """For the end of a recording."""
        self.ended(state, now)
        if self._ending:
            return self._checked(self._ending, state)
        return replace(self.forecast, outcome=Outcome.UNKNOWN, outcome_reason="The recording ended.", ended_at=now)

    def _change_of_container(self, sampled: Sampled, key: str) -> str | None:
        forecast, name = self.forecast, self.forecast.container or ""
        reading = next((each for each in sampled.readings if (each.pod, each.container) == (key, name)), None)
        if reading is None:
            return None
        # Both times are by the node's clock.
        if reading.started and reading.second - reading.started < (sampled.at - forecast.made_at).total_seconds():
            return "The container restarted."
        room = sampled.sample.pods[key].room.get(name)
        return "The limit was raised." if room and room[1] > forecast.threshold else None

    def _check_pod(self, state: ClusterState, named: ForecastPod | None, role: str) -> None:
        if named is None or (pod := state.pods.get(named.uid or str(named))) is None:
            return
        if deleted := pod.terminating_from or (None if pod.ended_at else pod.gone_at):
            self._end(Outcome.PREVENTED, f"{role} was deleted.", deleted)
        elif pod.ended_at and pod.phase == "Succeeded" and named == self.forecast.culprit:
            self._end(Outcome.DID_NOT_HAPPEN, f"{role} finished its work.", pod.counted_until or pod.at)
        elif pod.ended_at:
            self._end(Outcome.PREVENTED, f"{role} ended.", pod.counted_until or pod.at)

    def _end(self, outcome: Outcome, reason: str, at: datetime) -> None:
        """The first reason holds."""
        forecast = self.forecast
        if self._ending is None and at <= forecast.valid_until:
            self._ending = replace(forecast, outcome=outcome, outcome_reason=reason, ended_at=max(at, forecast.made_at))

    def _checked(self, ending: Forecast, state: ClusterState) -> Forecast:
        """A failure may have gone unseen in a gap."""
        gaps = (gap for gap in state.gaps_of(ending.namespace, ending.node) if gap.source in ("pods", "events"))
        if any(gap.overlaps(ending.made_at, ending.ended_at) for gap in gaps):
            return replace(ending, outcome=Outcome.UNKNOWN, outcome_reason=_NOT_WATCHED)
        return replace(ending, outcome=Outcome.UNKNOWN, outcome_reason=_NOT_SAMPLED) if self._has_hole else ending
