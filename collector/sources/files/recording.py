"""Reads and writes the lines of a recording: JSON Lines with one observation, its `at` and its `source` per line."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, assert_never, get_args

import msgspec

from collector import observations as obs
from collector.kube.availability import Unavailable
from collector.kube.decoding import Decoder, Unreadable, parse_json
from collector.kube.meta import View, to_utc
from collector.kube.resources import BY_NAME, Resource, find
from collector.observations import Change, Gap, KubeletConfigured, Listed, LogTail, Observation, Sampled, Tick
from collector.redaction.redactor import Redactor

if TYPE_CHECKING:
    from typing_extensions import TypeIs

# One row per type whose line is simply its fields, with the line's `source`. Free text needs a case in `write_line`.
SimpleObservation = (
    Annotated[Listed, "listed"]  # Written as it is.
    | Annotated[Unavailable, "unavailable"]
    | Annotated[LogTail, "log"]  # Redacted first.
    | Annotated[obs.XidSeen, "xid"]
    | Annotated[obs.Audited, "audit"]  # Redacted first.
)
_SIMPLE_SOURCES: dict[type, str] = dict(map(get_args, get_args(SimpleObservation)))


class _Line(msgspec.Struct):
    at: datetime
    source: str
    type: str = ""
    node: str = ""


class _ReplyLine(msgspec.Struct):
    object: msgspec.Raw


class _GapLine(msgspec.Struct):
    object: Gap


class _TypeMeta(View):
    kind: str = ""
    api_version: str = ""


class _TypedLine(msgspec.Struct):
    object: _TypeMeta


_TYPED_LINE = Decoder(_TypedLine)
_PLURALS = {resource.plural for resource in BY_NAME.values()}
_LINE, _GAP_LINE, _REPLY_LINE = Decoder(_Line), Decoder(_GapLine), msgspec.json.Decoder(_ReplyLine)
_SIMPLE_DECODERS: dict[str, Decoder[SimpleObservation]] = {name: Decoder(cls) for cls, name in _SIMPLE_SOURCES.items()}


def is_line(line: bytes) -> bool:
    try:
        return bool(_LINE.decode(line))
    except Unreadable:
        return False


def read_line(line: bytes) -> Observation:
    """A line from an unknown source becomes a Tick, because the line still shows that time has passed."""
    head = _LINE.decode(line)
    if (at := to_utc(head.at)) is None:
        raise Unreadable("the time in `at` is out of range")
    if head.type not in ("BOOKMARK", "ERROR") and (resource := _resource_of(head.source, line)):
        return Change.from_line(resource, line, at)
    if decoder := _SIMPLE_DECODERS.get(head.source):
        return msgspec.structs.replace(decoder.decode(line), at=at)
    match head.source:
        case "summary":
            return Sampled.from_reply(head.node, _kubelet_reply(line), at)
        case "configz":
            return KubeletConfigured.from_reply(head.node, _kubelet_reply(line), at)
        case "gap":
            gap = _GAP_LINE.decode(line).object
            return msgspec.structs.replace(gap, start=to_utc(gap.start) or at, end=to_utc(gap.end))
    return Tick(at)


def write_line(observation: Observation, redactor: Redactor) -> bytes:
    fields: dict[str, Any]
    match observation:
        case Change():
            manifest = redactor.manifest(observation.manifest())
            fields = {"source": observation.resource.name, "type": observation.type, "object": manifest}
        case Sampled():
            fields = {"source": "summary", "node": observation.sample.node, "object": parse_json(observation.reply)}
        case KubeletConfigured():
            fields = {"source": "configz", "node": observation.node, "object": {"kubeletconfig": observation.config}}
        case Gap():
            fields = {"source": "gap", "object": observation}
        case LogTail(text=text, missing=missing):
            fields = _simple_fields(observation) | {"text": redactor.tail(text), "missing": redactor.text(missing)}
        case obs.Audited(request=request):
            fields = _simple_fields(observation) | {"request": redactor.view(request)}
        case Tick() | obs.RecordedPeriod() | obs.TextObject() | obs.Described() | obs.Backfilled() | obs.UsageHistory():
            fields = {"source": "tick"}  # Only the time is kept. `inquest record` sees none of these except Tick.
        case _ if _is_simple(observation):
            fields = _simple_fields(observation)
        case _:
            assert_never(observation)
    return msgspec.json.encode({"at": observation.at, **fields}) + b"\n"


def _resource_of(source: str, line: bytes) -> Resource | None:
    """Another tool may name a custom resource by its plural alone. The object then says which group's it is."""
    if source in BY_NAME or source not in _PLURALS:
        return BY_NAME.get(source)
    item = _TYPED_LINE.decode(line).object
    return find(item.kind, item.api_version)


def _is_simple(observation: Observation) -> "TypeIs[SimpleObservation]":
    return type(observation) in _SIMPLE_SOURCES


def _simple_fields(observation: SimpleObservation) -> dict[str, Any]:
    return {"source": _SIMPLE_SOURCES[type(observation)], **msgspec.structs.asdict(observation)}


def _kubelet_reply(line: bytes) -> bytes:
    try:
        return bytes(_REPLY_LINE.decode(line).object)
    except (ValueError, RecursionError) as error:
        raise Unreadable(str(error)) from None
