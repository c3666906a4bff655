"""The pod that caused a node's shortage is named only if the evidence leaves no doubt."""

import pytest

from collector.privacy.namespace_filter import filter_incident
from collector.reports import caused_by, charts
from tests.privacy.support import anonymized, as_json, bundles_of, only
from tests.support import cases
from tests.support.objects import MI, Investigation, event, pod, seen
from tests.support.scenes import Scene, ScenePod, evicted, ramp
from tests.support.shortages import hog, node_oom, node_oom_by_another_namespace


def main_charts(bundle):
    return [chart.name for chart in charts.curves(bundle)[0]]


def test_the_culprit_of_a_nodes_oom_is_in_the_summary_and_is_charted_beside_the_node():
    bundle = node_oom(hog())
    assert bundle.summary.endswith("Pod shop/hog caused the shortage: it used 890Mi, with a request of 100Mi.")
    assert caused_by.sentence(bundle) == (
        "Pod shop/hog of Deployment/etl in shop, which used 890Mi with a request of 100Mi."
    )
    assert [value for _, value in bundle.culprit.points[::12]] == [100 * MI, 890 * MI]
    node, culprit = charts.curves(bundle)[0][:2]
    assert (node.name, culprit.name, culprit.threshold.label) == (
        "memory.available",
        "culprit shop/hog",
        "request 100Mi",
    )
    assert node.frame.period == culprit.frame.period


@pytest.mark.parametrize(
    ("neighbours", "node", "answer"),
    [
        pytest.param([hog("a", 450), hog("b", 440)], {}, "Not certain", id="two grew alike"),
        pytest.param([hog(request=900)], {}, "Not certain", id="within its request"),
        pytest.param([hog(peak=120)], {"daemon": ramp(50, 820)}, "Something on node node-1 outside", id="a daemon"),
        pytest.param([hog(peak=400)], {"daemon": ramp(50, 540)}, "Not certain", id="a daemon took more"),
        pytest.param([hog(peak=300)], {}, "Not known", id="between two samples"),
    ],
)
def test_no_culprit_is_named_while_there_is_doubt(neighbours, node, answer):
    bundle = node_oom(*neighbours, **node)
    assert (bundle.cause, bundle.culprit, "caused the shortage:" in bundle.summary) == ("node_memory", None, False)
    assert caused_by.sentence(bundle).startswith(answer)


def test_the_pod_that_grew_is_the_culprit_and_not_a_larger_one_that_stayed_within_its_request():
    bundle = node_oom(ScenePod("database", 500, request=500), hog(peak=390))
    assert (bundle.oom.top_consumer.name, bundle.culprit.name) == ("database", "hog")


@pytest.mark.parametrize(
    ("case", "culprit", "shown"),
    [
        ("oom-without-limit", "join", ["allocatableMemory.available", "culprit etl/join"]),
        ("kernel-all-pods-together", "join", ["allocatableMemory.available", "culprit etl/join"]),
        ("kernel-whole-node", None, ["memory.available", "container.memory.workingSet/main"]),
        ("system-oom-below-the-limit", None, ["memory.available", "container.memory.workingSet/main"]),
        ("inode-eviction", "unpacker", ["nodefs.inodesFree", "culprit ci/unpacker"]),
        (
            "memory-eviction-of-a-bystander",
            "trainer",
            ["allocatableMemory.available", "culprit ml/trainer", "pod.memory.workingSet"],
        ),
    ],
)
def test_the_culprits_and_the_charts_of_real_shortages(case, culprit, shown):
    (bundle,) = (found for found in bundles_of(cases.case(case)) if found.oom or found.eviction)
    assert (bundle.culprit and bundle.culprit.name, main_charts(bundle)) == (culprit, shown)


def test_a_culprit_of_another_namespace_is_hidden_with_its_workload():
    whole = node_oom_by_another_namespace()
    assert whole.culprit.namespace == "secret-lab"
    limited = filter_incident(whole, only("shop"))
    for text in (as_json(limited), as_json(anonymized([whole]))):
        assert [name for name in ("secret-lab", "hog", "etl") if name in text] == []
    assert caused_by.sentence(limited) == "A pod in another namespace."
    assert main_charts(limited) == ["memory.available", "culprit in another namespace"]


def test_an_eviction_at_the_pods_storage_limit_shows_its_storage_and_the_limit():
    for bundle in bundles_of(cases.case("own-storage-limits")):
        assert main_charts(bundle) == ["pod.ephemeralStorage.used", "nodefs.available"]
        assert charts.curves(bundle)[0][0].threshold.label == "limit 8Mi"


def test_a_disk_eviction_shows_no_memory_even_if_its_signal_is_drawn_under_another_name():
    scene = Scene([ScenePod("other")], images=ramp(50, 950))
    bundle = Investigation(*scene.evidence(), pod(), evicted("api", "imagefs")).only
    for signal in ("nodefs.available", "imagefs.available", None):
        bundle.eviction.signal = signal
        assert main_charts(bundle) == ["nodefs.available"]


def test_a_failure_that_no_signal_explains_has_no_main_chart():
    removal = seen(event("TaintManagerEviction", "Marking for deletion Pod shop/api", 1, by="taint-controller"), 1)
    bundle = Investigation(*Scene([ScenePod("api")]).evidence(), removal).only
    main, others = charts.curves(bundle)
    assert (main, len(others) > 1) == ([], True)


def test_the_step_for_a_bare_culprit_with_a_critical_priority_says_to_create_the_pod_anew():
    (bundle,) = bundles_of(cases.case("oom-without-limit"))
    assert bundle.next_steps[0].count("create it anew") == 1
