"""Finds the audit events in a document: a plain event, an EventList, or what a cloud or a log store exports."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from collector.kube.decoding import Unreadable, parse_json

Event = dict[str, Any]

_LISTS = ("items", "events", "logEvents", "results", "records", "entries", "hits")
# These hold the next layer, often as a string of JSON. `value` is a cell of CloudWatch Logs Insights.
_WRAPPERS = ("message", "@message", "value", "properties", "log", "log_s")
_WRAPPERS_OF_LOG_STORES = ("MESSAGE", "line", "_source", "result", "_raw")  # journald, Loki, Elasticsearch and Splunk.
_MAX_LAYERS = 8
# The columns of the tables AKSAudit and AKSAuditAdmin. The Azure CLI prints an object as a string of JSON.
_AKS_TEXTS = {
    "Stage": "stage",
    "Verb": "verb",
    "RequestUri": "requestURI",
    "UserAgent": "userAgent",
    "RequestReceivedTime": "requestReceivedTimestamp",
    "StageReceivedTime": "stageTimestamp",
}
_AKS_OBJECTS = {
    "User": "user",
    "ObjectRef": "objectRef",
    "ResponseStatus": "responseStatus",
    "RequestObject": "requestObject",
}
_GKE_METHODS = {"io.k8s.core.v1.pods.eviction.create": "create", "io.k8s.core.v1.nodes.patch": "patch"}
_GKE_NAME = re.compile(r"(?:namespaces/([^/]{1,63})/pods|\bnodes)/([^/]{1,253})")
# GKE gives gRPC's codes, and leaves out a 0.
_HTTP_CODES = {0: 200, 8: 429}


def events_in(value: Any, layers: int = _MAX_LAYERS) -> Iterator[Event]:
    """Yields nothing for any other document, such as a Kubernetes object."""
    if not layers:
        return
    if isinstance(value, str):
        if "auditID" in value:
            yield from events_in(_parsed(value), layers - 1)
    elif isinstance(value, list):
        for item in value:
            yield from events_in(item, layers - 1)
    elif not isinstance(value, dict):
        return
    elif "auditID" in value:
        yield value
    elif "AuditId" in value:
        texts = {name: value.get(column) for column, name in _AKS_TEXTS.items()}
        yield texts | {name: _parsed(value.get(column)) for column, name in _AKS_OBJECTS.items()}
    elif "protoPayload" in value:
        yield _from_gke(value)
    elif "metadata" not in value or value.get("kind") == "EventList":
        for key in filter(value.__contains__, (*_LISTS, *_WRAPPERS, *_WRAPPERS_OF_LOG_STORES)):
            yield from events_in(value[key], layers - 1)


def field(value: Any, *path: str) -> Any:
    """None if any step is missing, or is not an object."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _from_gke(entry: dict[str, Any]) -> Event:
    payload = entry["protoPayload"]
    verb = _GKE_METHODS.get(str(field(payload, "methodName")))
    if not verb or not (named := _GKE_NAME.search(str(field(payload, "resourceName")))):
        return {"auditID": entry.get("insertId"), "requestReceivedTimestamp": entry.get("timestamp")}
    is_unfinished = field(entry, "operation", "first") and not field(entry, "operation", "last")
    status, code = field(payload, "response"), field(payload, "status", "code") or 0
    if not field(status, "code"):
        http_code = _HTTP_CODES.get(code, code) if isinstance(code, int) else None
        status = {"code": http_code, "message": field(payload, "status", "message")}
    subject = {"resource": "pods", "subresource": "eviction"} if verb == "create" else {"resource": "nodes"}
    return {
        "stage": "RequestReceived" if is_unfinished else "ResponseComplete",
        "verb": verb,
        "objectRef": {**subject, "namespace": named[1], "name": named[2]},
        "user": {"username": field(payload, "authenticationInfo", "principalEmail")},
        "impersonatedUser": {"username": field(payload, "authenticationInfo", "authoritySelector")},
        "userAgent": field(payload, "requestMetadata", "callerSuppliedUserAgent"),
        "requestObject": field(payload, "request"),
        "responseStatus": status,
        "requestReceivedTimestamp": entry.get("timestamp"),
    }


def _parsed(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    with suppress(Unreadable):
        return parse_json(value.encode(errors="replace"))
    return None
