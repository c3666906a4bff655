import re
from datetime import timedelta
from itertools import groupby, islice

import pytest
from msgspec.structs import replace

from collector.incidents.model.causes import Cause
from collector.observations import Gap
from collector.store.batch import Batch
from collector.util import clock
from tests.privacy.support import bundles_of
from tests.support import cases
from tests.support.documents import parse
from tests.support.incidents import incident
from tests.support.objects import sample
from tests.support.site import EVICTION, Site, add, add_watch, write


def visit(site, path="/"):
    reply = site.page(path)
    assert reply.status == 200
    return parse(reply.text)


def test_similar_incidents_are_one_row_that_links_to_all_and_brief_waits_are_collapsed(storm_database):
    with Site(storm_database) as site:
        page = visit(site)
        shown, brief = page.all(".incidents")
        assert shown.texts(".incident-title") == [
            "shop/Deployment/etl No node fits the pod 2,000 similar none open",
            "shop/lonely OOM-killed at its memory limit",
        ]
        assert page.texts("#brief", "summary") == ["3 scheduling waits that ended within 2 minutes"]
        assert len(brief.all("li")) == 3
        assert page.texts(".totals", "b") == ["1", "0", "2,000", "0", "0"]

        unfolded = visit(site, shown.all("a")[0].attributes["href"])
        assert unfolded.texts(".incident-title", "a") == [f"shop/etl-{n}" for n in range(1999, 1949, -1)]
        (older,) = (element for element in unfolded.all("a") if element.text == "Older incidents")
        assert visit(site, older.attributes["href"]).texts(".incident-title", "a")[0] == "shop/etl-1949"


def test_an_empty_store_says_what_is_watched_and_since_when(empty):
    assert "Nothing has been watched or imported yet" in visit(empty).text
    since = clock.now() - timedelta(minutes=2)
    add_watch(empty.location, since, nodes=12)
    page = visit(empty)
    assert page.texts(".status-line") == [
        f"Watching all namespaces of cluster test since {since:%Y-%m-%d %H:%M:%S} UTC. 0 of 12 nodes sampled."
    ]
    assert page.texts(".empty") == ["No incident so far. New ones appear here as they happen."]
    assert page.all(".unwatched") == []


def test_an_unwatched_period_is_shaded_even_before_the_first_incident(empty):
    now, hour = clock.now(), timedelta(hours=1)
    gap = Gap(source="pods", start=now - 8 * hour, end=now - 6 * hour, reason="The version had expired.")
    add_watch(empty.location, now - 10 * hour, gaps=[gap])
    add(empty.location, incident("api", lasted=None, first_seen=now, last_seen=now))
    page = visit(empty)
    (band,) = page.all(".unwatched")
    assert band.text == "Not watched: pods: The version had expired."
    assert float(band.attributes["width"].rstrip("%")) == pytest.approx(20, abs=1)
    ids = [element.attributes["id"] for element in page.all("*") if "id" in element.attributes]
    assert len(ids) == len(set(ids))


def test_nodes_of_one_name_in_two_clusters_share_no_failure_or_threshold(own_demo_database):
    twin = Batch("twin", samples=[replace(sample(when).sample, node="real-node") for when in (0, 60)])
    with Site(write(own_demo_database, lambda writer: writer.commit(twin))) as site:
        page = visit(site, "/nodes/real-node?since=2026-01-01T00:00:00Z")
        alone = visit(site, "/nodes/real-node?since=2026-01-01T00:00:00Z&cluster=demo")
    assert [title for title in page.texts("h2") if "Signals" in title] == [
        f"Signals in cluster {name}" for name in ("demo", "twin")
    ]
    assert len(page.all(".threshold")) == len(alone.all(".threshold")) > 0


def test_a_nodes_and_a_workloads_page_have_their_history(demo):
    node = visit(demo, "/nodes/real-node?namespace=web&category=node_pressure_eviction")
    assert node.texts(".incident-title", "a") == ["web/bystander"]
    assert "allocatableMemory.available 194.2Mi to 773Mi" in node.texts("figcaption")
    workload = visit(demo, "/workloads/media/Deployment/transcoder")
    assert [name.rpartition("-")[2] for name in workload.texts(".incident-title", "a")] == ["mv8dd", "hjqfb"]


@pytest.mark.slow(seconds=3)
def test_incidents_of_each_cause_have_a_page_and_a_report(empty):
    bundles = {bundle.id: bundle for case in cases.ALL for bundle in bundles_of(case)}
    add(empty.location, *bundles.values())
    for cause, same_cause in groupby(
        sorted(bundles.values(), key=lambda bundle: bundle.cause), lambda bundle: bundle.cause
    ):
        for bundle in islice(same_cause, 2):
            page = visit(empty, f"/incidents/{bundle.id}")
            assert page.texts("h1")[0].startswith(Cause(cause).label)
            summary = " ".join(bundle.summary.split())
            assert page.texts(".lead") == [re.sub(r"(?<=-\d\d)T([\d:]{8})Z", r" \1 UTC", summary)]
            for form in ("markdown", "html"):
                report = parse(empty.get(f"/api/v1/export?id={bundle.id}&format={form}").text, form)
                assert summary in report.sections()["Findings"].text


def test_every_cause_has_its_own_label():
    assert len({cause.label for cause in Cause} - {""}) == len(Cause)


@pytest.mark.slow(seconds=3)
def test_every_link_of_the_overview_and_of_an_incident_leads_somewhere(demo):
    pages = visit(demo), visit(demo, f"/incidents/{EVICTION}")
    for path in {element.attributes["href"] for page in pages for element in page.all("a")} - {"#main"}:
        if path.startswith("#"):
            assert any(page.all(path) for page in pages), path
        else:
            assert demo.page(path).status == 200, path


@pytest.mark.parametrize(
    "query",
    ["since=2999-01-01", "until=1900-01-01", "since=0001-01-01", "since=0s", "state=withdrawn", "cluster=none", "id=z"],
)
def test_a_filter_that_matches_nothing_or_all_of_time_still_gives_a_page(demo, query):
    for path in ("/", "/nodes/real-node"):
        assert visit(demo, f"{path}?{query}").all(".totals")


def test_an_error_is_a_page_for_a_person_and_a_document_for_a_program(demo):
    reply = demo.page("/?since=soon")
    assert (reply.status, parse(reply.text).texts("main", "p")[0][:15]) == (400, "Since is 'soon'")
    assert demo.page("/incidents/0").status == 404
    assert demo.get("/incidents/0").json == {"title": "Not Found", "status": 404, "detail": "no incident has this id"}
