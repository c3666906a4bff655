from collector.kube.meta import ObjectMeta
from collector.redaction.redactor import MASK, Redactor


def test_equal_views_share_one_redacted_copy_and_others_do_not():
    redactor = Redactor(["hunter\\d"])
    one, same, other = (
        redactor.shared_view(ObjectMeta(name=name, labels={"note": "hunter2"})) for name in ("a", "a", "b")
    )
    assert (one is same, one.labels, other.name, other.labels) == (True, {"note": MASK}, "b", {"note": MASK})
