"""Derives the lists and watches of a run from the watched kinds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from collector.kube.resources import (
    EVENTS,
    FOR_CONTEXT,
    FOR_INCIDENTS,
    FOR_PLACEMENT,
    FOR_QUEUES,
    NODES,
    PODS,
    Resource,
)
from collector.kubeclient.api import JSON

# No object has this name, so the server has nothing to send.
NO_OBJECT = "metadata.name=inquest-preflight"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"
_METADATA_WATCH = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"


@dataclass(frozen=True)
class Stream:
    """The objects of one kind, in one namespace or in all."""

    resource: Resource
    namespace: str | None = None
    field_selector: str | None = None
    if_forbidden: str | None = None  # What the user loses without the stream. None if the stream is required.

    @cached_property
    def name(self) -> str:
        return "/".join(filter(None, (self.resource.name, self.namespace, self.field_selector)))

    @property
    def component(self) -> str:
        return f"watch {self.name}"

    @property
    def description(self) -> str:
        kind = "node events" if self.field_selector else self.resource.name
        return f"{kind} in {self.namespace}" if self.namespace else kind

    @property
    def path(self) -> str:
        return self.resource.path(self.namespace)

    @property
    def is_probed(self) -> bool:
        """Only the streams that show failures are probed for stalls."""
        return self.resource in (PODS, EVENTS, NODES)

    def query(self, **parameters: str) -> dict[str, str]:
        return {**parameters, "fieldSelector": self.field_selector} if self.field_selector else parameters

    def accept(self, *, watch: bool) -> str:
        if not self.resource.metadata_only:
            return JSON
        return _METADATA_WATCH if watch else METADATA_LIST


def name_selector(name: str) -> str:
    """A field selector for one object. The name may come from an event, which can hold any text."""
    return "metadata.name=" + name.translate({ord(sign): f"\\{sign}" for sign in "\\,="})


def streams_for(namespaces: Sequence[str]) -> list[Stream]:
    def stream(resource: Resource, namespace: str | None) -> Stream:
        return Stream(resource, namespace if resource.namespaced else None, if_forbidden=resource.purpose.if_forbidden)

    scopes: Sequence[str | None] = sorted(set(namespaces)) or [None]
    # A Role cannot grant nodes, so they are optional with --namespace.
    streams = [stream(NODES, None) if namespaces else Stream(NODES)]
    if namespaces and "default" not in namespaces:
        if_forbidden = "events such as SystemOOM are missing"
        streams.append(Stream(EVENTS, "default", "involvedObject.kind=Node", if_forbidden))
    streams += (stream(resource, scope) for resource in (*FOR_PLACEMENT, *FOR_CONTEXT, *FOR_QUEUES) for scope in scopes)
    streams += (stream(resource, scope) for scope in scopes for resource in (*FOR_INCIDENTS, EVENTS, PODS))
    return list(dict.fromkeys(streams))  # A cluster-scoped kind needs only one stream.
