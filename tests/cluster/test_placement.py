import json

import pytest

from lab import scenarios
from lab.cluster import container, node, pod, pod_path, wait, workload
from lab.scheduler_oracle import disagreements, make_case
from tests.support import cases
from tests.support.commands import inquest

SMALL = {"cpu": "4", "memory": "8Gi"}


def explain(k, target, expect=0):
    done = inquest("explain", target, "--kubeconfig", k.kubeconfig, "-o", "json", expect=expect)
    return json.loads(done.stdout) if expect == 0 else done.stderr


@pytest.mark.slow(seconds=25)
def test_a_random_cluster_on_the_real_scheduler(k):
    dump, verdicts = make_case(k, seed=11)
    assert {"message", "bound_to"} == {key for verdict in verdicts.values() for key in verdict}
    assert list(disagreements(json.dumps(dump).encode(), verdicts)) == []


def test_the_daemon_keeps_the_sheet_of_a_pod_that_has_since_been_bound(k, daemon):
    running = daemon().ready()
    expected = scenarios.scheduler_three_nodes_three_blockers(k, pause=2)
    # The Scheduled event can resolve the incident before the pod's own update arrives.
    bundle = running.bundle(lambda bundle: bundle["scheduling"]["changes_at_binding"], pod="inference-worker")
    cases.assert_as_expected([bundle], expected, sampled=False)
    scheduling = bundle["scheduling"]
    assert (scheduling["sheet"]["agreement"]["result"], scheduling["changes_at_binding"]) == (
        "agrees",
        ["ai/service left node-a"],
    )


def test_explain_recognises_pods_that_the_scheduler_did_not_reject(k):
    k.create(node("a", SMALL))
    k.create(pod("ai/gated", schedulingGates=[{"name": "example.com/wait"}]))
    k.create(pod("ai/orphan", schedulerName="absent"))
    k.create(pod("ai/pulling", nodeName="a"))
    status = {
        "name": "main",
        "image": "x",
        "imageID": "",
        "ready": False,
        "restartCount": 0,
        "state": {"waiting": {"reason": "ImagePullBackOff"}},
    }
    k.call("PATCH", pod_path("ai/pulling") + "/status", {"status": {"containerStatuses": [status]}})
    answers = [explain(k, f"ai/{name}") for name in ("gated", "orphan", "pulling")]
    assert [answer["state"] for answer in answers] == ["gated", "not_tried", "starting"]
    assert "waits for an image" in answers[2]["summary"]
    assert "no Pod absent" in explain(k, "ai/absent", expect=1)


def test_explain_and_fit_know_a_workload_and_its_quota(k, tmp_path):
    k.create(node("a", SMALL))
    k.create(
        {
            "kind": "ResourceQuota",
            "metadata": {"namespace": "tight", "name": "team"},
            "spec": {"hard": {"requests.cpu": "1"}},
        }
    )
    wait(lambda: k.call("GET", "api/v1/namespaces/tight/resourcequotas/team")["status"], 30, "the quota")
    refused = workload("Deployment", pod("tight/web", container(requests={"cpu": "2"})))
    k.create(refused)
    scenarios.start(k, workload("Deployment", pod("ai/large", container(requests={"cpu": "9"}))), "Unschedulable")
    answer = explain(k, "tight/deployment/web")
    assert (answer["state"], "requests.cpu needs 2 more" in answer["summary"]) == ("refused", True)
    assert explain(k, "ai/deploy/large")["scheduling"]["nodes"][0]["blockers"][0]["resource"] == "cpu"
    assert (
        "ResourceQuota team"
        in inquest("fit", "-f", "-", "--kubeconfig", k.kubeconfig, stdin=json.dumps(refused).encode(), expect=1).stdout
    )
