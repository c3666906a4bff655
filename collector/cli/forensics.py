"""The sections of an incident's page that involve other pods: the ranking, the chain and the node's episode."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from collector import wording
from collector.cli import terminal
from collector.incidents.bundle import Bundle
from collector.incidents.story import Story, Toll
from collector.signals import names
from collector.signals.ranking import RankedPod

_ROWS_SHOWN = 10
_LINKS_SHOWN = 20


def ranking(bundle: Bundle) -> Iterator[str]:
    eviction = bundle.eviction
    if eviction is None or not eviction.ranking:
        return
    unit = names.unit(eviction.signal or "")
    marked = (
        (bundle.pod, "evicted"),
        (eviction.top_consumer, "used the most"),
        (eviction.fastest_growing, "grew fastest"),
    )

    def marks(pod: RankedPod) -> list[str]:
        own = [mark for other, mark in marked if other and (other.namespace, other.name) == (pod.namespace, pod.name)]
        return own + ["exempt"] * pod.exempt

    def figure(value: int | None) -> str | None:
        return None if value is None else wording.amount(value, unit)

    rows: list[Sequence[object]] = [("#", "POD", "USAGE", "REQUEST", "ABOVE IT", "PRIORITY", "")]
    for place, pod in enumerate(eviction.ranking, 1):
        if place <= _ROWS_SHOWN or set(marks(pod)) - {"exempt"}:
            figures = map(figure, (pod.usage, pod.request, pod.above_request))
            rows.append((place, f"{pod.namespace}/{pod.name}", *figures, pod.priority, ", ".join(marks(pod))))
    yield from terminal.table(rows)
    if hidden := len(eviction.ranking) - len(rows) + 1:
        yield f"and {hidden:,} more, in -o json"


def kills(bundle: Bundle) -> Iterator[str]:
    if bundle.oom is None or len(bundle.oom.kills) < 2:
        return
    rows: list[Sequence[object]] = [("KILLED AT", "CAUSE", "PROCESS", "RAN FOR", "LAST", "PEAK", "LIMIT", "PATTERN")]
    for kill in bundle.oom.kills:
        sizes = (
            None if each is None else wording.size(each) for each in (kill.last_usage, kill.peak_usage, kill.limit)
        )
        rows.append(
            (wording.timestamp(kill.at), kill.cause, kill.process, _seconds(kill.ran_seconds), *sizes, kill.pattern)
        )
    yield from terminal.table(rows)
    if bundle.oom.kills_omitted:
        yield f"and {bundle.oom.kills_omitted:,} more after the first three"


def chain(bundle: Bundle, story: Story) -> Iterator[str]:
    shown = [link for place, link in enumerate(story.chain) if place < _LINKS_SHOWN or link[1].id == bundle.id]
    rows = [
        (
            f"{'  ' * (depth - 1)}{'└ ' if depth else ''}{each.pod}",
            each.cause,
            f"{each.first_seen:%H:%M:%S}",
            each.id,
            "<- this one" if each.id == bundle.id else "",
        )
        for depth, each in shown
    ]
    yield from terminal.table(rows)
    if hidden := len(story.chain) - len(shown):
        yield f"and {hidden:,} more"


def episode(story: Story) -> Iterator[str]:
    if not story.episode:
        return
    first, last = story.episode[0], story.episode[-1]
    # The latest incident knows the most of how the story went on.
    told = last.episode
    if told is None or (last is first and told.kind == "pressure"):
        return
    kind = told.condition or {"loss": "the node was lost", "shutdown": "the node shut down"}.get(
        told.kind, "the node was drained"
    )
    trigger = f" ({told.trigger.replace('_', ' ')})" if told.trigger else ""
    span = f" in {wording.duration(last.first_seen - first.first_seen)}" if last is not first else ""
    yield terminal.text(
        f"{told.node}, from {wording.timestamp(told.started_at)}: {kind}{trigger}, "
        f"and it cost {wording.plural(len(story.episode), 'pod')}{span}."
    )
    facts = (told.pool and f"pool {told.pool}", told.instance_type, "spot" if told.spot else None)
    if described := ", ".join(filter(None, facts)):
        yield terminal.text(f"The node: {described}.")
    events = dict.fromkeys(event for each in story.episode if each.episode for event in each.episode.events)
    yield from map(terminal.text, list(events)[:_ROWS_SHOWN])
    if last is not first:
        yield f"inquest list --episode {told.id}"


def recovery(story: Story) -> Iterator[str]:
    if not all(toll.workload.startswith("Pod/") for toll in story.tolls):
        rows = [(toll.namespace, toll.workload, toll.pods, _recovered(toll)) for toll in story.tolls]
        yield from terminal.table([("NAMESPACE", "WORKLOAD", "PODS LOST", "READY AGAIN"), *rows])


def _recovered(toll: Toll) -> str:
    if toll.seconds is not None:
        return f"after {_seconds(toll.seconds)}"
    if toll.workload.startswith("Pod/"):
        return "no controller is known to replace it"
    return f"{toll.recovered} of {toll.pods} so far" if toll.recovered else "not seen yet"


def _seconds(count: int | None) -> str | None:
    return None if count is None else wording.duration(timedelta(seconds=count))
