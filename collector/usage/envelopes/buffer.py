"""Buffers readings until they are stored. A large cluster has over a million, so they are kept compressed.

Rewriting a workload's record costs far more than adding a reading to it. A larger buffer therefore saves CPU.
"""

import struct
import zlib
from array import array
from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

import msgspec

from collector.state.losses import USAGE, Losses
from collector.usage.envelopes.record import READING_WIDTH, Origin, UsageDelta, UsagePeriod, WorkloadKey
from collector.usage.envelopes.template import Template
from collector.util.compression import compress_small

# Above this count the oldest are dropped, which leaves a gap.
MAX_BUFFERED = 3_000_000
_TEMPLATE = msgspec.msgpack.Decoder(Template)
# One reading, with the same bytes as in `UsagePeriod.readings`.
READING = struct.Struct(f"{READING_WIDTH}q")
_CHUNK_BYTES = 24 * READING.size


class ReadingSource(msgspec.Struct, gc=False):
    """The pod that a reading comes from."""

    name: str
    template: bytes
    created_at: datetime
    origin: Origin

    def period_in(self, delta: UsageDelta, templates: dict[bytes, Template]) -> UsagePeriod:
        """`templates` caches the unpacked templates for this delta."""
        if (template := templates.get(self.template)) is None:
            template = templates[self.template] = unpack(self.template)
        if (key := (self.name, id(template), self.origin)) not in delta.periods:
            delta.periods[key] = UsagePeriod(self.name, template, self.created_at, self.origin)
        return delta.periods[key]


def pack(template: Template) -> bytes:
    return compress_small(msgspec.msgpack.encode(template))


def unpack(packed: bytes) -> Template:
    return _TEMPLATE.decode(zlib.decompress(packed))


@dataclass(slots=True)
class _Rows:
    first_added_at: datetime
    sources: list[ReadingSource] = field(default_factory=list)
    containers: "array[int]" = field(default_factory=lambda: array("H"))  # Indexes in the source's template.
    chunks: list[bytes] = field(default_factory=list)  # The earlier readings, compressed.
    readings: bytearray = field(default_factory=bytearray)


class ReadingBuffer:
    def __init__(self) -> None:
        self._workloads: OrderedDict[WorkloadKey, _Rows] = OrderedDict()  # The oldest first.
        self.size = 0
        self.losses = Losses(USAGE, "Some usage readings were dropped, because too many were waiting to be stored.")

    @property
    def waiting_since(self) -> datetime | None:
        return next((rows.first_added_at for rows in self._workloads.values()), None)

    def add(self, key: WorkloadKey, source: ReadingSource, container: int, reading: bytes, at: datetime) -> None:
        if (rows := self._workloads.get(key)) is None:
            rows = self._workloads[key] = _Rows(at)
        rows.containers.append(container)
        rows.sources.append(source)
        rows.readings += reading
        if len(rows.readings) >= _CHUNK_BYTES:
            rows.chunks.append(compress_small(bytes(rows.readings)))
            rows.readings.clear()
        self.size += 1
        if self.size > MAX_BUFFERED:
            _, dropped = self._workloads.popitem(last=False)
            self.size -= len(dropped.sources)
            self.losses.add(dropped.first_added_at, at)

    def due(self, before: datetime | None, limit: int) -> list[WorkloadKey]:
        """The workloads whose readings have waited longest. With `before`, only those that began to wait by then."""
        oldest = islice(self._workloads.items(), limit)
        return [key for key, rows in oldest if before is None or rows.first_added_at <= before]

    def take(self, keys: Collection[WorkloadKey]) -> list[UsageDelta]:
        taken = [_delta(key, self._workloads.pop(key)) for key in keys if key in self._workloads]
        self.size -= sum(delta.size for delta in taken)
        return taken


def _delta(key: WorkloadKey, rows: _Rows) -> UsageDelta:
    delta, templates = UsageDelta(key, size=len(rows.sources)), dict[bytes, Template]()
    targets: dict[tuple[int, int], array[int]] = {}
    readings = b"".join((*map(zlib.decompress, rows.chunks), rows.readings))
    starts = range(0, len(readings), READING.size)
    for source, container, start in zip(rows.sources, rows.containers, starts, strict=True):
        if (numbers := targets.get((id(source), container))) is None:
            period = source.period_in(delta, templates)
            name = period.template.containers[container].name
            numbers = targets[id(source), container] = period.readings.setdefault(name, array("q"))
        numbers.frombytes(readings[start : start + READING.size])
    return delta
