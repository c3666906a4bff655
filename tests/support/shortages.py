"""A node that runs out of memory, and the kill of `shop/api` that follows."""

from tests.support.objects import Investigation, killed, node_event, pod
from tests.support.scenes import Scene, ScenePod, ramp

OF_A_DEPLOYMENT = {
    "ownerReferences": [{"kind": "ReplicaSet", "name": "etl-6cb5bf6d87", "uid": "uid-etl", "controller": True}],
    "labels": {"pod-template-hash": "6cb5bf6d87"},
}


def hog(name="hog", peak=890, request=100, **more):
    return ScenePod(name, ramp(100, peak), request=request, more={"metadata": OF_A_DEPLOYMENT | more})


def node_oom(*neighbours, edit=lambda summary: summary, **node):
    scene = Scene([ScenePod("api", 40, request=50), *neighbours], **node)
    kill = pod(containerStatuses=killed()), node_event("SystemOOM", "System OOM encountered")
    return Investigation(*scene.evidence(edit), *kill).only


def node_oom_by_another_namespace():
    def move(summary):
        summary["pods"][1]["podRef"]["namespace"] = "secret-lab"
        return summary

    return node_oom(hog(namespace="secret-lab"), edit=move)
