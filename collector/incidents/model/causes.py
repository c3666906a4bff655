"""The verdicts. Programs depend on these values.

A new cause is a row in `Cause` and a rule that returns it. Titles, alert routing, metrics and the docs follow the row.
"""

from typing import Literal, Self

from collector.util.open_values import OpenEnum

Severity = Literal["info", "warning", "error", "critical"]


class Category(OpenEnum):
    SCHEDULER_REJECTION = "scheduler_rejection"
    NODE_PRESSURE_EVICTION = "node_pressure_eviction"
    CONTAINER_OOM = "container_oom"
    OTHER_DISRUPTION = "other_disruption"

    @property
    def label(self) -> str:
        return CATEGORY_LABELS.get(self, self.value)


_SCHEDULER, _PRESSURE, _OOM, _OTHER = Category
# In the order in which pages list them.
CATEGORY_LABELS = {
    _OOM: "Container OOM",
    _PRESSURE: "Node-pressure eviction",
    _SCHEDULER: "Scheduler rejection",
    _OTHER: "Other disruption",
}
_SEVERITIES: dict[Category, Severity] = {_OOM: "error", _PRESSURE: "error", _SCHEDULER: "warning"}
_WAIT = True


class Cause(OpenEnum):
    # A row is the value, the category, the label, and `_WAIT` if a pod is waiting to be created or scheduled.
    # The text under a row goes into docs/verdicts.md. New rows go last.
    UNSCHEDULABLE = "unschedulable", _SCHEDULER, "No node fits the pod", _WAIT
    """`PodScheduled=False` or a `FailedScheduling` event, from any scheduler"""
    PREEMPTED = "preempted", _SCHEDULER, "Preempted by the scheduler"
    """A `Preempted` event, or the scheduler's `DisruptionTarget` condition"""
    SCHEDULER_ERROR = "scheduler_error", _SCHEDULER, "Scheduler error", _WAIT
    """Reason `SchedulerError`, or a message that a plugin or the binding failed"""
    MEMORY_PRESSURE = "memory_pressure", _PRESSURE, "Evicted from a node low on memory"
    """The kubelet says "The node was low on resource: memory"."""
    DISK_PRESSURE = "disk_pressure", _PRESSURE, "Evicted from a node low on disk"
    """The kubelet says "The node was low on resource: ephemeral-storage"."""
    INODE_PRESSURE = "inode_pressure", _PRESSURE, "Evicted from a node low on inodes"
    """The kubelet says "The node was low on resource: inodes"."""
    PID_PRESSURE = "pid_pressure", _PRESSURE, "Evicted from a node low on process IDs"
    """The kubelet says "The node was low on resource: pids"."""
    PRESSURE_ADMISSION = "pressure_admission", _PRESSURE, "Rejected by a node under pressure"
    """The kubelet says "The node had condition". The pod never ran"""
    MEMORY_LIMIT = "memory_limit", _OOM, "OOM-killed at its memory limit"
    """An OOM kill at the limit of the container or its pod"""
    NODE_MEMORY = "node_memory", _OOM, "OOM-killed because the node ran out of memory"
    """An OOM kill because the node ran out of memory"""
    UNDETERMINED = "undetermined", _OOM, "OOM-killed, at its limit or by a node shortage"
    """An OOM kill, and the evidence fits both the limit and the node"""
    STORAGE_LIMIT = "storage_limit", _OTHER, "Evicted at its storage limit"
    """`Evicted` for the pod's own ephemeral-storage or emptyDir limit"""
    API_EVICTION = "api_eviction", _OTHER, "Evicted through the Eviction API"
    """`EvictionByEvictionAPI`, or an event from the descheduler, the VPA, Karpenter or the cluster autoscaler"""
    TAINT_EVICTION = "taint_eviction", _OTHER, "Evicted by a taint"
    """The taint manager's condition or event, unless the eviction was cancelled"""
    NODE_SHUTDOWN = "node_shutdown", _OTHER, "Node shut down"
    """The pod was stopped or rejected during a graceful node shutdown"""
    NODE_LOST = "node_lost", _OTHER, "Node lost"
    """`NodeLost`, or the pod was deleted because its node is gone"""
    KUBELET_ADMISSION = "kubelet_admission", _OTHER, "Rejected by the kubelet"
    """`OutOfcpu`, `OutOfmemory`, `UnexpectedAdmissionError` or another rejection by the kubelet"""
    KUBELET_PREEMPTION = "kubelet_preemption", _OTHER, "Preempted by the kubelet"
    """The kubelet stopped the pod to admit a critical pod"""
    PROBE_KILL = "probe_kill", _OTHER, "Killed after a failed probe"
    """Exit code 137 after a failed liveness or startup probe"""
    UNEXPLAINED_SIGKILL = "unexplained_sigkill", _OTHER, "Killed, cause unknown"
    """Exit code 137 with no sign of an OOM, a failed probe or a deletion"""
    UNEXPLAINED_EVICTION = "unexplained_eviction", _OTHER, "Evicted, cause unknown"
    """An eviction message that Inquest does not recognize, and no single pressure condition on the node"""
    CREATION_REFUSED = "creation_refused", _OTHER, "Pod creation refused", _WAIT
    """`FailedCreate` by a quota, a LimitRange or an admission check. `pod` is null"""
    RUNTIME_OOM = "runtime_oom", _OTHER, "Out of memory with no kernel kill"
    """A crashed container's last lines say that its heap, a GPU's memory or `/dev/shm` was full"""
    QUEUED = "queued", _SCHEDULER, "Waiting in a queue", _WAIT
    """Kueue, Volcano or coscheduling holds the whole job. `pod` may be null"""
    DEVICE_FAULT = "device_fault", _OTHER, "Device fault"
    """A node's allocatable devices fell, a device is marked as faulty, or a GPU reported an Xid. `pod` is null"""

    _row: tuple[Category, str, bool]

    def __new__(cls, value: str, category: Category = _OTHER, label: str = "", is_wait: bool = False) -> Self:
        cause = str.__new__(cls, value)
        cause._value_, cause._row = value, (category, label, is_wait)
        return cause

    @property
    def category(self) -> Category:
        return self._row[0] if self.is_known else _OTHER

    @property
    def label(self) -> str:
        return self._row[1] if self.is_known else self.value

    @property
    def is_wait(self) -> bool:
        return self.is_known and self._row[2]

    @property
    def severity(self) -> Severity | None:
        """Of its alerts, by default. With None, only a route that names the cause or its category sends one."""
        if self is Cause.RUNTIME_OOM:
            return _SEVERITIES[_OOM]
        return "warning" if self.is_wait else _SEVERITIES.get(self.category)


# An incident of these causes holds all the kills of one container, and `occurrences` counts them.
KILL_CAUSES = (
    *(cause for cause in Cause if cause.category is _OOM),
    *(Cause.PROBE_KILL, Cause.UNEXPLAINED_SIGKILL, Cause.RUNTIME_OOM),
)
# The 0.1.0 client fails on a cause that it does not know, so programs get these only if they ask for them.
OPT_IN_CAUSES = tuple(Cause)[tuple(Cause).index(Cause.CREATION_REFUSED) + 1 :]


class Certainty(OpenEnum):
    REPORTED = "reported"
    INFERRED = "inferred"
    UNCERTAIN = "uncertain"
