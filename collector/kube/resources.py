"""The kinds of object that are watched. A row here adds one to the watcher, to recordings and to dumps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import msgspec

from collector.kube.decoding import Decoder
from collector.kube.event import Event
from collector.kube.meta import Owned
from collector.kube.node import Node
from collector.kube.pod import Pod

Object = Pod | Event | Node | Owned
T = TypeVar("T", bound=Object)


class WatchEvent(msgspec.Struct, Generic[T], gc=False):
    type: str
    object: T


@dataclass(frozen=True)
class Resource:
    name: str
    kind: str
    api_version: str
    view: type[Object]
    namespaced: bool = True

    @property
    def metadata_only(self) -> bool:
        return self.view is Owned

    @cached_property
    def decoder(self) -> Decoder[WatchEvent[Object]]:
        return Decoder(WatchEvent[self.view])  # type: ignore[name-defined]

    def path(self, namespace: str | None = None) -> str:
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}/{self.api_version}{scope}/{self.name}"


PODS = Resource("pods", "Pod", "v1", Pod)
EVENTS = Resource("events", "Event", "v1", Event)
NODES = Resource("nodes", "Node", "v1", Node, namespaced=False)
REPLICA_SETS = Resource("replicasets", "ReplicaSet", "apps/v1", Owned)
JOBS = Resource("jobs", "Job", "batch/v1", Owned)

RESOURCES = (PODS, EVENTS, NODES, REPLICA_SETS, JOBS)
BY_NAME = {resource.name: resource for resource in RESOURCES}
BY_KIND = {resource.kind: resource for resource in RESOURCES}
