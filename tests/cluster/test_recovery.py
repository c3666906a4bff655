"""Pods fail and are deleted while Inquest is down, and then the real API server restarts."""

import pytest

from lab import churn
from lab.cluster import pod_path, wait
from tests.support.commands import exported
from tests.support.lab import kill_and_delete

PODS = 30


def recovered(running):
    wait(lambda: "; recovered " in running.log, 150, "the recovery to end", every=0.2)
    assert running.stop() == 0


@pytest.mark.slow(seconds=20)
def test_every_failure_is_found_and_no_gap_is_left(k, lab, daemon, tmp_path):
    churn.fill(k, PODS)
    assert daemon("--kubelet", "off").ready().stop() == 0
    kill_and_delete(k, range(20))
    # This pod is at neither end of the outage, and has no event.
    k.create(churn.manifest(PODS))
    churn.oom_kill(k, PODS, then_delete=True)
    lab("restart-apiserver")

    recovered(daemon("--kubelet", "off").ready())
    bundles = exported(tmp_path / "inquest.db")
    assert sorted(bundle["pod"]["name"] for bundle in bundles) == sorted(f"app-{n}" for n in (*range(20), PODS))
    assert {(one["cause"], one["occurrences"], bool(one["resolved_at"])) for one in bundles} == {
        ("memory_limit", 1, True)
    }
    assert not [gap for bundle in bundles for gap in bundle["gaps"] if gap["source"] == "pods"]


@pytest.mark.slow(seconds=20)
def test_a_cluster_too_large_to_list_again_is_searched_pod_by_pod_and_keeps_its_gap(k, lab, daemon, tmp_path):
    churn.fill(k, 2 * PODS)
    assert daemon("--kubelet", "off").ready().stop() == 0
    kill_and_delete(k, range(2))
    for restarts in (1, 2, 3):
        k.call("PATCH", f"{pod_path(churn.ref(2))}/status", churn.status(2, restarts, oom_killed=restarts == 1))
    lab("restart-apiserver")

    (config := tmp_path / "config.yaml").write_text(f"recovery: {{max_objects: {2 * PODS - 10}}}")
    recovered(daemon("--kubelet", "off", "--config", config).ready())
    bundles = exported(tmp_path / "inquest.db")
    found = {bundle["pod"]["name"]: bundle["cause"] for bundle in bundles}
    assert found == {f"app-{number}": "memory_limit" for number in range(3)}
    assert any("used up its budget" in gap["reason"] for bundle in bundles for gap in bundle["gaps"])


@pytest.mark.slow(seconds=20)
def test_the_failures_after_a_compaction_are_found_and_those_before_it_are_in_a_gap(k, lab, daemon, tmp_path):
    churn.fill(k, 6)
    assert daemon("--kubelet", "off").ready().stop() == 0
    kill_and_delete(k, range(3))
    oldest = k.create(churn.manifest(6))["metadata"]["resourceVersion"]
    kill_and_delete(k, range(3, 6))
    lab("compact", oldest)
    lab("restart-apiserver")

    recovered(daemon("--kubelet", "off").ready())
    bundles = exported(tmp_path / "inquest.db")
    assert sorted(bundle["pod"]["name"] for bundle in bundles) == ["app-3", "app-4", "app-5"]
    assert any("no longer has the history" in gap["reason"] for bundle in bundles for gap in bundle["gaps"])
