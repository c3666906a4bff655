from collector.signals import names
from collector.signals.recent import RecentSeries
from collector.signals.sample import PodSample, Sample
from tests.support.objects import at

ALWAYS = [(0, 2**40)]


def sample(second, pods):
    points = {key: {name: (second, value) for name, value in values.items()} for key, values in pods.items()}
    samples = {key: PodSample("shop", f"pod-{key}", of_pod) for key, of_pod in points.items()}
    return Sample("node-1", at(second), {names.MEMORY: (second, 2**59 + second)}, {}, samples)


def test_each_value_stays_with_its_pod_and_series_while_they_come_and_go():
    samples = [
        sample(10, {"a": {"memory": 1, "logs": 2}, "b": {"memory": 3}}),
        sample(20, {"a": {"memory": 4, "logs": 5}, "b": {"memory": 6}}),
        sample(40, {"c": {"logs": 7}, "a": {"logs": 8}}),
        sample(30, {"b": {"memory": 9}, "a": {"memory": 10, "logs": 11}}),
    ]
    recent = RecentSeries()
    for each in samples * 2:
        recent.add(each, at=each.at.timestamp())

    found = recent.for_node("node-1", ALWAYS)
    assert list(found.node.within(names.MEMORY, ALWAYS)) == [(second, 2**59 + second) for second in (10, 20, 30, 40)]
    assert {
        (pod.namespace, pod.name, name): list(pod.within(name, ALWAYS))
        for pod in found.pods.values()
        for name in pod.by_name
    } == {
        ("shop", "pod-a", "memory"): [(10, 1), (20, 4), (30, 10)],
        ("shop", "pod-a", "logs"): [(10, 2), (20, 5), (30, 11), (40, 8)],
        ("shop", "pod-b", "memory"): [(10, 3), (20, 6), (30, 9)],
        ("shop", "pod-c", "logs"): [(40, 7)],
    }
    assert list(recent.for_node("node-1", [(35, 45)]).pods) == ["c", "a"]
