"""The image and the chart on the lab's real kubelet and containerd, with nothing played by the test."""

import json
import subprocess
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from lab import scenarios
from lab.cluster import Cluster, wait
from lab.ports import free_port
from tests.deploy.helm import Release, call, program
from tests.support import cases
from tests.support.lab import running_lab
from tests.support.prometheus import get

pytestmark = pytest.mark.node
# The node has 1 GiB, a self-signed certificate, and a processor many times slower than a real one.
SIZE = {"cpu": "1", "memory": "256Mi"}
VALUES = {
    "image": {"repository": "lab/inquest", "tag": "1", "pullPolicy": "Never"},
    "kubelet": {"insecureTLS": True},
    "resources": {"requests": SIZE, "limits": SIZE},
    "env": [{"name": "INQUEST_TIMEOUT", "value": "3m"}],
}


@pytest.fixture(scope="module")
def release(image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with running_lab(folder, LAB_IMAGE=str(image.save(folder / "image.tar", "lab/inquest:1"))) as lab:
        lab("node")
        k = Cluster(lab.kubeconfig)
        for namespace in ("web", "ml"):
            k.create({"kind": "Namespace", "metadata": {"name": namespace}})
        wait(lambda: "lab/inquest" in str(k.call("GET", "api/v1/nodes/real-node")["status"]), 600, "the image")
        made = Release(k)
        made.add_volume(["real-node"], "/data/volume")
        yield made.install(VALUES, "--wait", "--timeout", "10m")


@contextmanager
def forwarded(release):
    """Gives a function that exports every bundle, by way of `kubectl port-forward`."""
    port, direct = free_port(), build_opener(ProxyHandler({}))
    request = Request(f"http://127.0.0.1:{port}/api/v1/export", headers={"Authorization": f"Bearer {release.k.token}"})
    command = [
        program("kubectl"),
        *release.where,
        "port-forward",
        "--address=127.0.0.1",
        "service/inquest",
        f"{port}:8080",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as forwarder:
        try:
            wait(lambda: get(f"http://127.0.0.1:{port}/healthz"), 120, "the forwarded port")
            yield lambda: json.load(direct.open(request, timeout=120))["incidents"]
        finally:
            forwarder.kill()


def has_its_aftermath(bundle):
    return any(at > bundle["last_seen"] for signal in bundle["signals"] for at, _ in signal["points"])


def found(release, expected):
    with forwarded(release) as export:

        def bundles():
            return [each for each in export() if each["pod"] and each["pod"]["name"] == expected["pod"]]

        wait(lambda: any(map(has_its_aftermath, bundles())), 180, expected["pod"], every=10)
        return bundles()


def test_helm_test_passes_beside_the_collector_and_fails_without_a_permission(release):
    told = call("helm", "test", "inquest", *release.where, "--logs", "--timeout", "10m")
    for words in ("sampled 1 of 1 node", "the clock of node real-node", "this release's schema", "0 faults"):
        assert words in told
    path = f"apis/rbac.authorization.k8s.io/v1/clusterroles/inquest.{release.namespace}"
    rules = release.k.call("GET", path)["rules"]
    release.k.call("PATCH", path, {"rules": [each for each in rules if "pods/log" not in each["resources"]]})
    call("helm", "test", "inquest", *release.where, "--timeout", "10m", fails=True)
    release.k.call("PATCH", path, {"rules": rules})
    assert "may not get pods/log" in release.kubectl("logs", "inquest-doctor")


def test_it_records_an_oom_and_an_eviction_on_its_own_node_and_outlives_them(release):
    for scenario in (scenarios.oom_spike, scenarios.memory_eviction_of_a_bystander):
        expected = scenario(release.k)
        cases.assert_as_expected(found(release, *expected), expected, sampled=True)
    (collector,) = release.pods("collector")
    (status,) = collector["status"]["containerStatuses"]
    assert (status["ready"], status["restartCount"]) == (True, 0)

    release.k.call("DELETE", "api/v1/namespaces/ml/pods/trainer")
    release.kubectl("rollout", "restart", "deployment/inquest")
    release.kubectl("rollout", "status", "deployment/inquest", "--timeout", "10m")
    assert "bystander" in release.kubectl("exec", "deployment/inquest", "--", "inquest", "list")
