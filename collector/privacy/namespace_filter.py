"""Hides other namespaces and logs from a reader who lacks access to them, as `fields.DECLARATIONS` directs."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from msgspec import Struct

from collector.incidents.model.bundle import Bundle, Incident, Manifest
from collector.kube.audit import SERVICE_ACCOUNT
from collector.observations import Gap
from collector.privacy import fields, node_events
from collector.privacy.fields import CLUSTER_SCOPED, HIDDEN, Content, Declaration, NameKind
from collector.privacy.mentions import MentionFilter, qualified_names
from collector.privacy.scope import Scope

IncidentT = TypeVar("IncidentT", bound=Incident)

_NO_LOGS = "The log is hidden because you may not read the logs of pods in this namespace."
_MAX_SEARCH_TEXT, _MAX_SEARCH_LOG = 1500, 500


def filter_incident(incident: IncidentT, scope: Scope) -> IncidentT:
    """Raises ValueError if the incident itself is out of scope."""
    if not scope.has_pods_of(incident.namespace):
        raise ValueError(f"incident {incident.id} is in a namespace outside the reader's scope")
    shows_logs = scope.has_logs_of(incident.namespace)
    if scope.namespaces is None and shows_logs:
        return incident
    if scope.namespaces is not None:
        mentions = _mention_filter(incident, scope.has_pods_of)
        incident = fields.rewrite(incident, _NamespaceFilter(scope.has_pods_of, mentions).value)
    if not shows_logs:
        incident = fields.rewrite(incident, _drop_logs)
    if isinstance(incident, Bundle):
        if not shows_logs:
            start, end, node = incident.first_seen, incident.last_seen, incident.node
            no_logs = Gap(source="log", node=node, namespace=incident.namespace, start=start, end=end, reason=_NO_LOGS)
            incident.gaps = [*(gap for gap in incident.gaps if gap.source != "log"), no_logs]
        # With the digests of the full bundle, a reader could check a guess at a hidden name.
        incident.evidence.sha256, incident.digests = incident.evidence.digest(), {}
    return incident


def namespaces_named(incident: Incident) -> set[str]:
    """The other namespaces for which `restricted` needs to know the reader's access."""
    namespaces: set[str] = set()

    def record(namespace: str) -> bool:
        namespaces.add(namespace)
        return True

    fields.rewrite(incident, _NamespaceFilter(record, MentionFilter(record)).value)
    return namespaces - {incident.namespace}


def names_of(incident: Incident) -> Iterator[tuple[str | None, NameKind, str]]:
    return _names(incident, incident.namespace)


def filter_gap(gap: Gap, scope: Scope) -> Gap | None:
    """Returns None for a gap of a hidden namespace."""
    if scope.namespaces is None:
        return gap
    return _NamespaceFilter(scope.has_pods_of, MentionFilter(scope.has_pods_of)).struct(gap)


def search_texts(bundle: Bundle) -> tuple[str, str]:
    """Two search texts in lower case: one for any reader of the incident, one for readers of all namespaces."""
    mentions = _mention_filter(bundle, bundle.namespace.__eq__)
    details = bundle.scheduling or bundle.eviction
    spec = _object(bundle.evidence.pod, "spec")
    containers = (*_objects(spec, "containers"), *_objects(spec, "initContainers"))
    images = " ".join(dict.fromkeys(str(container.get("image") or "") for container in containers))
    names = (bundle.pod and bundle.pod.name, bundle.workload, bundle.node, bundle.container, bundle.namespace)
    texts = (mentions.apply(bundle.summary), details and mentions.apply(details.message))
    foreign = dict.fromkeys(name for name in _neighbours(bundle) if not name.startswith(f"{bundle.namespace}/"))
    neighbours = " ".join(foreign)[: _MAX_SEARCH_TEXT - _MAX_SEARCH_LOG - 1]
    log_tail = "\n".join(log.text[-_MAX_SEARCH_LOG:] for log in bundle.evidence.logs)[-_MAX_SEARCH_LOG:]
    return _search_text(*names, bundle.cause, images[:400], *texts), _search_text(neighbours, log_tail)


def _neighbours(bundle: Bundle) -> Iterator[str]:
    """The pods that caused the incident. A message that the summary quotes can name a pod that no field holds."""
    yield from map("/".join, qualified_names(bundle.summary))
    yield from filter(None, (bundle.evictor.user, bundle.evictor.impersonated_user) if bundle.evictor else ())
    shortage, scheduling = bundle.eviction or bundle.oom, bundle.scheduling
    pods = (
        bundle.culprit,
        shortage and shortage.top_consumer,
        shortage and shortage.fastest_growing,
        scheduling and scheduling.preemptor,
    )
    yield from (f"{pod.namespace}/{pod.name}" for pod in pods if pod and pod.name)
    if scheduling and scheduling.nomination:
        yield from scheduling.nomination.waiting_for


def _search_text(*parts: object) -> str:
    return "\n".join(str(part) for part in parts if part).lower()[:_MAX_SEARCH_TEXT]


