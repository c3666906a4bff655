"""The shortcuts that keep pod records small and cheap give the same records as the long way."""

import copy
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collector.kube import requests
from collector.kube.records import PodRecord, SharedParts
from collector.placement import inventory
from collector.placement.inventory import Inventory
from tests.support.objects import at, condition, deleting, killed, pod, seen

SIZE = {"cpu": "250m", "memory": "100Mi"}


def container(name="main", image="api:1", size=SIZE, **more):
    return {"name": name, "image": image, "resources": {"requests": size, "limits": size}, **more}


def conditions(*more, scheduled=("True", -60), ready=("True", -50)):
    named = (("PodScheduled", scheduled), ("Ready", ready))
    return {"conditions": [*(condition(kind, *state) for kind, state in named if state), *more]}


def running(size=SIZE):
    return {"containerStatuses": [{"name": "main", "state": {"running": {}}, "resources": {"requests": size}}]}


READY = pod(spec={"containers": [container()]}, **conditions(), **running())
NO_NEWS = {
    "nothing": ("status", {}),
    "version": ("metadata", {"resourceVersion": "12"}),
    "annotation": ("metadata", {"annotations": {"a": "b"}}),
    "token volume": ("spec", {"volumes": [{"name": "token", "projected": {}}]}),
    "ready again": ("status", conditions(ready=("True", -5))),
    "readiness gate": ("status", conditions(condition("example.com/registered", "True"))),
}
NEWS = {
    "name": ("metadata", {"name": "other"}),
    "namespace": ("metadata", {"namespace": "other"}),
    "creation": ("metadata", {"creationTimestamp": None}),
    "labels": ("metadata", {"labels": {"app": "api"}}),
    "owner": ("metadata", {"ownerReferences": [{"kind": "Job", "name": "api", "uid": "job"}]}),
    "deletion": ("metadata", deleting(0)),
    "node": ("spec", {"nodeName": "node-2"}),
    "no node": ("spec", {"nodeName": ""}),
    "image": ("spec", {"containers": [container(image="api:2")]}),
    "phase": ("status", {"phase": "Failed"}),
    "restart": ("status", {"containerStatuses": killed()}),
    "resize": ("status", running({"cpu": "2"})),
    "unready": ("status", conditions(ready=("False", 0))),
    "no readiness": ("status", conditions(ready=None)),
    "ready earlier": ("status", conditions(ready=("True", -55))),
    "bound earlier": ("status", conditions(scheduled=("True", -70))),
    "started earlier": ("status", conditions(scheduled=None) | {"startTime": "2026-01-01T00:00:00Z"}),
    "cancelled disruption": ("status", conditions(condition("DisruptionTarget", "False"))),
}
EDITS = NO_NEWS | NEWS


def edited(*names):
    manifest = copy.deepcopy(READY)
    for part, fields in map(EDITS.get, names):
        manifest[part] |= fields
    return manifest


@pytest.mark.parametrize("edit", EDITS)
def test_only_an_update_without_news_takes_the_shortcut(edit):
    _, record, _ = Inventory().add_pod((first := seen(READY)).object, first)
    assert record.is_still_ready_in(seen(edited(edit)).object) == (edit in NO_NEWS)


UPDATES = st.tuples(
    st.lists(st.sampled_from(sorted(EDITS)), max_size=2),
    st.integers(-1, 3),
    st.sampled_from(["MODIFIED"] * 6 + ["ADDED", "DELETED"]),
)


@given(st.lists(UPDATES, max_size=6))
def test_the_shortcut_changes_no_record(updates):
    changes, second = [seen(READY)], 0
    for names, step, kind in updates:
        changes.append(seen(edited(*names), second := second + step, kind))

    def results():
        own = Inventory()
        return [own.add_pod(change.object, change) for change in changes], own.changed_at

    with mock.patch.object(inventory, "_is_routine", return_value=False):
        expected = results()
    assert results() == expected


def shared(parts, **spec):
    return parts.share(PodRecord.of(seen(pod(spec=spec)).object, at(0)), None)


def test_unrelated_pods_share_the_parts_that_are_equal():
    parts, tolerations = SharedParts(), [{"key": "spot", "operator": "Exists"}]
    one, other = (shared(parts, containers=[container(image=image)], tolerations=tolerations) for image in "ab")
    assert [record.spec.containers[0].image for record in (one, other)] == ["a", "b"]
    assert one.spec.tolerations is other.spec.tolerations
    assert one.spec.containers[0].resources is other.spec.containers[0].resources
    assert one.requests is other.requests


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [container(), container("proxy")]}, 500),
        ({"initContainers": [container("proxy", restartPolicy="Always")]}, 500),
        ({"overhead": {"cpu": "10m"}}, 260),
        ({"resources": {"requests": {"cpu": "1"}}}, 1000),
    ],
)
def test_pods_share_their_requests_only_if_all_their_sizes_are_equal(spec, millicores):
    parts, usual = SharedParts(), {"containers": [container()], "initContainers": [container("proxy")]}
    assert shared(parts, **usual).requests["cpu"] == 250
    record = shared(parts, **(usual | spec))
    assert (record.requests["cpu"], record.requests) == (millicores, requests.effective(record.spec))
