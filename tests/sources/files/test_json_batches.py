"""A large List is decoded in batches, which must give what reading one item at a time gives."""

import json

import pytest

from collector.sources.files import entries, inputs
from collector.sources.files.dumps import batches, json_items
from collector.sources.files.size_limits import MAX_DEPTH
from collector.util import text as text_files
from collector.util.errors import InquestError

ODD = '"odd"'


def pod(number, **metadata):
    return {"kind": "Pod", "metadata": {"name": f"pod-{number}", "uid": f"uid-{number}", **metadata}}


def dump(item, indent=None, kind="List"):
    items = [item if number == 20 else pod(number) for number in range(40)]
    return json.dumps({"kind": kind, "items": items}, indent=indent, separators=(",", ":"))


@pytest.fixture
def compare(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(text_files, "CHUNK_SIZE", 700)
    monkeypatch.setattr(json_items, "_MIN_BATCH", 200)
    monkeypatch.setattr(json_items, "_MAX_BATCH", 20_000)
    decode, decoded, path = batches.decode, [], tmp_path / "dump.json"

    def counting_decode(*arguments):
        items = decode(*arguments)
        decoded.extend(item for item in items if isinstance(item, batches.DecodedItem))
        return items

    monkeypatch.setattr(batches, "decode", counting_decode)

    def read(whole_items):
        monkeypatch.setattr(entries, "_MAX_POD_CANDIDATES", whole_items)
        caplog.clear()
        decoded.clear()
        found = []
        try:
            for change in inputs.observations(inputs.find([path])):
                found.append((change.at, change.type, change.dumped, change.object, change.manifest()))
        except InquestError as error:
            found.append(str(error))
        return found, caplog.messages

    def compare(text):
        path.write_text(text)
        one_at_a_time = read(1000)
        assert not decoded
        assert read(1) == one_at_a_time
        assert len(decoded) > 5
        return one_at_a_time[0]

    return compare


@pytest.mark.parametrize("indent", [None, 4])
@pytest.mark.parametrize(
    "odd",
    [
        *("1.5", "NaN", str(2**64), "9" * 5000, '"\\ud800"', '"a\tb"', '"\\x"', '"\\u003c\N{SNOWMAN}"', "01", "oops"),
        *('{"a":1,"a":2}', "[" + ",".join(['{"kind":"Pod"}'] * 50) + "]", '"' + "a" * 3000 + '"', '1}],"a":[{'),
        *("[" * depth + "]" * depth for depth in (MAX_DEPTH - 3, MAX_DEPTH - 2, MAX_DEPTH - 1, 5000)),
        '["]]]",' * MAX_DEPTH + "1" + "]" * MAX_DEPTH,
    ],
    ids=lambda odd: f"{odd[:10]!a}-{len(odd)}",
)
def test_an_odd_value_gives_the_same_objects_and_errors(compare, indent, odd):
    compare(dump(pod(20) | {"extra": "odd"}, indent).replace(ODD, odd))


@pytest.mark.parametrize("kind", ["List", "PodList"])
@pytest.mark.parametrize(
    "item",
    [
        *(5, None, {}, {"kind": "Pod"}, {"kind": "Pod", "metadata": {}}, {"kind": "Pod", "metadata": None}),
        *(pod(20) | {"kind": kind} for kind in ("ConfigMap", "Node", "", None)),
        *(pod(20) | {"apiVersion": version} for version in ("v1", "example.com/v1", 1)),
        *(pod(20, uid=uid) for uid in ("<redacted>", "uid-19", "uid-2", "", 7, None)),
        pod(20, name="<pod>", uid="xxx", ownerReferences=[{"kind": "Job", "uid": "xxx"}]),
        pod(20, labels={"a": 1}, creationTimestamp="2026-03-01T12:00:00Z"),
        pod(20) | {"spec": "damaged"},
        pod(20) | {"type": "DELETED", "object": pod(99)},
        {"metadata": {"name": "no-kind"}, "spec": {"containers": []}},
        {"kind": "Event", "involvedObject": {"kind": "Pod", "name": "other", "uid": "uid-19"}, "metadata": {}},
        {"kind": "Event", "regarding": {"kind": "Pod", "name": "pod-19", "uid": "uid-19"}, "metadata": {"uid": "***"}},
    ],
)
def test_an_odd_item_is_repaired_or_reported_in_the_same_way(compare, item, kind):
    compare(dump(item, kind=kind))


def test_a_list_that_is_cut_gives_every_whole_item(compare):
    text = dump(pod(20), 4)
    for cut in range(len(text) // 2, len(text) // 2 + 150, 3):
        assert len(compare(text[:cut])) == text[:cut].count("\n        }")


def test_a_warning_between_indented_chunks_is_skipped(compare):
    lines = dump(pod(20), 4).split("\n")
    lines.insert(len(lines) // 2, "Warning: v1 Endpoints is deprecated")
    assert len(compare("\n".join(lines))) == 40
