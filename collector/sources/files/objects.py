"""Turns the objects of a dump into observations."""

import json
from datetime import UTC, datetime
from typing import Any

import orjson

from collector.kube.decoding import Unreadable, parse_json
from collector.kube.resources import find
from collector.observations import Change
from collector.sources.files.items import Item
from collector.sources.files.size_limits import MAX_DEPTH, TOO_DEEP, OverLimit

# The date of an object that has no timestamp. The current time would make two imports of one file differ.
UNDATED = datetime(1971, 1, 1, tzinfo=UTC)
_ORJSON_DEPTH = 255
_WATCH_TYPES = ("ADDED", "MODIFIED", "DELETED")


def kind_of(item: Item) -> str | None:
    """Returns None if the item is not a Kubernetes object."""
    value = unwrap_watch_event(item.value)[1]
    if not isinstance(value, dict):
        return None
    if isinstance(kind := value.get("kind"), str) and ("metadata" in value or "items" in value or kind == "Event"):
        return kind
    if "metadata" not in value:
        return None
    kind = kind_in_list(item.list_kind)
    # YAML puts the list's kind after the items.
    return _kind_by_shape(value) if kind is None else kind


def kind_in_list(list_kind: Any) -> str | None:
    """The items of the API server's own lists have no kind."""
    return list_kind.removesuffix("List") if isinstance(list_kind, str) and list_kind != "List" else None


def change_of(item: Item) -> Change | None:
    """Returns None for a kind that Inquest does not use."""
    change_type, value = unwrap_watch_event(item.value)
    kind = kind_of(item)
    if not (kind and (resource := find(kind, str(value.get("apiVersion") or "")))):
        return None
    return as_dumped(Change.from_line(resource, _encode({"type": change_type, "object": value}), UNDATED))


def as_dumped(change: Change) -> Change:
    if change.resource.kind != "Event" and not change.object.metadata.name:
        raise Unreadable("metadata.name is missing")
    # A dump has no date of its own, but cannot be older than the object's newest timestamp.
    change.at, change.dumped = change.object.latest_time() or UNDATED, True
    return change


def without_lone_surrogates(value: Any) -> Any:
    """JSON can escape a lone surrogate, but UTF-8 cannot encode one."""
    return parse_json(_encode(value))


def identity_of(item: Item) -> str:
    value = unwrap_watch_event(item.value)[1]
    metadata = value["metadata"] if isinstance(value.get("metadata"), dict) else {}
    parts = (value.get("kind"), *map(metadata.get, ("namespace", "name", "uid", "resourceVersion")))
    return "/".join(str(part) for part in parts if isinstance(part, str | int))


def unwrap_watch_event(value: Any) -> tuple[str, Any]:
    """`kubectl get --watch --output-watch-events` wraps each object. Returns the event type and the object."""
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


def _encode(value: Any) -> bytes:
    """Wraps the value in lists so that orjson's depth limit enforces MAX_DEPTH. A walk would cost more than parsing."""
    wrapped, wrappers = value, _ORJSON_DEPTH - MAX_DEPTH
    for _ in range(wrappers):
        wrapped = [wrapped]
    try:
        return orjson.dumps(wrapped)[wrappers:-wrappers]
    except orjson.JSONEncodeError:
        # orjson also refuses a lone surrogate or a huge integer, and such an object is still usable.
        _check_depth(value)
        return json.dumps(value).encode()


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        children = (parent.values() if isinstance(parent, dict) else parent for parent in level)
        if not (level := [child for siblings in children for child in siblings if isinstance(child, dict | list)]):
            return
    raise OverLimit(TOO_DEEP)
