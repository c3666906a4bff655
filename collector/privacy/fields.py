"""Declares what each field of a bundle holds. The namespace filter and the anonymizer both follow the declaration.

A new field needs an entry in `DECLARATIONS`. Without an entry, both of them blank the field.
"""

from collections.abc import Callable
from enum import Enum, IntEnum, auto
from functools import cache
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from collector.incidents.model import autopsy, bundle, culprit, device_fault, evictor, growth, impact, queue
from collector.kernel.memory import MemorySplit
from collector.observations import Gap
from collector.placement import model as placement
from collector.signals import culprits, node_usage, ranking
from collector.state.workloads import Workload

S = TypeVar("S", bound=Struct)

HIDDEN = "(hidden)"


class NameKind(IntEnum):
    """The field holds a name. The anonymizer replaces the name with an alias that starts with the kind.

    A reader sees the name only with access to the `namespace` of the struct, or else of the enclosing struct.
    Every reader sees the kinds in `CLUSTER_SCOPED`.
    """

    # A name of several kinds gets the first kind, so an alias does not depend on the order of the bundles.
    INCIDENT, CLUSTER, NAMESPACE, NODE, POD, WORKLOAD, CONTAINER, VOLUME, POOL, IMAGE, UID = range(1, 12)
    ID, EVENT, ENV, IP, MAC, EMAIL, URL, HOST, LABEL, NAME, VALUE, USER = range(12, 24)


CLUSTER_SCOPED = (NameKind.INCIDENT, NameKind.CLUSTER, NameKind.NODE, NameKind.POOL)


class Content(Enum):
    """The field holds something other than a name. For a list, the member describes each item."""

    # Every reader sees these. The anonymizer keeps PUBLIC, and only Kubernetes' own vocabulary in the others.
    PUBLIC = auto()  # A number, a time, or a value from a fixed set.
    TERM = auto()  # The name of a resource or kind, or a mapping from such names to numbers.
    LABELS = auto()
    SIGNAL_NAME = auto()
    CONTAINER_ID = auto()
    OWN_SPEC = auto()  # A part of a manifest that belongs to the incident's own pod.
    # A reader sees these without the names from other namespaces. The anonymizer keeps only listed words.
    SENTENCE = auto()  # Written by Inquest or by a cluster component. Inquest's sentences quote the components.
    EVENT_TERM = auto()  # A term that any controller can write into an event.
    QUALIFIED_NAME = auto()  # `namespace/name`, of any namespace.
    NODE_EVENT = auto()  # `Reason: message`.
    TIMELINE_TEXT = auto()  # A NODE_EVENT if the entry's `source` is "node", or else a SENTENCE.
    POD_MANIFEST = auto()
    NODE_MANIFEST = auto()
    EVENT_MANIFEST = auto()
    # From the audit log, which no role in a namespace can read. Only a reader of all namespaces sees the name, unless
    # it is a service account of the reader's own. The anonymizer replaces the whole name.
    USER = auto()
    # The anonymizer keeps the plain words of these.
    NOTE = auto()  # Written by a person. A reader sees the note without the names from other namespaces.
    LOG = auto()  # A reader needs the permission to read logs.
    # A struct with its own entry in `DECLARATIONS`.
    NESTED = auto()


Declaration = Content | NameKind
_PUBLIC, _TERM, _SENTENCE, _NESTED = Content.PUBLIC, Content.TERM, Content.SENTENCE, Content.NESTED
_NODE, _CONTAINER = NameKind.NODE, NameKind.CONTAINER
_POD_OF_ANY_NAMESPACE: dict[Declaration, str] = {NameKind.NAMESPACE: "namespace", NameKind.POD: "name"}

