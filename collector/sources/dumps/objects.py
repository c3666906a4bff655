"""Turns the objects of a dump into observations."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from collector.kube.decoding import Unreadable
from collector.kube.resources import BY_KIND
from collector.observations import Change
from collector.sources.dumps.items import MAX_DEPTH, Item, OverLimit

# For an object that mentions no time at all. A clock here would make each import of a file differ from the last.
UNDATED = datetime(1971, 1, 1, tzinfo=UTC)
_LOG_MARKER = re.compile(r"==== (START|END) logs for container \S+ of pod \S+ ====\r?\n?")
_WATCH_TYPES = ("ADDED", "MODIFIED", "DELETED")


def without_logs(chunks: Iterator[str]) -> Iterator[str]:
    """`kubectl cluster-info dump` prints containers' logs between its lists. No chunk ends inside a marker."""
    inside = False
    for chunk in chunks:
        at = 0
        for marker in _LOG_MARKER.finditer(chunk):
            if not inside:
                yield chunk[at : marker.start()]
            inside, at = marker[1] == "START", marker.end()
        if not inside:
            yield chunk[at:]


def kind_of(item: Item) -> str | None:
    """None where it is no Kubernetes object."""
    value = _unwrapped(item.value)[1]
    if not isinstance(value, dict):
        return None
    if isinstance(kind := value.get("kind"), str) and ("metadata" in value or "items" in value or kind == "Event"):
        return kind
    if "metadata" not in value:
        return None
    # The items of the API server's own lists have no kind, and YAML puts the list's after them.
    if isinstance(item.list_kind, str) and item.list_kind != "List":
        return item.list_kind.removesuffix("List")
    return _kind_by_shape(value)


def change_of(item: Item) -> Change | None:
    """None for a kind that says nothing of a pod's failure."""
    change_type, value = _unwrapped(item.value)
    resource = BY_KIND.get(kind_of(item) or "")
    if resource is None:
        return None
    # Other projects have a kind Job or Node of their own.
    group = str(value.get("apiVersion") or "").rpartition("/")[0]
    if group not in ("", "extensions", "events.k8s.io", resource.api_version.rpartition("/")[0]):
        return None
    _check_depth(value)
    change = Change.from_line(resource, json.dumps({"type": change_type, "object": value}).encode(), UNDATED)
    if resource.kind != "Event" and not change.object.metadata.name:
        raise Unreadable("it has no name")
    # A dump does not say when it was made, but it is no older than the newest time in it.
    change.at, change.dumped = change.object.latest_time() or UNDATED, True
    return change


def _unwrapped(value: Any) -> tuple[str, Any]:
    """`kubectl get --watch --output-watch-events` wraps each object."""
    if isinstance(value, dict) and value.get("type") in _WATCH_TYPES and "object" in value:
        return value["type"], value["object"]
    return "ADDED", value


def _kind_by_shape(value: dict[str, Any]) -> str | None:
    spec, status = (part if isinstance(part := value.get(name), dict) else {} for name in ("spec", "status"))
    if "involvedObject" in value or "regarding" in value:
        return "Event"
    if "containers" in spec:
        return "Pod"
    if "nodeInfo" in status or "allocatable" in status:
        return "Node"
    return "Unknown" if isinstance(value["metadata"], dict) and "uid" in value["metadata"] else None


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [child for each in children for child in each if isinstance(child, dict | list)]):
            return
    raise OverLimit(f"it nests more than {MAX_DEPTH} deep")
