import tracemalloc
from datetime import timedelta

import pytest
from msgspec.structs import replace

from collector.incidents.model.bundle import PodRef, Recovery, TimelineEntry
from collector.observations import Cursor, Gap
from collector.query.related import RelatedIncidents
from collector.reports import postmortem
from collector.store.batch import Batch
from collector.util import clock
from collector.util.errors import InquestError
from tests.support.documents import parse
from tests.support.incidents import incident
from tests.support.objects import at
from tests.support.site import EVICTION, OOM, REFUSAL, WAIT, add, add_watch, output, write

SECTIONS = ["Summary", "Impact", "Timeline", "Findings", "What was ruled out", "Gaps", "Follow-ups"]


@pytest.fixture(params=["markdown", "html"])
def report(request):
    def sections(database, *arguments):
        found = parse(output("export", "--database", database, "-o", request.param, *arguments), request.param)
        assert list(found.sections()) == SECTIONS
        return found.sections()

    return sections


def test_a_report_of_one_incident(report, demo_database):
    sections = report(demo_database, EVICTION[:8])
    assert "194.2Mi available, with a threshold of 200Mi" in sections["Summary"].text
    assert [row[:4] for row in sections["Impact"].rows()] == [
        ["web/Pod/bystander", "Evicted from a node low on memory", "1", "1"],
        ["web/Pod/bystander", "not known", "not known", "up to 2m18s of pod time"],
    ]
    assert ["node real-node", "MemoryPressure became True"] in [row[1:] for row in sections["Timeline"].rows()]
    assert ["364.6Mi", "100Mi", "264.6Mi", "1000"] in [row[2:6] for row in sections["Findings"].rows()]
    assert sections["What was ruled out"].text.startswith("This is not an OOM kill")
    assert "This is not an OOM kill" not in sections["Findings"].text
    assert sections["Gaps"].text == "No gap was recorded."
    assert "Give pod ml/trainer a memory limit" in sections["Follow-ups"].text


def test_a_report_of_a_chain_from_any_of_its_incidents(report, demo_database):
    sections = report(demo_database, REFUSAL, "--chain")
    assert sections["Findings"].texts("h3") == [
        "1. media/transcoder-6dbbd7ffbc-mv8dd: Evicted from a node low on disk",
        "2. ops/pinned: Rejected by a node under pressure",
        "3. media/transcoder-6dbbd7ffbc-hjqfb: No node fits the pod",
    ]
    assert sections["Findings"].text.lower().replace(":", "").count("caused by finding 1") == 2
    assert len(sections["Summary"].all("li")) == 1
    timeline = sections["Timeline"].rows()
    assert [row[0] for row in timeline] == sorted(row[0] for row in timeline)
    assert [row[2] for row in timeline].count("DiskPressure became True") == 1


def test_a_report_of_a_period_lists_the_unwatched_time(report, demo_database):
    sections = report(demo_database, "--since", "2026-12-25T06:11Z", "--until", "2026-12-25T06:20:25Z")
    assert "1 node-pressure eviction and 1 container OOM in cluster demo" in sections["Summary"].text
    assert [row[0] for row in sections["Impact"].rows()] == ["shop/Deployment/checkout", "web/Pod/bystander"] * 2
    assert [row[2:] for row in sections["Gaps"].rows()] == [["watch", "Inquest was not running."]]
    assert "holding 92 MiB" in sections["Findings"].texts("pre")[0]


def test_what_would_not_help_is_ruled_out_and_is_no_follow_up(report, demo_database):
    sections = report(demo_database, WAIT)
    assert "More nvidia.com/gpu would not help" in sections["What was ruled out"].text
    assert "would not help" not in sections["Follow-ups"].text


def test_a_store_that_watched_nothing_does_not_report_a_quiet_time(report, tmp_path):
    sections = report(add(tmp_path / "empty.db"), "--since", "1h")
    assert "No incident was recorded." in sections["Summary"].text
    assert [row[1:] for row in sections["Gaps"].rows()] == [["1h", "watch", "No cluster was watched."]]


def test_each_clusters_unwatched_time_is_listed(report, tmp_path):
    now, hour = clock.now(), timedelta(hours=1)
    gap = Gap(source="pods", start=now - 3 * hour, end=now - hour, reason="It expired.")
    for cluster in ("east", "west"):
        database = add_watch(tmp_path / "two.db", now - 9 * hour, cluster, gaps=[gap])
    assert [row[1:] for row in report(database, "--since", "5h")["Gaps"].rows()] == [
        ["2h", "pods", f"In cluster {name}: It expired."] for name in ("east", "west")
    ]


