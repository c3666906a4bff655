import pytest
from msgspec.structs import replace

from collector.incidents.model.evictor import Evictor
from collector.reports.evictors import EvictorCounts
from tests.incidents.test_evictors import evicted
from tests.support.audit import audited, eviction
from tests.support.documents import parse
from tests.support.objects import Investigation
from tests.support.site import add, output

VPA = Evictor(kind="vpa", source="event")
MARKUP = "<b>eve</b> *x* [a](b)"


def by(user):
    return Evictor(kind="user", source="audit_log", user=user)


@pytest.mark.parametrize(
    ("evictors", "phrase"),
    [
        ([VPA], "the Vertical Pod Autoscaler"),
        ([None], ""),
        ([None] * 10, ""),
        ([None, *[by("alice")] * 9], 'user "alice" (9 pods) and an unknown client (1 pod)'),
        (list(map(by, "abcdefghij")), ", ".join(f'user "{x}" (1 pod)' for x in "abcde") + " and others (5 pods)"),
    ],
)
def test_the_evictors_of_a_group_are_counted(evictors, phrase):
    example, counts = Investigation(evicted()).only, EvictorCounts()
    bundles = [replace(example, evictor=evictor) for evictor in evictors]
    for bundle in bundles:
        counts.add(bundle)
    assert counts.phrase(bundles[0], len(bundles)) == phrase


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_a_postmortem_names_every_evictor_of_a_group_as_plain_text(tmp_path, form):
    users = {f"web-{number}": "alice" if number else MARKUP for number in range(10)}
    log = audited(*(eviction(user, name=name) for name, user in users.items()))
    investigation, database = Investigation(*(evicted(name=name) for name in users), *log), tmp_path / "inquest.db"
    add(database, *investigation.current_bundles)
    findings = parse(output("export", "--database", database, "-o", form), form).sections()["Findings"]
    assert f'user "alice" with kubectl (9 pods) and user "{MARKUP}" with kubectl (1 pod)' in findings.text
