"""Tells of trouble in the input that is part of no incident, such as a node's SystemOOM with no pod."""

from collections import Counter
from collections.abc import Iterable, Iterator

from collector.incidents.model.bundle import Bundle
from collector.incidents.parsers import kernel
from collector.incidents.parsers.kernel import OomScope
from collector.kernel import events
from collector.kube.event import Event
from collector.observations import UNNAMED, Audited, Change, Observation, TextObject
from collector.redaction.redactor import Redactor
from collector.util import humanize

_NODE_REASONS = frozenset(
    {"SystemOOM", "OOMKilling", "EvictionThresholdMet", "NodeHasInsufficientMemory", "NodeHasDiskPressure"}
    | {events.NODE_KILL, events.LOSS}
)
_MAX_SHOWN = 10
_GET_PODS = "To find the pods, run `kubectl get pods,events,nodes -A -o json | inquest analyze -`."
_ONLY_AUDIT_LOG = "An audit log only names who evicted a pod. Give it together with a recording or a dump."
_RAN_OUT = {
    OomScope.LIMIT: "A container or a pod reached its memory limit.",
    OomScope.SOME_CGROUP: "A cgroup reached its memory limit: that of a container, a pod, all pods or a service.",
    OomScope.ALL_PODS: "All pods together used up the node's allocatable memory.",
    OomScope.NODE: "The node ran out of memory.",
}
_READ_KERNEL_LOG = (
    "The kernel's whole report names the killed pod's UID. Run `journalctl -k` on the node, and give its output to "
    "`inquest analyze` together with a dump."
)


class OtherFindings:
    def __init__(self) -> None:
        self._events: dict[tuple[str, str, str], dict[str, Event]] = {}  # By subject and reason, then by name.
        self._has_audit_log = False

    def collect(self, contents: Iterable[Observation | Bundle]) -> Iterator[Observation | Bundle]:
        for content in contents:
            change = content.change if isinstance(content, TextObject) else content
            if isinstance(change, Change) and isinstance(event := change.object, Event):
                # A dump has warnings about many healthy pods. A person who pastes a warning is asking about it.
                is_asked = change is not content and (event.type == "Warning" or "probe" in event.text)
                if is_asked or event.reason in _NODE_REASONS:
                    key = event.subject.kind, event.subject.name, event.reason
                    self._events.setdefault(key, {})[event.metadata.name] = event
            self._has_audit_log |= isinstance(content, Audited)
            yield content

    def lines(self, bundles: list[Bundle], redactor: Redactor) -> Iterator[str]:
        shown = {event["metadata"].get("name") for bundle in bundles for event in bundle.evidence.events}
        kinds: Counter[str] = Counter()
        has_kill = False
        for (kind, name, reason), by_name in self._events.items():
            # Beside incidents, other objects' warnings are noise.
            if shown & by_name.keys() or (bundles and kind != "Node"):
                continue
            kinds[kind] += 1
            if kinds.total() <= _MAX_SHOWN:
                *_, last = found = by_name.values()
                count = humanize.plural(sum(event.occurrences for event in found), f"{reason} event")
                who = f"A {kind.lower()}" if name == UNNAMED else f"{kind} {name}"
                said = humanize.one_line(redactor.text(last.text), 1200)
                scope = kernel.scope_of(last.text) if reason == "OOMKilling" else None
                has_kill |= reason == "OOMKilling"
                yield f'{who} has {count} outside any incident: "{said}".' + (f" {_RAN_OUT[scope]}" if scope else "")
        if kinds.total() > _MAX_SHOWN:
            yield f"{humanize.plural(kinds.total() - _MAX_SHOWN, 'more warning')} not shown."
        if self._has_audit_log and not bundles:
            yield _ONLY_AUDIT_LOG
        if kinds and not bundles:
            yield _GET_PODS
            if has_kill:
                yield _READ_KERNEL_LOG
