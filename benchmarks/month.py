"""Generates any number of failures for one cluster, spread over thirty days."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from itertools import accumulate

import msgspec
from msgspec.structs import replace

from benchmarks.templates import IncidentTemplate, templates
from collector.incidents.model.bundle import Bundle, Incident, PodRef, incident_id
from collector.incidents.model.causes import Cause
from collector.state.workloads import Workload

CLUSTER, LENGTH = "large", timedelta(days=30)
NAMESPACES, WORKLOADS, NODES = 50, 2000, 500
# Each storm hits one workload, lasts ten minutes and has 1/200 of the month's failures.
_STORMS, _STORM_SHARE, _STORM_SECONDS = 20, 200, 600
_USUAL_CAUSE, _OPEN, _DAYS_PER_RELEASE = 0.7, 0.002, 10
# Maps a maximum duration in seconds to the percentage of incidents that get that maximum.
_DURATIONS = {120: 50, 600: 35, 3600: 12, 6 * 3600: 2.5, 3 * 86_400: 0.5}


@dataclass(frozen=True)
class Failure:
    headline: Incident
    template: IncidentTemplate
    names: tuple[str, str, str]

    def texts(self) -> tuple[str, str]:
        return self.template.texts[0].format(*self.names), self.template.texts[1].format(*self.names)

    def bundle(self) -> Bundle:
        return replace(self.template.bundle, **msgspec.structs.asdict(self.headline))


def failures(count: int, end: datetime) -> Iterator[Failure]:
    """Oldest first."""
    rng = random.Random(count)
    return _build_failures(sorted(_draws(count, rng), key=lambda draw: -draw[0]), end, rng)


def _build_failures(
    draws: list[tuple[float, int, IncidentTemplate]], end: datetime, rng: random.Random
) -> Iterator[Failure]:
    for number, (age, app, template) in enumerate(draws):
        began = end - timedelta(seconds=age)
        (longest,) = rng.choices(list(_DURATIONS), list(_DURATIONS.values()))
        ended = began + timedelta(seconds=rng.uniform(0, longest))
        # Two draws, so that some nodes are worse than others.
        node = f"node-{min(rng.randrange(NODES), rng.randrange(NODES))}"
        yield _failure(number, app, node, template, began, None if ended > end or rng.random() < _OPEN else ended)


def _draws(count: int, rng: random.Random) -> Iterator[tuple[float, int, IncidentTemplate]]:
    """Yields each failure's age in seconds, workload and template. Workload n fails 1/n as often as the first."""
    kinds, seconds, storm = templates(), LENGTH.total_seconds(), count // _STORM_SHARE
    for number in range(_STORMS):
        age = seconds * (number + 0.4) / _STORMS
        for _ in range(storm):
            yield age + rng.uniform(0, _STORM_SECONDS), 7 * number + 30, kinds[number % len(kinds)]
    weights = list(accumulate(1 / (app + 1) for app in range(WORKLOADS)))
    for app in rng.choices(range(WORKLOADS), cum_weights=weights, k=count - _STORMS * storm):
        template = kinds[app % len(kinds)] if rng.random() < _USUAL_CAUSE else rng.choice(kinds)
        yield rng.uniform(0, seconds), app, template


def _failure(
    number: int, app: int, node: str, template: IncidentTemplate, began: datetime, ended: datetime | None
) -> Failure:
    namespace, name = f"team-{app % NAMESPACES}", f"app-{app}"
    # One workload in 23 has bare pods. The store treats each bare pod as a separate workload.
    is_bare = app % 23 == 22
    pod = f"task{app}-0{number:05x}" if is_bare else f"{name}-7d9f8-{number:05x}"
    names = namespace, pod, node
    headline = replace(
        template.headline,
        id=incident_id(CLUSTER, pod, ""),
        cluster=CLUSTER,
        summary=template.summary.format(*names),
        namespace=namespace,
        pod=PodRef(namespace, pod, f"{number:036x}"),
        workload=Workload("Pod", pod) if is_bare else Workload("Deployment", name),
        node=None if template.headline.cause is Cause.UNSCHEDULABLE else node,
        labels=_labels(app, release=(began.toordinal() + app) // _DAYS_PER_RELEASE),
        team=namespace,
        first_seen=began,
        last_seen=began,
        resolved_at=ended,
    )
    return Failure(headline, template, names)


@cache
def _labels(app: int, release: int) -> dict[str, str]:
    return {"app": f"app-{app}", "tier": f"tier-{app % 7}", "pod-template-hash": f"{app:x}-{release}"}