DECLARATIONS: dict[type[Struct], dict[Declaration, str]] = {
    bundle.Incident: {
        _PUBLIC: "schema_version revision category cause certainty first_seen last_seen resolved_at occurrences"
        " withdrawn",
        _SENTENCE: "summary reasoning ruled_out next_steps",
        _NESTED: "pod workload episode recovery evictor pin",
        NameKind.INCIDENT: "id caused_by",
        NameKind.CLUSTER: "cluster",
        NameKind.NAMESPACE: "namespace",
        _NODE: "node",
        _CONTAINER: "container",
        Content.LABELS: "labels",
        NameKind.NAME: "team",
    },
    bundle.Bundle: {
        _NESTED: "scheduling eviction oom signals timeline evidence gaps device_fault impact",
        _PUBLIC: "digests",
    },
    bundle.PodRef: {**_POD_OF_ANY_NAMESPACE, NameKind.UID: "uid"},
    Workload: {_TERM: "kind", NameKind.WORKLOAD: "name"},
    bundle.NodeEpisode: {
        _PUBLIC: "kind started_at trigger instance_type spot not_ready_since",
        NameKind.INCIDENT: "id",
        _NODE: "node",
        NameKind.POOL: "pool",
        Content.EVENT_TERM: "condition",
        Content.NODE_EVENT: "events",
    },
    bundle.Recovery: {_NESTED: "replacement", _PUBLIC: "ready_at seconds"},
    evictor.Evictor: {
        _PUBLIC: "kind source client",
        Content.USER: "user impersonated_user",
        Content.EVENT_TERM: "reason",
    },
    impact.Impact: {
        _PUBLIC: "unknown since until outcome fewest_ready desired desired_source seconds_with_none_ready"
        " periods_with_none_ready points unwatched",
        _NESTED: "lost_work",
    },
    impact.LostWork: {_PUBLIC: "seconds pods pod_seconds"},
    bundle.Pin: {_PUBLIC: "at", Content.NOTE: "note"},
    bundle.Signal: {Content.SIGNAL_NAME: "name", _PUBLIC: "unit source threshold threshold_source points"},
    bundle.TimelineEntry: {_PUBLIC: "at source", Content.TIMELINE_TEXT: "text"},
    Gap: {_PUBLIC: "source start end", _NODE: "node", NameKind.NAMESPACE: "namespace", _SENTENCE: "reason"},
    bundle.Evidence: {
        Content.POD_MANIFEST: "pod",
        Content.NODE_MANIFEST: "node",
        Content.EVENT_MANIFEST: "events",
        Content.LOG: "logs",
        _PUBLIC: "sha256",
    },
    bundle.Log: {_CONTAINER: "container", Content.CONTAINER_ID: "container_id", Content.LOG: "text"},
    # Evictions and OOM kills.
    bundle.Eviction: {
        _PUBLIC: "threshold available signal threshold_source threshold_kind crossed_at ranking_agrees",
        _NESTED: "containers ranking top_consumer fastest_growing outside_pods culprit",
        _SENTENCE: "message",
        _TERM: "resource",
        Content.EVENT_TERM: "conditions",
    },
    bundle.Oom: {
        _PUBLIC: "limit request last_usage peak_usage growth_bytes_per_second pattern higher_limit_helps"
        " kills_omitted missed_restarts limit_hit limit_hit_certainty runtime",
        _NESTED: "kills autopsy top_consumer fastest_growing outside_pods growth next_kill rollout last_change culprit",
    },
    growth.Growth: {
        _PUBLIC: "shape started_at ended_at seen_seconds bytes_per_hour seconds_gained_by_double_limit curve"
    },
    growth.NextKill: {_PUBLIC: "at valid_until running_since basis runs"},
    growth.LastChange: {_PUBLIC: "at", _SENTENCE: "changes"},
    growth.Rollout: {
        _PUBLIC: "at first_kill_at previous_ran_seconds previous_revision managed_by",
        _SENTENCE: "changes undo_command",
    },
    bundle.Kill: {
        _PUBLIC: "at cause certainty exit_code process started_at ran_seconds limit request last_usage peak_usage"
        " pattern curve limit_hit",
        NameKind.NAME: "victim",
        _SENTENCE: "reason",
        Content.CONTAINER_ID: "container_id",
    },
    autopsy.Autopsy: {
        _PUBLIC: "at source limit_hit processes_killed limit process_count curve container_curve",
        _NESTED: "victim memory largest largest_pods container_memory",
    },
    autopsy.ProcessMemory: {NameKind.NAMESPACE: "namespace", NameKind.NAME: "name", _PUBLIC: "pid resident"},
    autopsy.PodMemory: {**_POD_OF_ANY_NAMESPACE, _PUBLIC: "usage request"},
    MemorySplit: {_PUBLIC: "anonymous page_cache tmpfs kernel"},
    bundle.ContainerUsage: {_CONTAINER: "name", _PUBLIC: "usage request"},
    ranking.RankedPod: {**_POD_OF_ANY_NAMESPACE, _PUBLIC: "usage request above_request priority exempt"},
    culprits.Consumer: {**_POD_OF_ANY_NAMESPACE, _PUBLIC: "usage request growth growth_seconds", _NESTED: "parts"},
    culprit.Culprit: {**_POD_OF_ANY_NAMESPACE, _PUBLIC: "usage request source points", _NESTED: "workload"},
    culprits.OutsidePods: {_PUBLIC: "usage lost"},
    node_usage.UsageBreakdown: {_PUBLIC: "writable_layer logs empty_dir"},
    # Device faults.
    device_fault.DeviceFault: {_PUBLIC: "origin sources", NameKind.ID: "devices", _NESTED: "counts xids pods"},
    device_fault.DeviceCount: {_TERM: "resource", _PUBLIC: "capacity allocatable"},
    device_fault.XidError: {_PUBLIC: "code origin first_seen", _SENTENCE: "meaning"},
    device_fault.AffectedPod: {**_POD_OF_ANY_NAMESPACE, _PUBLIC: "at outcome exit_code"},
    # Scheduling.
    bundle.Scheduling: {
        _PUBLIC: "nodes_total truncated priority preemptor_priority",
        _NESTED: "reasons preemptor victims nomination autoscaler sheet nodes first_sheet first_nodes accelerator"
        " remedies fixes queue",
        _SENTENCE: "message preemption would_not_help changes_at_binding",
        _TERM: "insufficient requests",
        _NODE: "bound_to",
    },
    queue.Queue: {
        _PUBLIC: "system reason members members_present ahead as_of waited_seconds",
        _NESTED: "object shortages checks preemptor",
        NameKind.NAME: "name cluster_queue cohort",
        _TERM: "requests",
    },
    queue.QuotaShortage: {
        _PUBLIC: "requested missing never_fits quota used holders_omitted",
        _TERM: "resource",
        NameKind.NAME: "flavor",
        _NESTED: "holders",
    },
    queue.JobRef: {NameKind.NAMESPACE: "namespace", _NESTED: "workload"},
    queue.QuotaHolder: {_PUBLIC: "amount borrows"},
    queue.AdmissionCheck: {NameKind.NAME: "name", _TERM: "state", _SENTENCE: "message"},
    bundle.Reason: {_SENTENCE: "reason", _PUBLIC: "nodes"},
    bundle.Victim: {**_POD_OF_ANY_NAMESPACE, NameKind.UID: "uid", _PUBLIC: "priority"},
    bundle.Autoscaler: {
        Content.EVENT_TERM: "reporter",
        _SENTENCE: "message",
        _PUBLIC: "node_coming at state step attempts",
        NameKind.POOL: "node_claim",
    },
    placement.Nomination: {_NODE: "node", Content.QUALIFIED_NAME: "waiting_for"},
    placement.Sheet: {
        _PUBLIC: "at nodes_total eligible",
        NameKind.INCIDENT: "id",
        _TERM: "tally",
        _NESTED: "agreement",
        _SENTENCE: "unchecked not_modelled",
    },
    placement.Agreement: {_PUBLIC: "result", _SENTENCE: "differences"},
    placement.NodeRow: {_NODE: "name", _PUBLIC: "eligible", _NESTED: "blockers", _SENTENCE: "warning"},
    placement.Blocker: {
        _PUBLIC: "filter requested available matching",
        _SENTENCE: "detail",
        _TERM: "resource",
        _NESTED: "holders",
    },
    placement.Holder: {**_POD_OF_ANY_NAMESPACE, _PUBLIC: "amount"},
    placement.Accelerator: {
        _PUBLIC: "requested free finding sharing since",
        _TERM: "resource advertised_instead",
        _SENTENCE: "detail device_plugins",
        _NODE: "unhealthy_nodes",
    },
    placement.Remedy: {
        _PUBLIC: "kind policy_decision",
        _SENTENCE: "summary warnings",
        _NESTED: "moves shape",
        _NODE: "node",
        _TERM: "requests",
        Content.QUALIFIED_NAME: "disruption_budgets",
        Content.OWN_SPEC: "tolerations",
        Content.LABELS: "node_selector",
    },
    placement.Change: {_PUBLIC: "priority", _SENTENCE: "cause", _NESTED: "edits", NameKind.VOLUME: "claim volume"},
    placement.Edit: {_PUBLIC: "path", Content.OWN_SPEC: "value"},
    placement.Fix: {_PUBLIC: "proved", _NODE: "node", _SENTENCE: "scope how", _NESTED: "changes"},
    placement.Move: {**_POD_OF_ANY_NAMESPACE, _NODE: "to"},
    placement.NodeShape: {_TERM: "allocatable", Content.LABELS: "labels", _NODE: "like"},
}


