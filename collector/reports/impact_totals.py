"""The impact on each workload of a postmortem. Incidents that overlap count their time with no ready replica once."""

from array import array
from dataclasses import dataclass, field
from datetime import datetime

from collector.incidents.model.bundle import Bundle
from collector.incidents.model.impact import Impact
from collector.query.grouping import family_of
from collector.reports import impacts, titles
from collector.reports.table import Table, and_more
from collector.state.replicas.tracker import second
from collector.util import humanize, periods

_HEADING = ("Workload", "Fewest ready", "Time with none ready", "Work lost", "Outcome", "Not fully watched")


@dataclass(slots=True)
class _WorkloadImpact:
    incidents: int = 0
    unwatched: int = 0
    worst: tuple[int, int] | None = None  # Ready and desired.
    last: tuple[bool, datetime, str] | None = None  # Whether it is still open, when it ended, and its outcome.
    outages: "array[int]" = field(default_factory=lambda: array("q"))  # The start and end of each, in seconds.
    none_since: datetime | None = None
    longest_total: int = 0  # Of one incident that does not list all its outages.
    lost_pod_seconds: int = 0

    def add(self, impact: Impact) -> None:
        self.incidents += 1
        self.lost_pod_seconds += impact.lost_work.pod_seconds if impact.lost_work else 0
        self.unwatched += impact.since is None or bool(impact.unwatched)
        if impact.since is None:
            return
        if impact.desired:
            counts = impact.fewest_ready or 0, impact.desired
            self.worst = min(counts, self.worst or counts, key=lambda pair: (pair[0] / pair[1], -pair[1]))
        last = impact.until is None, impact.until or impact.since, impacts.outcome_words(impact)
        self.last = max(last, self.last or last)
        ended = [(second(start), second(end)) for start, end in impact.periods_with_none_ready if end]
        self.outages.extend(at for period in ended for at in period)
        if (total := impact.seconds_with_none_ready or 0) > _seconds(ended):
            self.longest_total = max(self.longest_total, total)
        if since := impact.none_ready_since:
            self.none_since = min(since, self.none_since or since)

    @property
    def seconds_with_none(self) -> int:
        ended = zip(self.outages[::2], self.outages[1::2], strict=True)
        before = ((start, min(end, second(self.none_since)) if self.none_since else end) for start, end in ended)
        return max(_seconds(periods.merge(period for period in before if period[0] < period[1])), self.longest_total)

    def cells(self) -> tuple[str | None, ...]:
        lost = f"up to {impacts.seconds(self.lost_pod_seconds)} of pod time" if self.lost_pod_seconds else None
        not_watched = f"{self.unwatched:,} of {humanize.plural(self.incidents, 'incident')}" if self.unwatched else None
        if self.last is None:
            return "not known", "not known", lost, "not known", not_watched
        fewest = f"{self.worst[0]:,} of {self.worst[1]:,}" if self.worst else None
        return fewest, self._time_with_none(), lost, self.last[2], not_watched

    def _time_with_none(self) -> str:
        seconds = self.seconds_with_none
        ended = "at least " * bool(self.longest_total) + impacts.seconds(seconds)
        if self.none_since is None:
            return ended
        return f"{f'{ended}, and ' * bool(seconds)}since {self.none_since:%Y-%m-%d %H:%M:%S} UTC"


class ImpactTotals:
    def __init__(self) -> None:
        self._workloads: dict[tuple[str, str, str], _WorkloadImpact] = {}

    def add(self, bundle: Bundle) -> None:
        if bundle.namespace:
            key = bundle.cluster, bundle.namespace, family_of(bundle)
            self._workloads.setdefault(key, _WorkloadImpact()).add(bundle.impact or Impact(unknown="not_watched"))

    def table(self, limit: int) -> Table:
        """The workloads that were down longest come first."""
        ordered = sorted(
            self._workloads.items(),
            key=lambda item: (not item[1].none_since, -item[1].seconds_with_none, item[1].last is None, item[0]),
        )
        has_several = len({cluster for cluster, _, _ in self._workloads}) > 1
        rows = [
            (titles.in_namespace(namespace, family) + f" in {cluster}" * has_several, *totals.cells())
            for (cluster, namespace, family), totals in ordered[:limit]
        ]
        return Table(_HEADING, rows, and_more(len(ordered) - len(rows), " with less time down"))


def _seconds(spans: list[tuple[int, int]]) -> int:
    return sum(end - start for start, end in spans)
