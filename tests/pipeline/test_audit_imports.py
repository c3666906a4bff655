"""An audit log that is imported apart from a recording gives what the two give together."""

import pytest
from msgspec.structs import replace

from collector.pipeline.replay import analyze, replay
from collector.redaction.redactor import Redactor
from collector.store.db.schema import open_for_writing
from collector.store.writer import Writer
from tests.incidents.test_evictors import cordoned, evicted
from tests.support.audit import audited, cordon, eviction
from tests.support.objects import condition, node, pending, pod, seen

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


@pytest.mark.parametrize("is_log_first", [True, False])
async def test_the_order_of_imports_does_not_matter(tmp_path, is_log_first):
    settings, revisions = {"cluster": "test", "redactor": Redactor()}, []
    imports = [LOG, drain()] if is_log_first else [drain(), LOG]
    async with open_for_writing(str(tmp_path / "inquest.db")) as database:
        for observations in imports:
            await replay(observations, Writer(database), on_stored=revisions.append, **settings)
        await replay(LOG, Writer(database), on_stored=pytest.fail, **settings)
    together = {bundle.id: replace(bundle, revision=0) for bundle in await analyze([*drain(), *LOG], **settings)}
    assert {bundle.id: replace(bundle, revision=0) for bundle in revisions} == together
    assert sorted(bundle.pod.name for bundle in together.values() if "alice" in bundle.summary) == ["api", "new"]
