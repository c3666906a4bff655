"""Saves most of the work of reading and rewriting a large usage record.

In a storm, a workload's record lists thousands of failures, and each commit changes a few of them.
"""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from collector.store.db.packing import compress_pieces, pack, unpack
from collector.usage.envelopes.recall import RunsOnly
from collector.usage.envelopes.record import UsageRecord, WorkloadKey

_MIN_FAILURES = 200
_MAX_KEPT = 4  # Each takes up to a few MiB.
# Failures are listed by incident id, and one id in 16 begins with 0. A change alters only the piece that it is in.
_SEPARATOR = b'},"0'


class _Kept(NamedTuple):
    packed: bytes
    record: UsageRecord
    pieces: dict[bytes, bytes]


class LargeRecords:
    """The large records that were packed last."""

    def __init__(self) -> None:
        self._kept: dict[WorkloadKey, _Kept] = {}

    def runs(self, key: WorkloadKey, stored: bytes | None) -> RunsOnly:
        if (kept := self._kept.get(key)) and kept.packed == stored:
            return RunsOnly(kept.record.runs)
        return unpack(stored, RunsOnly) if stored else RunsOnly()

    def rewrite(
        self, key: WorkloadKey, stored: bytes | None, change: Callable[[UsageRecord], None]
    ) -> tuple[UsageRecord, bytes]:
        """Returns the changed record, and that record packed."""
        kept = self._kept.pop(key, None)
        # The store has other bytes after a rollback, or if another process wrote the record.
        if kept and kept.packed == stored:
            record = kept.record
        else:
            record = unpack(stored, UsageRecord) if stored else UsageRecord()
        change(record)
        if len(record.failures) < _MIN_FAILURES:
            return record, pack(record)
        packed, pieces = compress_pieces(msgspec.json.encode(record), _SEPARATOR, kept.pieces if kept else {})
        self._kept = dict([*self._kept.items(), (key, _Kept(packed, record, pieces))][-_MAX_KEPT:])
        return record, packed
