"""Picks the evictions and cordons out of audit events. Dry runs, failures and all other requests are dropped."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from collector.kube.audit import CORDON, EVICT, REFUSED, UNCORDON, AuditRequest
from collector.kube.decoding import Unreadable, parse_json
from collector.kube.meta import to_utc
from collector.sources.audit.wrappings import Event, events_in, field
from collector.util import humanize
from collector.util.text import without_escapes

_MAX_NAME = 253
_OBJECT = re.compile(rb'\{ ?(""|\\"|")')
_CLIENT = re.compile(r"[\w-]{1,63}")
_BUDGET = re.compile(r"The disruption budget ([a-z0-9.-]{1,253}) needs")
_ABOUT_BUDGETS = re.compile(r"pod's disruption budget|more than one PodDisruptionBudget")


def looks_like_entry(line: bytes) -> bool:
    return b"auditID" in line or b"protoPayload" in line or b"AuditId" in line


def events_on(line: bytes) -> list[Event]:
    """The AWS CLI's text has a page of events on one line, with tabs between them."""
    documents = filter(looks_like_entry, line.split(b"\t"))
    if not (events := [event for text in documents for event in events_in(_document_in(text))]):
        raise Unreadable("not an audit event")
    return events


def _document_in(text: bytes) -> Any:
    """Log tools put a time, labels or columns around the JSON, or quote it for CSV or for a JSON list."""
    if b"\x1b" in text:
        text = without_escapes(text.decode(errors="replace")).encode()
    start = _OBJECT.search(text)
    text = text[start.start() if start else 0 : text.rfind(b"}") + 1]
    if start and start[1] == b'""':
        return parse_json(text.replace(b'""', b'"'))
    return parse_json(b'"%s"' % text if start and start[1] == b'\\"' else text)


def requests_on(line: bytes) -> list[AuditRequest]:
    """Almost every line of a busy log is about something else, and is not parsed."""
    if b"eviction" not in line and b"unschedulable" not in line:
        return []
    return list(filter(None, map(request_of, events_on(line))))


def request_of(event: Event) -> AuditRequest | None:
    if event.get("stage") != "ResponseComplete" or "dryRun=" in str(event.get("requestURI")):
        return None
    subject, body, status = event.get("objectRef"), event.get("requestObject"), event.get("responseStatus")
    is_done = field(status, "code") in (200, 201, 202)
    match event.get("verb"), field(subject, "resource"), field(subject, "subresource") or "":
        # `kubectl drain --dry-run=server` says so only in the body.
        case "create", "pods", "eviction" if not field(body, "deleteOptions", "dryRun"):
            action = EVICT if is_done else REFUSED if _ABOUT_BUDGETS.search(str(field(status, "message"))) else None
        case "patch", "nodes", "" if is_done:
            action = _change_of_cordon(body)
        case _:
            return None
    if action is None:
        return None
    received_at, completed_at = _time(event.get("requestReceivedTimestamp")), _time(event.get("stageTimestamp"))
    name, user = _text(field(subject, "name")), _text(field(event, "user", "username"))
    namespace = _text(field(subject, "namespace")) if action in (EVICT, REFUSED) else ""
    if not ((start := received_at or completed_at) and name and user and (namespace or action in (CORDON, UNCORDON))):
        raise Unreadable("an audit event lacks its time, its user or its object's name")
    client, budget = _CLIENT.match(_text(event.get("userAgent"))), _BUDGET.search(str(field(status, "details")))
    return AuditRequest(
        received_at=start,
        completed_at=max(start, completed_at or start),
        action=action,
        namespace=namespace,
        name=name,
        user=user,
        impersonated_user=_text(field(event, "impersonatedUser", "username")),
        client=client[0] if client else "",
        uid=_text(field(body, "deleteOptions", "preconditions", "uid") or field(subject, "uid")),
        budget=budget[1] if budget else "",
    )


def _change_of_cordon(patch: Any) -> str | None:
    if isinstance(patch, list):
        steps = (step for step in patch if field(step, "path") == "/spec/unschedulable" and step.get("op") != "test")
        values = [step.get("value") for step in steps]
    else:
        spec = field(patch, "spec")
        values = [spec["unschedulable"]] if isinstance(spec, dict) and "unschedulable" in spec else []
    return (CORDON if values[-1] is True else UNCORDON) if values else None


def _time(value: Any) -> datetime | None:
    with suppress(ValueError):
        return to_utc(datetime.fromisoformat(str(value)))
    return None


def _text(value: Any) -> str:
    """Sentences put a user's name in double quotes, so the name must hold none."""
    text = humanize.printable(value[:_MAX_NAME]) if isinstance(value, str) else ""
    return text.replace('"', "'")[:_MAX_NAME]
