"""The impact in the terminal and in a postmortem."""

from msgspec.structs import replace

from collector.cli.output import detail
from collector.incidents.model.impact import Impact
from collector.reports import impact_chart, impacts
from collector.reports.postmortem import PostmortemBuilder
from tests.support import replicas as r
from tests.support.crowds import owned_by
from tests.support.incidents import incident
from tests.support.objects import seen
from tests.support.replicas import Watched

JOB, NEVER = owned_by("train", "Job"), {"spec": {"restartPolicy": "Never"}}


def two_preempted():
    run = Watched(*(r.ready(name, JOB, -600, **NEVER) for name in "ab"))
    return run.add(*r.preempted("a", JOB, created=-605, **NEVER), *r.preempted("b", JOB, 10, created=-605, **NEVER))


def rows(*bundles):
    builder = PostmortemBuilder()
    for bundle in bundles:
        builder.add(bundle)
    return builder.finish().replicas.rows


def test_a_postmortem_counts_a_shared_outage_once_and_adds_up_lost_work():
    run, lost = two_preempted().until(60), "up to 20m10s of pod time"
    assert rows(*run.current_bundles) == [
        ("shop/Job/train", "0 of 2", "since 2026-03-01 12:00:10 UTC", lost, "not back yet", None)
    ]
    run.add(seen(r.ready("c", JOB, 70), 70), seen(r.ready("d", JOB, 90), 90))
    assert rows(*run.current_bundles, replace(incident("old", workload="web"), impact=None)) == [
        ("shop/Job/train", "0 of 2", "1m", lost, "back", None),
        ("shop/Deployment/web", "not known", "not known", None, "not known", "1 of 1 incident"),
    ]


def test_show_and_the_chart_have_each_change():
    run = two_preempted().add(seen(r.ready("c", JOB, 70), 70), seen(r.ready("d", JOB, 90), 90))
    bundle = next(bundle for bundle in run.current_bundles if bundle.pod.name == "a")
    text = " ".join(" ".join(detail.render(bundle, [])).split())
    assert "0 of 2 replicas were ready. None was ready for 1m. The workload was back after 1m30s." in text
    assert "2026-03-01T12:00:10Z 0 2 2026-03-01T12:01:10Z 1 2" in text
    chart = impact_chart.chart(bundle)
    assert [dot.y for dot in chart.dots] == [chart.frame.y(ready) for ready in (2, 1, 0, 1, 2)]
    assert [(level.left, level.right) for level in chart.desired] == [(0, 100)]


def test_a_reason_from_a_later_release_is_only_unknown():
    assert impacts.describe(Impact(unknown="later")) == "Ready replicas are not known."
