"""The geometry of the chart of ready and desired replicas."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

from collector.incidents.model.bundle import Bundle
from collector.reports.charts import Band, Dot, Frame, TimeTick, round_up

_SHORTEST_MARGIN = timedelta(seconds=15)


@dataclass(frozen=True)
class Level:
    left: float
    right: float
    y: float


@dataclass(frozen=True)
class ReplicaChart:
    frame: Frame
    ready: str  # The `points` attribute of a polyline.
    desired: list[Level]
    dots: list[Dot]
    failure: TimeTick
    unwatched: list[Band]


def chart(bundle: Bundle) -> ReplicaChart | None:
    if (impact := bundle.impact) is None or not (points := impact.points):
        return None
    start, last = min(points[0][0], impact.since or points[0][0]), max(points[-1][0], bundle.last_seen)
    # The margin shows the last count as a line.
    end = last + max((last - start) / 10, _SHORTEST_MARGIN)
    frame = Frame((start, end), round_up(max(max(ready, desired) for _, ready, desired in points), "count"))
    spans = list(pairwise(frame.x(at) for at in (*(point[0] for point in points), end)))
    corners, levels = list[str](), list[Level]()
    for (left, right), (_, ready, desired) in zip(spans, points, strict=True):
        corners += (f"{x},{frame.y(ready)}" for x in (left, right))
        continues = levels and levels[-1].y == frame.y(desired)
        levels.append(Level(levels.pop().left if continues else left, right, frame.y(desired)))
    failed_at, label = bundle.last_seen, "latest failure" if bundle.occurrences > 1 else "failure"
    if bundle.cause.is_wait:  # Its later occurrences are only further attempts.
        failed_at, label = bundle.first_seen, "wait began"
    return ReplicaChart(
        frame=frame,
        ready=" ".join(corners),
        desired=levels,
        dots=[Dot(frame.x(at), frame.y(ready), f"{ready:,} of {desired:,} ready", at) for at, ready, desired in points],
        failure=TimeTick(frame.x(failed_at), failed_at, label),
        unwatched=frame.bands((since, until or end, "the workload's pods") for since, until in impact.unwatched),
    )
