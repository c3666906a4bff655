"""Copies what bears on a failure from the picture into its dossier, where it outlives the pod and the process."""

from datetime import datetime, timedelta

import msgspec

from collector.incidents import episodes, workloads
from collector.incidents.bundle import Workload
from collector.incidents.evidence.dossier import Dossier, Life
from collector.incidents.evidence.events import merge_events
from collector.incidents.evidence.nodes import NodeHistory
from collector.incidents.picture import Picture
from collector.incidents.redaction import Redactor
from collector.kube.meta import OwnerReference, earliest, latest
from collector.signals import names, usage
from collector.signals.series import Window, union

BEFORE = timedelta(minutes=10)
AFTER = timedelta(minutes=1)


def gather_pod(dossier: Dossier, picture: Picture, redactor: Redactor) -> None:
    if record := picture.pods.get(dossier.key):
        dossier.pod = redactor.view(record).merged(dossier.pod)
    if dossier.about.kind != "Pod":
        return
    last_known = dossier.pod.at if dossier.pod else dossier.began_at
    if last_known:
        still_missing = dossier.missing_since if dossier.missing_since and dossier.missing_since > last_known else None
        dossier.missing_since = earliest((still_missing, picture.missing_since(dossier.about.namespace, last_known)))


def owner_of(dossier: Dossier) -> OwnerReference | None:
    about = dossier.about
    if about.kind != "Pod":
        return OwnerReference(about.kind, about.name, about.uid)
    owner = dossier.pod.owner if dossier.pod else None
    # A static pod's mirror is owned by its Node.
    return owner if owner and owner.kind != "Node" else None


def gather_workload(dossier: Dossier, picture: Picture) -> None:
    owner = owner_of(dossier)
    if owner and owner.uid and owner.uid in picture.top_owners:
        dossier.workload, dossier.workload_confirmed = picture.top_owners[owner.uid], True
    elif dossier.workload_confirmed:
        return
    elif owner:
        dossier.workload = workloads.deduce(owner, dossier.pod.labels if dossier.pod else {}, dossier.began_at)
    elif dossier.pod:
        dossier.workload = Workload("Pod", dossier.pod.name)


def gather_node(dossier: Dossier, picture: Picture) -> None:
    moments, node = episodes.failure_times(dossier), dossier.node
    history = dossier.node_history.merged(picture.nodes.get(node or "", NodeHistory()))
    dossier.node_history = history.around(moments, BEFORE, AFTER)

    curves = [_window(at - BEFORE, at + AFTER) for at in episodes.turning_points(dossier)]
    last_moments = curves + [_window(at - usage.LOOKBACK, at) for at in moments]
    recent = picture.series.of(node, dossier.about.uid)
    gathered = {}
    for name in sorted({*recent, *dossier.series}):
        windows = last_moments if names.is_of_container(name) else curves
        fresh = recent[name].within(windows) if name in recent else ()
        gathered[name] = union((*dossier.series.get(name, ()), *fresh), windows)
    dossier.series = {name: points for name, points in gathered.items() if points}


def samples_wanted_until(dossier: Dossier) -> datetime | None:
    last = latest(episodes.turning_points(dossier))
    return last + AFTER if last else None


def adopt_events(dossier: Dossier, nameless: Dossier) -> None:
    """Shares out the events that name a pod without its UID. What no pod claims stays with their own dossier."""
    judged = {event.identity for event in nameless.own_events}
    adopted = [event for event in dossier.adopted_events if event.identity not in judged]
    for event in nameless.own_events:
        if times := tuple(at for at in event.times if _bearer(nameless.namesakes, at) == dossier.about.uid):
            adopted.append(msgspec.structs.replace(event, times=times))
    dossier.adopted_events = merge_events(adopted)


def _bearer(namesakes: dict[str, Life], at: datetime) -> str:
    """A StatefulSet uses a name again, so it means the youngest pod that existed at the time."""
    alive = (uid for uid, life in namesakes.items() if life.began_at <= at <= (life.gone_at or at) + AFTER)
    # In the second in which one pod replaces another, an event about a removal means the old one.
    return max(alive, key=lambda uid: (namesakes[uid].began_at < at, namesakes[uid].began_at, uid), default="")


def _window(start: datetime, end: datetime) -> Window:
    return int(start.timestamp()), int(end.timestamp())