def test_similar_incidents_are_one_row_and_one_finding(report, storm_database):
    sections = report(storm_database)
    assert [row[:3] for row in sections["Impact"].rows()] == [
        ["shop/Deployment/etl", "No node fits the pod", "2,000"],
        ["shop/Pod/lonely", "OOM-killed at its memory limit", "1"],
        ["shop/Deployment/etl", "not known", "not known"],
        ["shop/Pod/lonely", "not known", "not known"],
    ]
    assert sections["Findings"].texts("h3") == [
        "1. shop/lonely: OOM-killed at its memory limit",
        "2. 2,000 similar incidents in shop/Deployment/etl: No node fits the pod",
    ]
    assert "Not shown: 3 scheduling waits that ended within 2 minutes." in sections["Findings"].text


def test_a_few_similar_incidents_do_not_crowd_the_summary(report, tmp_path):
    similar = [incident(f"api-{n}", n, workload="api") for n in range(6)]
    sections = report(add(tmp_path / "few.db", *similar, incident("late", 99, cause="api_eviction")))
    assert sections["Summary"].texts("strong") == [
        "OOM-killed at its memory limit.",
        "Evicted through the Eviction API.",
    ]
    assert len(sections["Findings"].all("h3")) == 7


def test_only_the_findings_are_highlighted_in_the_timeline(tmp_path):
    bundle = incident("api")
    bundle = replace(bundle, timeline=[TimelineEntry(bundle.first_seen, "event", "Finding a volume")])
    document = parse(output("export", "--database", add(tmp_path / "one.db", bundle), "-o", "html"))
    timeline = document.sections()["Timeline"]
    assert len(timeline.rows()) == 2
    assert [row.texts("td")[-1][:10] for row in timeline.all(".highlighted")] == ["Finding 1:"]


def test_too_many_incidents_are_refused(demo_database, monkeypatch):
    monkeypatch.setattr(postmortem, "MAX_INCIDENTS", 3)
    with pytest.raises(InquestError, match="at most 3 incidents; select fewer"):
        output("export", "--database", demo_database, "-o", "html")


def test_the_html_has_its_charts_inline_and_needs_no_other_file(demo_database):
    document = parse(output("export", "--database", demo_database, "-o", "html", OOM))
    assert document.texts("figure", "text").count("killed") == 2
    assert "limit 96Mi" in document.texts("figure", ".threshold")
    links = [element.attributes.get(name) for element in document.all("*") for name in ("src", "href")]
    assert set(links) == {None, "#finding-1"}


@pytest.mark.parametrize(
    ("bounds", "share"), [((), "1h2m of the period's 1h20m (78%)"), (("--until", "2026-12-25T08:00Z"), "no record of")]
)
def test_a_report_without_a_start_lists_the_unwatched_time_between_its_incidents(demo_database, bounds, share):
    sections = parse(output("export", "--database", demo_database, "-o", "markdown", *bounds), "markdown").sections()
    assert ["6m27s", "watch", "Inquest was not running."] in [row[1:] for row in sections["Gaps"].rows()]
    assert share in sections["Summary"].text


def test_a_report_of_chosen_incidents_says_what_share_was_not_watched(tmp_path):
    bundle = incident("api", 0, 1000)
    database = add(add_watch(tmp_path / "late.db", bundle.first_seen + timedelta(seconds=820)), bundle)
    assert "13m40s of the period's 16m40s (82%)" in output(
        "export", "--database", database, "-o", "markdown", bundle.id
    )


def test_a_period_that_was_watched_throughout_has_no_gap(report, tmp_path):
    bundle = replace(incident("api", 0, 1000), gaps=[])
    database = add(add_watch(tmp_path / "whole.db", bundle.first_seen - timedelta(hours=1)), bundle)
    assert report(database, bundle.id)["Gaps"].text == "No gap was recorded."


def test_an_incident_of_one_moment_gets_no_share_of_unwatched_time(tmp_path):
    database = add(tmp_path / "moment.db", incident("api", 0, 0))
    assert "Inquest has no record of that time, so" in output("export", "--database", database, "-o", "markdown")


