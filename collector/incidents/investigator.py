"""Takes in observations, and gives out revisions of incidents.

`observe` only files evidence, and is cheap. `settle` draws the conclusions for one dossier, so a burst of
evidence costs one verdict. Between the two, `recall` hands over what an earlier run stored of that dossier.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from collector.incidents import assembly, episodes, gathering
from collector.incidents.bundle import Bundle, Log
from collector.incidents.evidence.dossier import Dossier, Life, SeenLog, shows_failure
from collector.incidents.evidence.events import EventRecord
from collector.incidents.evidence.nodes import NodeHistory
from collector.incidents.evidence.pods import PodRecord
from collector.incidents.picture import Picture
from collector.incidents.redaction import MAX_TEXT, Redactor
from collector.kube.event import Event
from collector.kube.meta import ObjectReference, Owned, earliest, latest
from collector.kube.node import Node
from collector.kube.pod import Pod
from collector.observations import Change, Gap, Listed, LogTail, Observation, Sampled

# Long enough for a deleted pod's last events, and for the series before a failure.
LINGER = timedelta(minutes=15)
# As long as the API server keeps an event by default.
_EVENT_LIFETIME = timedelta(hours=1)
_MAX_UNOPENED = 20_000
# The kubelet's events about a static pod carry a hash of its file, not the UID of its mirror.
_CONFIG_HASH = re.compile(r"[0-9a-f]{32}")
_CREATION_REASONS = ("FailedCreate", "SuccessfulCreate")

Topic = tuple[str, str]


@dataclass
class Case:
    """An open dossier, and what the investigator must remember about it in this run."""

    dossier: Dossier
    recalled: bool = False
    topics: set[Topic] = field(default_factory=set)
    settled_at: datetime | None = None
    review_at: datetime | None = None
    samples_wanted_until: datetime | None = None
    unresolved: bool = True


@dataclass(frozen=True)
class Outcome:
    dossier: Dossier
    revisions: list[Bundle]
    unresolved: bool

    @property
    def worth_storing(self) -> bool:
        # Without its namesakes, an event that outlives its pod would be taken for a second failure.
        return bool(self.revisions or self.dossier.namesakes)


class Investigator:
    def __init__(self, cluster: str, redactor: Redactor, *, points_per_series: int) -> None:
        self.cluster = cluster
        self.picture = Picture(points_per_series=points_per_series)
        self.now: datetime | None = None
        self._redactor = redactor
        self._cases: dict[str, Case] = {}
        self._unopened: dict[str, Dossier] = {}  # Events of pods that have not failed, least recently added to first.
        self._changed: dict[str, None] = {}
        self._followers: defaultdict[Topic, set[str]] = defaultdict(set)
        self._namesakes: dict[str, tuple[str, ...]] = {}  # The UIDs that have had a namespace and name.

    @property
    def backlog(self) -> int:
        return len(self._changed)

    def observe(self, observation: Observation) -> None:
        if self.now is None or observation.at > self.now:
            self.now = observation.at
        match observation:
            case Change(object=Pod() as pod):
                self._observe_pod(pod, observation)
            case Change(object=Event() as event):
                self._observe_event(EventRecord.of(event, observation.at, self._redactor))
            case Change(object=Node() as node):
                history = NodeHistory.of_node(self._redactor.view(node), observation.at, deleted=observation.deleted)
                self._observe_node(node.metadata.name, history)
            case Change(object=Owned(metadata=metadata)):
                gone_at = observation.at if observation.deleted else None
                if self.picture.add_owner(metadata, observation.resource.kind, gone_at=gone_at):
                    self._notify(("owner", metadata.uid))
            case Sampled():
                self._observe_sample(observation)
            case LogTail():
                self._observe_log(observation)
            case Gap():
                self.picture.add_gap(observation)
                self._notify(("node", observation.node) if observation.node else None)
            case Listed(resource="pods"):
                self.picture.add_pod_list(observation)
                self._notify(None)

    def take_changed(self) -> list[str]:
        """The keys of the dossiers that need settling, by new evidence or by the passing of time."""
        changed, self._changed = self._changed, {}
        return list(changed)

    def review(self) -> None:
        """Marks the dossiers whose quiet period has run out."""
        for key, case in self._cases.items():
            if case.review_at and self.now and case.review_at <= self.now:
                self._changed[key] = None

    def unrecalled(self, keys: list[str]) -> list[str]:
        return [key for key in keys if not self._cases[key].recalled]

    def recall(self, stored: Dossier) -> None:
        case = self._open(stored.key, stored.about)
        if not case.recalled:
            case.dossier.recall(stored)
            case.recalled = True

    def settle(self, key: str) -> Outcome:
        case = self._cases[key]
        dossier = case.dossier
        dossier.as_of = latest((dossier.as_of, self.now))
        gathering.gather_pod(dossier, self.picture, self._redactor)
        self._adopt_events(dossier)
        gathering.gather_workload(dossier, self.picture)
        gathering.gather_node(dossier, self.picture)
        findings = assembly.current_findings(dossier)
        gaps = self.picture.gaps_of(dossier.about.namespace, dossier.node)
        known = {gap.identity for gap in dossier.gaps}
        dossier.note_gaps(
            gap for gap in gaps if gap.identity in known or any(assembly.touches(gap, each) for each in findings)
        )

        unresolved = [finding for finding in findings if finding.resolved_at is None]
        case.recalled, case.settled_at, case.unresolved = True, self.now, bool(unresolved)
        case.review_at = earliest(finding.expires_at for finding in unresolved)
        case.samples_wanted_until = gathering.samples_wanted_until(dossier)
        owner = gathering.owner_of(dossier)
        self._follow(key, {("node", dossier.node or ""), ("owner", owner.uid if owner else "")})
        return Outcome(dossier, list(assembly.revise(self.cluster, dossier, findings)), case.unresolved)

    def forget(self) -> None:
        """Bounds memory in a long run. Call it only when all that was settled is stored and the watches are current."""
        if self.now is None:
            return
        horizon = self.now - LINGER
        for key, case in list(self._cases.items()):
            if key in self._changed or case.settled_at is None or case.settled_at >= horizon:
                continue
            if not case.unresolved:
                self._follow(key, set())
                del self._cases[key]
            elif case.dossier.about.kind == "Pod" and key not in self.picture.pods and not case.dossier.gone_at:
                case.dossier.missing_since = self.now
                self._changed[key] = None
        surplus = len(self._unopened) - _MAX_UNOPENED
        for index, (key, dossier) in enumerate(list(self._unopened.items())):
            heard_at = latest((*(each.last for each in dossier.own_events), *(each.at for each in dossier.logs)))
            if index < surplus or not heard_at or heard_at < self.now - _EVENT_LIFETIME:
                del self._unopened[key]
        self.picture.forget(gone_before=horizon, ended_before=self.now - timedelta(days=1))
        remembered = ((name, tuple(filter(self._knows, uids))) for name, uids in self._namesakes.items())
        self._namesakes = {name: uids for name, uids in remembered if uids}

    def _observe_pod(self, pod: Pod, change: Change) -> None:
        record = PodRecord.of(pod, change.at, deleted=change.deleted)
        key = record.key
        if key not in self.picture.pods or change.deleted:
            self._note_namesake(record.qualified_name, record.uid)
        self.picture.add_pod(record)
        if shows_failure(pod):
            news = Dossier.of_pod(pod, record, change, self._redactor)
            self._open(key, news.about).dossier.absorb(news)
        elif key in self._cases:
            self._changed[key] = None

    def _observe_event(self, event: EventRecord) -> None:
        about = event.subject
        if about.kind == "Node":
            # An event's UID for a node may be its name, the real one, or absent.
            self._observe_node(about.name, NodeHistory.of_event(event))
            return
        if about.kind != "Pod" and event.reason not in _CREATION_REASONS:
            return
        name = f"{about.namespace}/{about.name}"
        uid = "" if _CONFIG_HASH.fullmatch(about.uid) else about.uid
        key = uid or (name if about.kind == "Pod" else f"{name}/{about.kind}")
        news = Dossier(
            key=key, subject=ObjectReference(about.kind, about.namespace, about.name, uid), own_events=[event]
        )
        if episodes.opens_a_case(event):
            self._open(key, news.about)
        self._file(news)
        if about.kind == "Pod":
            self._note_namesake(name, uid)

    def _observe_node(self, name: str, news: NodeHistory) -> None:
        if self.picture.add_node_history(name, news):
            self._notify(("node", name))

    def _observe_sample(self, sampled: Sampled) -> None:
        sample = sampled.sample
        self.picture.series.add(sample)
        # By the node's clock, like the failures; a figure may be a minute older than the reply that holds it.
        measured = min((second for second, _ in sample.available.values()), default=sample.at.timestamp())
        for key in self._followers.get(("node", sample.node), ()):
            until = self._cases[key].samples_wanted_until
            if until and measured <= (until + gathering.AFTER).timestamp():
                self._changed[key] = None

    def _observe_log(self, tail: LogTail) -> None:
        log = Log(tail.container, tail.container_id or None, self._redactor.text(tail.text[-MAX_TEXT:]))
        self._file(Dossier(key=tail.pod_uid, logs=[SeenLog(tail.at, log)]))

    def _file(self, news: Dossier) -> None:
        if case := self._cases.get(news.key):
            case.dossier.absorb(news)
            self._changed[news.key] = None
        else:
            dossier = self._unopened.pop(news.key, Dossier(key=news.key))
            dossier.absorb(news)
            self._unopened[news.key] = dossier

    def _open(self, key: str, subject: ObjectReference) -> Case:
        if key not in self._cases:
            dossier = self._unopened.pop(key, None) or Dossier(key=key)
            dossier.subject = subject
            self._cases[key] = Case(dossier)
        self._changed[key] = None
        return self._cases[key]

    def _note_namesake(self, name: str, uid: str) -> None:
        """Keeps track of which pod an event without a UID can mean."""
        uids = self._namesakes.get(name, ())
        if uid and uid not in uids:
            uids = self._namesakes[name] = (*uids, uid)
        if name in self._cases:
            namespace, _, pod = name.partition("/")
            self._changed[name] = None
            for each in uids:
                self._open(each, ObjectReference("Pod", namespace, pod, each))
        elif name in self._unopened:
            self._changed.update(dict.fromkeys(each for each in uids if each in self._cases))

    def _adopt_events(self, dossier: Dossier) -> None:
        name = dossier.qualified_name
        nameless = self._dossier(name)
        if nameless is None or dossier.about.kind != "Pod" or nameless.pod:
            return
        nameless.namesakes |= {uid: life for uid in self._namesakes.get(name, ()) if (life := self._life(uid))}
        gathering.adopt_events(dossier, nameless)

    def _life(self, uid: str) -> Life | None:
        dossier = self._dossier(uid)
        if pod := self.picture.pods.get(uid) or (dossier.pod if dossier else None):
            return Life(pod.created_at or pod.at, pod.gone_at)
        return Life(dossier.began_at, None) if dossier and dossier.began_at else None

    def _dossier(self, key: str) -> Dossier | None:
        return self._cases[key].dossier if key in self._cases else self._unopened.get(key)

    def _knows(self, uid: str) -> bool:
        return uid in self.picture.pods or self._dossier(uid) is not None

    def _follow(self, key: str, topics: set[Topic]) -> None:
        case = self._cases[key]
        for topic in case.topics - topics:
            self._followers[topic].discard(key)
            if not self._followers[topic]:
                del self._followers[topic]
        for topic in topics - case.topics:
            self._followers[topic].add(key)
        case.topics = topics

    def _notify(self, topic: Topic | None) -> None:
        """Marks the dossiers that follow a topic, or all of them."""
        self._changed.update(dict.fromkeys(self._cases if topic is None else self._followers.get(topic, ())))
