import zlib

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.incidents.engine.investigator import Investigator
from collector.incidents.model.bundle import incident_id
from collector.incidents.model.causes import Cause
from collector.pipeline.pipeline import Pipeline
from collector.redaction.redactor import Redactor
from collector.store.db import tables
from collector.store.db.packing import compress_pieces, unpack
from collector.store.usage import large_records
from collector.store.usage.large_records import LargeRecords
from collector.store.writer import Writer
from collector.usage.envelopes import aggregation
from collector.usage.envelopes.record import UsageFailure, UsageRecord, WorkloadKey
from tests.support import crowds
from tests.support.objects import at

KEY = WorkloadKey("shop", "Deployment", "web")


def adding(*numbers):
    failures = {incident_id("test", str(n), ""): UsageFailure(cause=Cause.NODE_MEMORY, at=at(n)) for n in numbers}
    return lambda record: record.failures.update(failures)


def numbers_in(packed):
    return [int((failure.at - at(0)).total_seconds()) for failure in unpack(packed, UsageRecord).failures.values()]


@given(st.lists(st.lists(st.sampled_from([b"", b"abc" * 9, b"cab" * 20, b"x", b","])), max_size=4))
@settings(max_examples=50, deadline=None)
def test_reused_pieces_give_the_same_content_in_any_order(versions):
    known = {}
    for content in map(b",".join, versions):
        packed, known = compress_pieces(content, b",", known)
        assert zlib.decompress(packed) == content


def test_one_more_failure_decodes_nothing_and_compresses_at_most_one_new_piece():
    records = LargeRecords()
    first, packed = records.rewrite(KEY, None, adding(*range(1000)))
    before = set(map(id, (pieces := records._kept[KEY].pieces).values()))
    second, packed = records.rewrite(KEY, packed, adding(1000))
    new = [piece for piece in records._kept[KEY].pieces.values() if id(piece) not in before]
    assert (second is first, len(pieces) > 40, len(new) <= 1) == (True, True, True)
    assert zlib.decompress(packed) == msgspec.json.encode(second)


def test_a_change_that_was_rolled_back_is_forgotten():
    records = LargeRecords()
    _, stored = records.rewrite(KEY, None, adding(*range(300)))
    records.rewrite(KEY, stored, adding(300))
    assert numbers_in(records.rewrite(KEY, stored, adding(301))[1]) == [*range(300), 301]


def test_a_change_that_failed_halfway_is_forgotten():
    records = LargeRecords()
    _, stored = records.rewrite(KEY, None, adding(*range(300)))
    with pytest.raises(ZeroDivisionError):
        records.rewrite(KEY, stored, lambda record: adding(300)(record) or 1 / 0)
    assert numbers_in(records.rewrite(KEY, stored, adding(301))[1]) == [*range(300), 301]


def test_the_change_of_another_writer_is_kept():
    ours, theirs, stored = LargeRecords(), LargeRecords(), None
    for writer, numbers in ((ours, range(300)), (theirs, [300]), (ours, [301])):
        _, stored = writer.rewrite(KEY, stored, adding(*numbers))
    assert numbers_in(stored) == list(range(302))


def test_runs_come_from_the_kept_record_only_while_the_store_has_that_record():
    records = LargeRecords()
    _, stored = records.rewrite(KEY, None, adding(*range(300)))
    record, uncommitted = records.rewrite(KEY, stored, lambda record: record.runs.update({"web-1/app": []}))
    assert records.runs(KEY, uncommitted).runs is record.runs
    assert (records.runs(KEY, stored).runs, records.runs(KEY, None).runs) == ({}, {})


def test_only_a_few_records_stay_in_memory():
    records = LargeRecords()
    for name in "abcdef":
        records.rewrite(KEY._replace(name=name), None, adding(*range(10 if name == "f" else 200)))
    assert [key.name for key in records._kept] == list("bcde")


async def test_a_storm_stores_the_same_envelope_whether_or_not_its_record_is_kept(store, monkeypatch):
    monkeypatch.setattr(aggregation, "_MAX_FAILURES", 5)
    monkeypatch.setattr(aggregation, "_MAX_RECENT_FAILURES", 10)
    for cluster, least in (("kept", 1), ("decoded", 1000)):
        monkeypatch.setattr(large_records, "_MIN_FAILURES", least)
        await crowds.feed(
            Pipeline(Investigator(cluster, Redactor(), live=True), Writer(store)), crowds.eviction_loop(20)
        )
    one, other = (unpack(row.record, UsageRecord) for row in await store.fetch(tables.envelopes.select()))
    assert (one.versions, [*one.failures.values()]) == (other.versions, [*other.failures.values()])
    assert sum(failure.incidents for failure in one.failures.values()) == 20
