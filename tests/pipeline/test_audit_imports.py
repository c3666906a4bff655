"""An audit log that is imported apart from a recording gives what the two give together."""

import json

import pytest

from collector.pipeline.replay import replay
from collector.redaction.redactor import Redactor
from tests.incidents.test_evictors import cordoned, evicted
from tests.support.audit import audited, cordon, eviction
from tests.support.objects import condition, node, pending, pod, seen
from tests.support.site import output, write

OWNED = {"ownerReferences": [{"kind": "ReplicaSet", "name": "web", "uid": "uid-web", "controller": True}]}
LOG = audited(cordon("alice"), eviction("alice", 20.2))


def drain():
    """The log shows only the second eviction. That pod's replacement waits until the node is uncordoned."""
    target = condition("DisruptionTarget", "True", 20, "EvictionByEvictionAPI")
    ready = [condition("PodScheduled", "True", 100), condition("Ready", "True", 105)]
    new = {"name": "new", "created": 21, "metadata": OWNED}
    return [
        seen(pod(metadata=OWNED), -100, "ADDED"),
        cordoned(),
        evicted(name="first"),
        seen(pod(conditions=[target], metadata=OWNED), 21, "DELETED"),
        seen(pending("0/1 nodes are available: 1 node(s) were unschedulable.", 21, **new), 22, "ADDED"),
        seen(node(condition("Ready", "True", -9000)), 99),
        seen(pod(conditions=ready, **new), 105),
    ]


def imported(database, *imports, on_stored=bool):
    """What the store holds afterwards, without what depends on the number of revisions."""

    async def work(writer):
        for observations in imports:
            await replay(observations, writer, cluster="test", redactor=Redactor(), on_stored=on_stored)

    write(database, work)
    bundles = json.loads(output("export", "--database", database))["incidents"]
    return {bundle["pod"]["name"]: bundle | {"revision": 0, "digests": {}} for bundle in bundles}


@pytest.mark.parametrize("is_log_first", [True, False])
def test_the_order_of_imports_does_not_matter(tmp_path, is_log_first):
    together = imported(tmp_path / "together.db", [*drain(), *LOG])
    assert sorted(name for name, bundle in together.items() if "alice" in bundle["summary"]) == ["api", "new"]
    assert imported(tmp_path / "apart.db", *([LOG, drain()] if is_log_first else [drain(), LOG])) == together
    assert imported(tmp_path / "apart.db", LOG, on_stored=pytest.fail) == together
