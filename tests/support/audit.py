"""Entries of an audit log, in the form that the lab's API server writes them."""

import json

from collector.observations import Audited
from collector.sources.audit.entries import request_of
from tests.support.objects import at

KUBECTL = "kubectl/v1.34.3 (linux/amd64) kubernetes/df11db1"


def entry(user, when, verb, subject, status, body, *, agent=KUBECTL, **more):
    return {
        "kind": "Event",
        "apiVersion": "audit.k8s.io/v1",
        "auditID": f"{user}-{when}",
        "stage": "ResponseComplete",
        "verb": verb,
        "user": {"username": user},
        "userAgent": agent,
        "objectRef": subject,
        "responseStatus": status,
        "requestObject": body,
        "requestReceivedTimestamp": at(when).isoformat(),
        "stageTimestamp": at(when + 0.05).isoformat(),
        **more,
    }


def eviction(user="alice", when=0.2, *, name="api", status=None, options=None, **more):
    subject = {"resource": "pods", "namespace": "shop", "name": name, "subresource": "eviction"}
    return entry(user, when, "create", subject, status or {"code": 201}, {"deleteOptions": options or {}}, **more)


def refusal(user="alice", when=0.2, **more):
    status = {
        "code": 429,
        "message": "Cannot evict pod as it would violate the pod's disruption budget.",
        "details": {"causes": [{"message": "The disruption budget web needs 1 healthy pods and has 1 currently"}]},
    }
    return eviction(user, when, status=status, **more)


def cordon(user="alice", when=-5, value=True):
    subject = {"resource": "nodes", "name": "node-1"}
    return entry(user, when, "patch", subject, {"code": 200}, {"spec": {"unschedulable": value}})


def audited(*entries):
    return [Audited(request.completed_at, request) for request in map(request_of, entries) if request]


def as_lines(*documents):
    return "".join(f"{json.dumps(document)}\n" for document in documents)
