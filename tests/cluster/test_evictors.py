"""A real `kubectl drain`, with the real audit log of the lab's API server."""

import json
import re
import subprocess

import pytest

from lab.cluster import node, object_path, pod, wait, workload
from tests.support.commands import exported, inquest
from tests.support.documents import parse

READY = {"phase": "Running", "conditions": [{"type": kind, "status": "True"} for kind in ("Ready", "PodScheduled")]}
BUDGET = {
    "kind": "PodDisruptionBudget",
    "metadata": {"namespace": "drained", "name": "web"},
    "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}},
}
CALLER = 'user "admin" acting as user "alice@example.com"'


@pytest.fixture
def _two_replicas(k):
    k.create(node("worker", {"cpu": "4", "memory": "8Gi"}))
    k.create(workload("Deployment", pod("drained/web"), replicas=2))
    k.create(BUDGET)
    wait(lambda: sum("nodeName" in item["spec"] for item in k.pods("drained", "web")) == 2, 60, "pods", every=0.1)
    for item in k.pods("drained", "web"):
        k.call("PATCH", f"{object_path(item | {'kind': 'Pod'})}/status", {"status": READY})
    wait(lambda: k.call("GET", object_path(BUDGET))["status"].get("disruptionsAllowed") == 1, 60, "budget", every=0.1)
    yield
    k.call("DELETE", object_path(BUDGET))


def told(bundles):
    return {bundle["cause"]: (bundle["summary"], bundle["next_steps"][0], bundle["evictor"]) for bundle in bundles}


@pytest.mark.usefixtures("_two_replicas")
@pytest.mark.slow(seconds=20)
def test_a_drain_names_its_user_live_and_from_files_in_either_order(lab, daemon, tmp_path):
    def kubectl(*words):
        return [lab.kubectl, "--kubeconfig", lab.kubeconfig, "--cache-dir", tmp_path / "cache", *words]

    def as_user(name):
        return "--as", name, "--as-group", "system:masters"

    flags = "--audit-log", lab.audit_log, "--kubelet", "off"
    server = daemon(*flags).ready()
    subprocess.run(kubectl("drain", "worker", "--dry-run=server", *as_user("bob")), check=True, capture_output=True)
    command = kubectl("drain", "worker", *as_user("alice@example.com"))
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as drain:
        try:
            removal = server.bundle(
                lambda found: found["evictor"] and "drain" in found["summary"], cause="api_eviction"
            )
            waits = server.bundle(
                lambda found: CALLER in found["summary"] and "was blocked" in found["summary"], cause="unschedulable"
            )
        finally:
            drain.kill()
    assert f"by {CALLER} with kubectl" in removal["summary"]
    assert removal["next_steps"][0].startswith('Ask user "admin" whether the drain of node worker')
    assert "the disruption budget drained/web refused" in waits["summary"]
    assert "wait for each other" in waits["next_steps"][0]
    page = parse(server.get(f"/incidents/{removal['id']}")[1])
    assert "Evicted by" in page.texts("dt")
    assert f"{CALLER} with kubectl" in page.texts("dd")
    server.stop()

    stored = removal["id"], "--database", tmp_path / "inquest.db"
    assert re.search(f"Evicted by:? +{CALLER}", inquest("show", *stored).stdout)
    assert 'Evicted by: user "admin" acting as user "alice@' in inquest("export", *stored, "-o", "markdown").stdout
    assert "alice" not in inquest("export", *stored[1:], "--anonymize").stdout

    dump = tmp_path / "dump.json"
    dump.write_bytes(subprocess.check_output(kubectl("get", "pods,nodes,pdb", "-A", "-o", "json")))
    together = told(json.loads(inquest("analyze", dump, lab.audit_log, "-o", "json").stdout)["incidents"])
    assert together["api_eviction"] == told([removal])["api_eviction"]
    assert CALLER in together["unschedulable"][0]
    for number, paths in enumerate(((dump, lab.audit_log), (lab.audit_log, dump))):
        database = tmp_path / f"{number}.db"
        for path in paths:
            inquest("import", path, "--database", database)
        assert told(exported(database)) == together