def test_a_namespace_that_was_not_watched_is_a_gap(tmp_path):
    cursor = Cursor("1", clock.now(), clock.now() - timedelta(days=1))
    batch = Batch("test", cursors={"pods/shop": cursor, "events/shop": cursor})
    database = write(tmp_path / "shop.db", lambda writer: writer.commit(batch))
    for namespace, text in (("shop", "No gap was recorded"), ("data", "watched only some namespaces")):
        assert text in output("export", "--database", database, "-o", "markdown", "--since", "1h", "-n", namespace)


def built(*bundles):
    builder = postmortem.PostmortemBuilder()
    for bundle in bundles:
        builder.add(bundle)
    return builder.finish()


def test_a_report_made_from_files_does_not_claim_that_there_was_no_gap():
    assert "does not show which times were watched" in built().no_gaps


def test_the_gaps_of_incidents_that_are_not_shown_are_listed():
    bundles = [incident(f"api-{n}", n, workload="api", gaps=[]) for n in range(12)]
    bundles[-1].gaps = [Gap(source="log", start=bundles[-1].first_seen, reason="The log is gone.")]
    assert [row[-1] for row in built(*bundles).gaps.rows] == ["The log is gone."]


def evicted(began, seconds, clock_error=0):
    ready_at = None if seconds is None else at(began + seconds + clock_error)
    recovery = Recovery(replacement=PodRef("shop", "new", None), ready_at=ready_at, seconds=seconds)
    return incident(f"api-{began}", began, 20, cause="api_eviction", workload="api", recovery=recovery)


@pytest.mark.parametrize(
    ("removals", "duration", "replaced"),
    [
        ([(0, 8), (7200, 12)], "40s", "after 8s to 12s"),
        ([(0, 8), (10, 8)], "30s", "after 8s"),
        ([(0, 8, 300)], "20s", "after 8s"),
        ([(0, 8), (60, None)], "40s", "1 of 2 after 8s"),
        ([(0, None)], "20s", "not seen ready"),
    ],
    ids=["hours apart", "overlapping", "a node's clock is ahead", "one not ready", "none ready"],
)
def test_each_pod_is_timed_from_its_own_removal(removals, duration, replaced):
    (row,) = built(*(evicted(*removal) for removal in removals)).impact.rows
    assert row[-2:] == (duration, replaced)


def test_a_chain_gives_its_slowest_replacement():
    first = evicted(0, 8)
    (impact,) = RelatedIncidents.of(first, [replace(evicted(600, 12), caused_by=first.id)]).impacts
    assert (impact.pods, impact.seconds) == (2, 12)


def test_a_further_incident_costs_a_postmortem_a_few_numbers():
    def add_some(numbers):
        for number in numbers:
            gap = Gap(source="log", start=at(number), end=at(number), reason="The log is gone.")
            builder.add(incident(f"api-{number}", number, workload="api", gaps=[gap]))
        return tracemalloc.get_traced_memory()[0]

    builder = postmortem.PostmortemBuilder()
    tracemalloc.start()
    try:
        before, after = add_some(range(303)), add_some(range(303, 1212))
    finally:
        tracemalloc.stop()
    report = builder.finish()
    assert after - before < 909 * 200
    assert (report.impact.rows[0][2], report.gaps.note) == ("1,212", "and 1,112 more before these")
    assert [row[0] for row in report.gaps.rows] == [at(number) for number in range(1112, 1212)]


def test_one_lack_of_samples_around_many_incidents_is_one_gap_and_hides_no_other():
    reason, builder = "The node was not sampled in this period.", postmortem.PostmortemBuilder()
    outage = Gap(source="pods", start=at(-900), end=at(-800), reason="The watch was interrupted.")
    for second, node in (*((second, "a") for second in range(150)), (100, "b"), (5000, "a")):
        own = Gap(source="summary", node=node, start=at(second - 600), end=at(second + 60), reason=reason)
        builder.add(incident(f"api-{node}-{second}", second, node=node, gaps=[outage, own]))
    assert [row[:3] for row in builder.finish().gaps.rows] == [
        (at(-900), "1m40s", "pods"),
        (at(-600), "13m29s", "summary of node a"),
        (at(-500), "11m", "summary of node b"),
        (at(4400), "11m", "summary of node a"),
    ]
