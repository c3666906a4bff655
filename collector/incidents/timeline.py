"""What happened to the pod and its node, in order."""

from collections.abc import Iterator
from datetime import datetime

from collector import wording
from collector.incidents.bundle import TimelineEntry
from collector.incidents.evidence.dossier import Dossier
from collector.incidents.evidence.events import EventRecord
from collector.incidents.finding import Finding
from collector.incidents.gathering import BEFORE


def timeline(
    dossier: Dossier, finding: Finding, events: list[EventRecord], until: datetime | None
) -> list[TimelineEntry]:
    entries = {*finding.timeline, *_pod_entries(dossier), *map(_event_entry, events)}
    if finding.node:
        entries.update(_transitions(dossier, since=finding.first_seen - BEFORE))
    return sorted((entry for entry in entries if until is None or entry.at <= until), key=_order)


def _order(entry: TimelineEntry) -> tuple[datetime, bool, bool, TimelineEntry]:
    """Most times are whole seconds; within one, a pod still begins first and ends last."""
    second = entry.at.replace(microsecond=0)
    return second, entry.text != "Created", entry.text.startswith(("Deleted", "Found gone")), entry


def _pod_entries(dossier: Dossier) -> Iterator[TimelineEntry]:
    pod = dossier.pod
    moments = [(dossier.missing_since if not (pod and pod.gone_at) else None, "Found gone; its deletion was not seen")]
    if pod:
        announced = any(event.reason == "Scheduled" for event in dossier.events)
        moments += [
            (pod.created_at, "Created"),
            (None if announced else pod.bound_at, f"Bound to {pod.node}"),
            (pod.deleting_since, "Deletion requested"),
            (pod.ended_at, f"Ended in phase {pod.phase}"),
            (pod.gone_at, "Deleted"),
        ]
    return (TimelineEntry(at, "pod", text) for at, text in moments if at)


def _event_entry(event: EventRecord) -> TimelineEntry:
    repeats = f" ({event.count:,} times in {wording.duration(event.last - event.first)})" if event.count > 1 else ""
    source = "node" if event.subject.kind == "Node" else "event"
    return TimelineEntry(event.first, source, f"{event.reason}: {wording.phrase(event.text, 600)}{repeats}")


def _transitions(dossier: Dossier, *, since: datetime) -> Iterator[TimelineEntry]:
    """A condition that has been well all along is no news."""
    unwell: set[str] = set()
    for each in dossier.node_history.transitions:
        is_well = each.status == ("True" if each.condition == "Ready" else "False")
        if is_well == (each.condition in unwell) and (each.at >= since or not is_well):
            yield TimelineEntry(each.at, "node", f"{each.condition} became {each.status}")
        unwell = unwell - {each.condition} if is_well else unwell | {each.condition}
