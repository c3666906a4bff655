import json
import subprocess
from datetime import UTC, datetime

import pytest

from lab.cluster import container, node, pod, pod_path, ref_of, wait, workload
from tests.support.commands import inquest, refusal

ROUTE = "/api/v1/workloads/shop/Deployment/web/fix?min_time=20s"


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@pytest.mark.slow(seconds=60)
def test_a_bad_rollout_and_its_undoing_are_not_fixed_then_too_early_then_fixed(k, lab, daemon):
    def kubectl(*arguments):
        subprocess.run([lab.kubectl, "--kubeconfig", k.kubeconfig, "-n", "shop", *arguments], check=True)

    def start(image, **status):
        def found():
            pods = (item for item in k.pods("shop", "web") if item["spec"].get("nodeName"))
            return [ref_of(item) for item in pods if item["spec"]["containers"][0]["image"] == image]

        wait(found, 60, f"a replica of {image}")
        k.call("PATCH", f"{pod_path(found()[0])}/status", {"status": {"phase": "Running", **status}})

    def checks():
        return json.loads(running.get(ROUTE)[1])["clusters"]

    def wait_for(answer):
        wait(lambda: [check["answer"] for check in checks()] == [answer], 240, answer)

    def check_fix(*arguments, expect):
        return inquest("check-fix", "deploy/web", "-n", "shop", "--server", running.url, *arguments, expect=expect)

    running = daemon().ready()
    k.create(node("node-1", {"cpu": "4", "memory": "8Gi"}))
    k.create(workload("Deployment", pod("shop/web", container(limits={"memory": "64Mi"}) | {"image": "web:1"})))
    is_running = {"name": "main", "state": {"running": {"startedAt": now()}}}
    is_ready = {"type": "Ready", "status": "True", "lastTransitionTime": now()}
    start("web:1", containerStatuses=[is_running], conditions=[is_ready])
    wait_for("too_early")

    # The new pod never becomes ready, so the old one stays, and the undoing creates no pod.
    kubectl("set", "image", "deployment/web", "main=web:2")
    for run in range(1, 6):
        ended = {"reason": "OOMKilled", "exitCode": 137, "containerID": f"containerd://{run}", "finishedAt": now()}
        start("web:2", containerStatuses=[is_running | {"restartCount": run, "lastState": {"terminated": ended}}])
    wait_for("not_fixed")
    assert "main: image from web:1 to web:2" in check_fix(expect=1).stdout

    kubectl("rollout", "undo", "deployment/web")
    wait(lambda: checks()[0]["periods"][0]["is_rollback"], 120, "the rollback")
    assert "Too early: it used to fail every" in check_fix(expect=3).stdout
    check = json.loads(check_fix("--min-time", "20s", "--wait", "10m", "-o", "json", expect=0).stdout)
    assert (check["answer"], [period["kills"]["count"] for period in check["periods"]]) == ("fixed", [0, 5, 0])
    assert "no versions of shop/Deployment/typo" in refusal("check-fix", "shop/deploy/typo", "--server", running.url)
