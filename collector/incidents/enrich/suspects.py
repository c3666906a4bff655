"""Copies the usage over time of the few pods that may have caused a node's shortage, for the culprit's chart."""

from collector.incidents.evidence.record import FailureRecord
from collector.incidents.model.finding import AFTER, BEFORE
from collector.incidents.rules.culprit import curve_name
from collector.signals.culprits import suspects
from collector.signals.node_usage import PodUsage
from collector.signals.recent import RecentSeries
from collector.signals.sample import Point
from collector.signals.series import TimeRange, points_in_holes, points_within
from collector.state.cluster_state import ClusterState


def copy_curves(record: FailureRecord, state: ClusterState) -> None:
    """Keeps the points that were copied before, because the state drops old samples."""
    curves: dict[str, list[Point]] = {}
    for snapshot in record.node_usage.values():
        windows = [(snapshot.at - int(BEFORE.total_seconds()), snapshot.at + int(AFTER.total_seconds()))]
        for pod in suspects(snapshot):
            if pod.key == record.key:
                continue
            name, query = curve_name(pod.key, snapshot.measure), (record.node, pod, snapshot.measure, windows)
            sampled = _points(state.series, *query, shift=record.clock.shift)
            known = points_within((*sampled, *record.suspect_curves.get(name, ())), windows)
            filled = points_in_holes(known, _points(state.backfill, *query, shift=0))
            curves[name] = sorted({*curves.get(name, ()), *known, *filled})
    record.suspect_curves = curves


def _points(
    samples: RecentSeries, node: str | None, pod: PodUsage, measure: str, windows: list[TimeRange], *, shift: int
) -> list[Point]:
    """Static pods, and all pods in Prometheus, are identified by name and not by UID."""
    pods = samples.for_node(node, windows, shift).pods
    series = pods.get(pod.key) or pods.get(f"{pod.namespace}/{pod.name}")
    return list(series.within(measure, windows, shift)) if series else []
