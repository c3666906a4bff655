import random
from array import array

import pytest

from collector.redaction.redactor import Redactor
from collector.usage.envelopes.aggregation import aggregate
from collector.usage.envelopes.buffer import READING, ReadingBuffer, ReadingSource, pack
from collector.usage.envelopes.record import RUNNING, STOPPING, UNKNOWN, UNREADY, UsageRecord
from collector.usage.envelopes.template import of_manifest
from tests.support.objects import MI, at
from tests.support.usage import WEB

TEMPLATE = pack(of_manifest({"kind": "Pod", "spec": {"containers": [{"name": "main"}, {"name": "proxy"}]}}, Redactor()))
START = int(at(0).timestamp())


def source(name):
    return ReadingSource(name, TEMPLATE, at(0), "kubelet")


def record_of(*batches):
    record, buffer, pod = UsageRecord(), ReadingBuffer(), source("web-1")
    for batch in batches:
        for reading in batch:
            buffer.add(WEB, pod, 0, READING.pack(*reading), at(0))
        (delta,) = buffer.take([WEB])
        aggregate(record, delta, str)
    return record


@pytest.mark.parametrize("count", [23, 24, 25, 100])
def test_the_buffer_gives_back_compressed_readings_in_order(count):
    buffer, pod = ReadingBuffer(), source("web-1")
    readings = [(number, 0, 0, UNKNOWN, 2**59 + number, 7) for number in range(count)]
    for reading in readings:
        buffer.add(WEB, pod, 0, READING.pack(*reading), at(0))
    (period,) = buffer.take([WEB])[0].periods.values()
    assert list(period.readings["main"]) == [value for reading in readings for value in reading]


def test_the_buffer_keeps_the_readings_of_each_pod_and_container_apart():
    buffer, pods = ReadingBuffer(), [source("web-1"), source("web-2")]
    for number in range(8):
        buffer.add(WEB, pods[number % 2], number // 2 % 2, READING.pack(number, 0, 0, UNKNOWN, 2**59, 0), at(0))
    (delta,) = buffer.take([WEB])
    assert (delta.size, buffer.size) == (8, 0)
    assert {
        (period.pod, name): found for period in delta.periods.values() for name, found in period.readings.items()
    } == {
        key: array("q", [first, 0, 0, UNKNOWN, 2**59, 0, first + 4, 0, 0, UNKNOWN, 2**59, 0])
        for first, key in enumerate([("web-1", "main"), ("web-2", "main"), ("web-1", "proxy"), ("web-2", "proxy")])
    }


def test_a_reading_stands_for_the_time_since_the_one_before_unless_that_is_long_ago():
    seconds = [1000, 1030, 1030, 1330, 1631, 1641]
    record = record_of([(START + second, START, RUNNING, 100, MI, UNKNOWN) for second in seconds])
    usage = record.versions[0].containers["main"]
    assert usage.window == [(START + 990, START + 1330), (START + 1621, START + 1641)]
    assert (usage.samples, usage.observed_seconds, usage.resources["memory"].steady.total) == (5, 360, 360)
    assert set(usage.resources) == {"cpu", "memory"}


@pytest.mark.parametrize("seed", range(5))
def test_the_record_does_not_depend_on_how_readings_are_batched(seed):
    pick, readings, second, started = random.Random(seed).choice, [], START, START
    for _ in range(100):
        second += pick([10] * 20 + [60, 300, 301, 700])
        started = pick([started] * 40 + [second - 5])
        state = pick([RUNNING] * 10 + [UNREADY, STOPPING])
        readings.append((second, started, state, pick([UNKNOWN, 10, 20, 900]), pick([100, 110, 500]) * MI, UNKNOWN))
    whole, apart = record_of(readings), record_of(*([reading] for reading in readings))
    assert (whole.versions, whole.tracks) == (apart.versions, apart.tracks)
    assert record_of(readings, readings).versions == whole.versions