@cache
def private_fields(struct_type: type[Struct]) -> dict[str, Declaration | None]:
    """The declaration of each field that is not PUBLIC. An undeclared field has None."""
    entries = [entry for base in struct_type.__mro__ for entry in DECLARATIONS.get(base, {}).items()]
    declared = {field: declaration for declaration, names in entries for field in names.split()}
    return {field: declared.get(field) for field in struct_type.__struct_fields__ if declared.get(field) is not _PUBLIC}


def rewrite(struct: S, rewrite_value: Callable[[Any, Declaration, Any], Any]) -> S:
    """Copies the struct, passing each private value, or each item of a list, through `rewrite_value`.

    `rewrite_value` takes the struct, the field's declaration and the value. An item that becomes None is dropped.
    """
    changes = {}
    for field, declaration in private_fields(type(struct)).items():
        value = getattr(struct, field)
        if declaration is None:
            changes[field] = blank(value)
        elif isinstance(value, list | tuple):
            items = [rewrite_value(struct, declaration, item) for item in value]
            changes[field] = type(value)([item for item in items if item is not None])
        else:
            changes[field] = rewrite_value(struct, declaration, value)
    return replace(struct, **changes)


def blank(value: object) -> Any:
    if isinstance(value, list | tuple | dict):
        return type(value)()
    return HIDDEN if isinstance(value, str) else None
