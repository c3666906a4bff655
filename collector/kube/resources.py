"""The kinds of object that Inquest reads. To add a kind, write its view and its row, and run `make manifests docs`.

The watches, recordings, dumps, doctor's permissions, the chart's RBAC and docs/security.md all derive from the rows.

A kind that not every cluster has gets its row from `optional`. It is watched only while it is served and permitted,
and `kube/availability.py` tells which is the case. Its one view must read every version in the row.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec

from collector.kube import devices, karpenter, kueue, pod_groups, policy, storage
from collector.kube.decoding import Decoder
from collector.kube.event import Event
from collector.kube.meta import KubeObject, PartialObjectMetadata
from collector.kube.node import Node
from collector.kube.pod import Pod

Object = Pod | Event | KubeObject
T = TypeVar("T", bound=Object)


class WatchEvent(msgspec.Struct, Generic[T], gc=False):
    type: str
    object: T


class Purpose(NamedTuple):
    description: str
    if_forbidden: str | None = None  # What the user loses without the kind. None if Inquest does not start.


@dataclass(frozen=True)
class Resource:
    name: str  # Unique. Watches, cursors, gaps and recordings use it.
    kind: str
    api_version: str = field(compare=False)  # A kind is the same kind in each of its versions.
    view: type[Object]
    purpose: Purpose
    namespaced: bool = True
    api_versions: tuple[str, ...] = ()  # Only for an optional kind: the versions that the view reads, best first.

    @property
    def optional(self) -> bool:
        return bool(self.api_versions)

    @property
    def plural(self) -> str:
        return self.name.partition(".")[0]

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def metadata_only(self) -> bool:
        return self.view is PartialObjectMetadata

    @cached_property
    def decoder(self) -> Decoder[WatchEvent[Object]]:
        return Decoder(WatchEvent[self.view])  # type: ignore[name-defined]

    def path(self, namespace: str | None = None) -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""  # An event can name any text.
        return f"{'/apis' if self.group else '/api'}/{self.api_version}{scope}/{self.plural}"

    def in_version(self, api_version: str) -> "Resource":
        return self if api_version == self.api_version else replace(self, api_version=api_version)


def optional(
    kind: str, group: str, versions: tuple[str, ...], view: type[Object], purpose: Purpose, *, namespaced: bool = True
) -> Resource:
    """A custom resource is named as kubectl names it, with its group, because two groups may have the same plural."""
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    name = plural if group.endswith(".k8s.io") else f"{plural}.{group}"
    api_versions = tuple(f"{group}/{version}" for version in versions)
    return Resource(name, kind, api_versions[0], view, purpose, namespaced, api_versions)


_UNCHECKED = "some scheduling checks are skipped"
_FAILURES = Purpose("Finding failures")
_NODE_STATE = Purpose("Pressure, taints, allocatable, kubelet addresses", "node conditions and usage data are missing")
_OWNERS = Purpose("A pod's top owner. Only metadata is fetched", "workloads are inferred from pod names and labels")
_AFFINITY = Purpose("Namespace labels, which pod affinity selects by", _UNCHECKED)
_VOLUMES = Purpose("The scheduler's volume filters", _UNCHECKED)
_DEVICES = Purpose("The scheduler's filter for DRA devices", "the devices of pods with ResourceClaims are not checked")
_DRA, _DRA_VERSIONS = "resource.k8s.io", ("v1", "v1beta2", "v1beta1")
_BUDGETS = Purpose("Whether a pod may be moved to make room", _UNCHECKED)
_SCALE_UPS = Purpose("How far Karpenter is with a new node", "the steps of a new node are missing")
_ADMISSION = Purpose("What admission does to a new pod", _UNCHECKED)

PODS = Resource("pods", "Pod", "v1", Pod, _FAILURES)
EVENTS = Resource("events", "Event", "v1", Event, _FAILURES)
NODES = Resource("nodes", "Node", "v1", Node, _NODE_STATE, namespaced=False)
# Watched, to add detail to any incident.
FOR_INCIDENTS = (
    Resource("replicasets", "ReplicaSet", "apps/v1", PartialObjectMetadata, _OWNERS),
    Resource("jobs", "Job", "batch/v1", PartialObjectMetadata, _OWNERS),
)
# Watched, for the scheduler's filters and the remedies. A gap in these affects only sheets.
FOR_PLACEMENT = (
    Resource("namespaces", "Namespace", "v1", policy.Namespace, _AFFINITY, namespaced=False),
    Resource("persistentvolumeclaims", "PersistentVolumeClaim", "v1", storage.Claim, _VOLUMES),
    Resource("persistentvolumes", "PersistentVolume", "v1", storage.PersistentVolume, _VOLUMES, namespaced=False),
    Resource("storageclasses", "StorageClass", "storage.k8s.io/v1", storage.StorageClass, _VOLUMES, namespaced=False),
    Resource("csinodes", "CSINode", "storage.k8s.io/v1", storage.CsiNode, _VOLUMES, namespaced=False),
    Resource("poddisruptionbudgets", "PodDisruptionBudget", "policy/v1", policy.DisruptionBudget, _BUDGETS),
    optional("DeviceClass", _DRA, _DRA_VERSIONS, devices.DeviceClass, _DEVICES, namespaced=False),
    optional("ResourceSlice", _DRA, _DRA_VERSIONS, devices.ResourceSlice, _DEVICES, namespaced=False),
    optional("ResourceClaim", _DRA, _DRA_VERSIONS, devices.ResourceClaim, _DEVICES),
    optional("ResourceClaimTemplate", _DRA, _DRA_VERSIONS, devices.ResourceClaimTemplate, _DEVICES),
    optional(
        "DeviceTaintRule", _DRA, ("v1", "v1beta2", "v1alpha3"), devices.DeviceTaintRule, _DEVICES, namespaced=False
    ),
)
# Watched, to explain a failure. Their objects go to `state/objects.py`, and change no sheet.
FOR_CONTEXT: tuple[Resource, ...] = (
    optional("NodeClaim", "karpenter.sh", ("v1", "v1beta1"), karpenter.NodeClaim, _SCALE_UPS, namespaced=False),
)

_KUEUE = Purpose("Jobs that Kueue holds or preempts, and their quota", "jobs that wait in Kueue have no incident")
_GANGS = Purpose("Gangs that wait, and their queues", "each rejected pod of a gang has its own incident")
_KUEUE_API = "kueue.x-k8s.io", ("v1beta2", "v1beta1")
_VOLCANO_API = "scheduling.volcano.sh", ("v1beta1",)
LOCAL_QUEUES = optional("LocalQueue", *_KUEUE_API, kueue.LocalQueue, _KUEUE)
CLUSTER_QUEUES = optional("ClusterQueue", *_KUEUE_API, kueue.ClusterQueue, _KUEUE, namespaced=False)
VOLCANO_GROUPS = optional("PodGroup", *_VOLCANO_API, pod_groups.VolcanoPodGroup, _GANGS)
VOLCANO_QUEUES = optional("Queue", *_VOLCANO_API, pod_groups.VolcanoQueue, _GANGS, namespaced=False)
COSCHEDULING_GROUPS = optional(
    "PodGroup", "scheduling.x-k8s.io", ("v1alpha1",), pod_groups.CoschedulingPodGroup, _GANGS
)
# Watched, to find jobs that wait. A gap in these affects only the incidents of such jobs.
FOR_QUEUES = (
    optional("Workload", *_KUEUE_API, kueue.KueueWorkload, _KUEUE),
    LOCAL_QUEUES,
    CLUSTER_QUEUES,
    VOLCANO_GROUPS,
    VOLCANO_QUEUES,
    COSCHEDULING_GROUPS,
)
# Not watched. These act when a pod is created, so they are listed only to check a manifest.
FOR_ADMISSION = (
    Resource("limitranges", "LimitRange", "v1", policy.LimitRange, _ADMISSION),
    Resource("resourcequotas", "ResourceQuota", "v1", policy.ResourceQuota, _ADMISSION),
    Resource(
        "priorityclasses", "PriorityClass", "scheduling.k8s.io/v1", policy.PriorityClass, _ADMISSION, namespaced=False
    ),
    Resource("runtimeclasses", "RuntimeClass", "node.k8s.io/v1", policy.RuntimeClass, _ADMISSION, namespaced=False),
)

WATCHED = (PODS, EVENTS, NODES, *FOR_INCIDENTS, *FOR_PLACEMENT, *FOR_CONTEXT, *FOR_QUEUES)
BY_NAME = {resource.name: resource for resource in (*WATCHED, *FOR_ADMISSION)}
BY_KIND = {resource.kind: resource for resource in reversed(BY_NAME.values())}  # The first row of each kind.

# Events are served by two groups, and old clusters served workloads from `extensions`.
_OTHER_GROUPS = ("extensions", "events.k8s.io")


def find(kind: str, api_version: str = "") -> Resource | None:
    """Returns None for another project's kind of the same name, and for a version that the view may misread."""
    rows, group = [row for row in BY_NAME.values() if row.kind == kind], api_version.rpartition("/")[0]
    for row in rows:
        if api_version in row.api_versions:
            return row.in_version(api_version)
        if not row.optional and group in ("", row.group, *_OTHER_GROUPS):
            return row
    # The items of the API server's own lists have no apiVersion.
    return rows[0] if len(rows) == 1 and not api_version else None