class _NamespaceFilter:
    def __init__(self, may_see: Callable[[str], bool], mentions: MentionFilter) -> None:
        self._may_see, self._hide_mentions = may_see, mentions.apply

    def struct(self, struct: fields.S, *, is_foreign: bool = False) -> fields.S | None:
        if isinstance(struct, Gap):
            # A gap without a namespace concerns the whole cluster.
            if struct.namespace and self._hides(struct.namespace):
                return None
        elif hasattr(struct, "namespace"):
            is_foreign = self._hides(struct.namespace)
        return fields.rewrite(struct, self._foreign_value if is_foreign else self.value)

    def value(self, struct: Any, declaration: Declaration, value: Any) -> Any:
        if not value or isinstance(declaration, NameKind):
            return value
        match declaration:
            case Content.NESTED:
                return self.struct(value)
            case Content.SENTENCE | Content.EVENT_TERM | Content.NOTE:
                return self._hide_mentions(value)
            case Content.TIMELINE_TEXT if struct.source != "node":
                return self._hide_mentions(value)
            case Content.TIMELINE_TEXT | Content.NODE_EVENT:
                return self._hide_mentions(node_events.visible_entry(value))
            case Content.USER:
                namespace = value.split(":")[2] if value.startswith(SERVICE_ACCOUNT) else None
                return HIDDEN if self._hides(namespace) else value
            case Content.QUALIFIED_NAME:
                return f"{HIDDEN}/{HIDDEN}" if self._hides(value.partition("/")[0]) else value
            case Content.POD_MANIFEST:
                # The reader can get the pod's metadata and spec with kubectl, so those stay.
                return value | {"status": self._status(value["status"])} if "status" in value else value
            case Content.NODE_MANIFEST:
                conditions = list(map(node_events.visible_condition, _objects(_object(value, "status"), "conditions")))
                return value | {"status": value["status"] | {"conditions": conditions}} if conditions else value
            case Content.EVENT_MANIFEST:
                return self._event(value)
            case Content.TERM | Content.LABELS | Content.SIGNAL_NAME | Content.CONTAINER_ID | Content.OWN_SPEC:
                return value
        return value if declaration is Content.LOG else fields.blank(value)

    def _foreign_value(self, struct: Any, declaration: Declaration, value: Any) -> Any:
        if declaration is Content.NESTED:
            return value and self.struct(value, is_foreign=True)
        if declaration is Content.TERM or declaration in CLUSTER_SCOPED:
            return value
        if isinstance(declaration, NameKind):
            return None if declaration is NameKind.UID else HIDDEN
        return fields.blank(value)

    def _hides(self, namespace: str | None) -> bool:
        return not (namespace and self._may_see(namespace))

    def _event(self, event: Manifest) -> Manifest:
        event = dict(event)
        if "message" in event:
            message = str(event["message"])
            if _object(event, "involvedObject").get("kind") == "Node":
                message = node_events.visible_message(str(event.get("reason", "")), message)
            event["message"] = self._hide_mentions(message)
        related = _object(event, "related")
        if related and related.get("kind") != "Node" and self._hides(str(related.get("namespace") or "")):
            event["related"] = {"kind": related.get("kind"), "namespace": HIDDEN, "name": HIDDEN}
        return event

    def _status(self, value: Any, key: str = "") -> Any:
        if isinstance(value, list):
            return [self._status(item, key) for item in value]
        if isinstance(value, dict):
            return {key: self._status(item, key) for key, item in value.items()}
        return self._hide_mentions(value) if key == "message" and isinstance(value, str) else value


def _drop_logs(struct: Any, declaration: Declaration, value: Any) -> Any:
    if declaration is Content.NESTED and value:
        return fields.rewrite(value, _drop_logs)
    return fields.blank(value) if declaration is Content.LOG else value


def _mention_filter(incident: Incident, may_see: Callable[[str], bool]) -> MentionFilter:
    own_uids = {pod.uid for pod in (incident.pod, incident.recovery and incident.recovery.replacement) if pod}
    foreign, visible = set[tuple[str | None, str]](), set[str]()
    for namespace, kind, name in _names(incident, incident.namespace):
        if kind in CLUSTER_SCOPED or namespace == incident.namespace or (namespace and may_see(namespace)):
            visible.add(name)
        else:
            foreign.add((namespace, name))
    return MentionFilter(may_see, own_uids, foreign, visible)


def _names(struct: Struct, namespace: str | None) -> Iterator[tuple[str | None, NameKind, str]]:
    """The namespace, kind and text of each name that the struct holds as data."""
    namespace = getattr(struct, "namespace", namespace)
    for field, declaration in fields.private_fields(type(struct)).items():
        value = getattr(struct, field) or ()
        for item in value if isinstance(value, list | tuple) else (value,):
            if isinstance(declaration, NameKind):
                yield namespace, declaration, item
            elif declaration is Content.NESTED:
                yield from _names(item, namespace)
            elif declaration is Content.QUALIFIED_NAME:
                owner, _, name = item.partition("/")
                yield from ((owner, NameKind.NAMESPACE, owner), (owner, NameKind.NAME, name))


def _object(manifest: Manifest | None, key: str) -> Manifest:
    """A manifest from a file can have a value of any type under any key."""
    value = (manifest or {}).get(key)
    return value if isinstance(value, dict) else {}


def _objects(manifest: Manifest, key: str) -> list[Manifest]:
    values = manifest.get(key)
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []
