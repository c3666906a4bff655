"""How the pages show the impact, the evictor, a check of a fix and a forecast."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from benchmarks.forecasts import replayed
from collector.forecasts.model import Outcome
from collector.observations import Tick
from collector.pipeline.replay import replay
from collector.privacy.scope import Scope
from collector.query.filters import Filter
from collector.redaction.redactor import Redactor
from collector.reports import impact_chart
from collector.store.batch import Batch
from collector.store.db.schema import open_for_writing
from collector.store.reader import Reader
from collector.util import clock
from collector.web.open_forecasts import read_open_forecasts
from tests.incidents.test_evictors import cordoned, evicted
from tests.reports.test_impact import two_preempted
from tests.support.audit import audited, cordon, eviction
from tests.support.documents import parse
from tests.support.forecasts import add_forecasts, crowded, leaker
from tests.support.incidents import incident
from tests.support.objects import Investigation, at
from tests.support.site import EVICTION, Site, add, write
from tests.usage.fixes.test_check import FIXED_AT, HOUR, NEW, OLD, failing_every_40_minutes, life

pytestmark = pytest.mark.xdist_group("browser")
PHONE, LAPTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 720}
WEB = "/workloads/shop/Deployment/web"
_TIMES_THAT_OVERFLOW = """() => [...document.querySelectorAll("dd > time, .timeline time")]
  .filter((time) => time.getBoundingClientRect().right > time.parentElement.getBoundingClientRect().right + 1).length"""


def in_thread(function, *arguments):
    """Playwright keeps a loop running in this one."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


def add_rollouts(location, *lives):
    evidence = sorted((step for steps in lives for step in steps), key=lambda step: step.at)
    evidence.append(Tick(evidence[-1].at + timedelta(minutes=10)))
    return write(location, lambda writer: replay(evidence, writer, cluster="test", redactor=Redactor()))


def add_open_forecasts(location, *minutes):
    """Each is for web/quiet on node-1, because ml/trainer grows. It is expected after that many minutes."""
    (model,) = in_thread(replayed, crowded(leaker("ml/trainer")).observations(560), "test").forecasts.values()
    model = replace(model, outcome=Outcome.OPEN, ended_at=None, team="front", made_at=clock.now() - timedelta(hours=2))
    times = {f"f{ahead}": clock.now() + timedelta(minutes=ahead) for ahead in minutes}
    forecasts = [replace(model, id=name, expected_at=when, valid_until=when) for name, when in times.items()]
    return write(location, lambda writer: writer.commit(Batch("test", forecasts=forecasts)))


@pytest.mark.slow(seconds=5)
def test_a_page_has_one_time_zone_and_its_times_fit(page, own_demo_database):
    drain = Investigation(cordoned(), evicted(), *audited(cordon(), eviction())).only
    outage = two_preempted().until(60).current_bundles[0]
    wait = incident("late", cause="unschedulable", summary="Node n1 was cordoned at 2026-03-01T11:00:00Z.")
    add_rollouts(add(own_demo_database, drain, outage, wait), failing_every_40_minutes(), life(NEW, "bbb", FIXED_AT))
    with Site(add_open_forecasts(own_demo_database, 30)) as site:
        page.goto(site.url)
        page.get_by_role("button", name="Time: UTC").click()
        incidents = [f"/incidents/{name}" for name in (drain.id, outage.id, EVICTION, "36ee96")]
        for path in ("/?pod=late", "/stats", "/forecasts", WEB, "/workloads/shop/Deployment/checkout", *incidents):
            page.goto(site.url + path)
            text = " ".join([page.inner_text("main"), *page.locator("circle title").all_text_contents()])
            assert ("GMT+5:30" in text, re.findall(r".*\d(?:Z| UTC)", text)) == (True, []), path
            for screen in (PHONE, LAPTOP):
                page.set_viewport_size(screen)
                assert page.evaluate(_TIMES_THAT_OVERFLOW) == 0, path
        page.close()


def test_the_first_screen_has_the_impact(page, empty):
    outage = two_preempted().until(60).current_bundles[0]
    add(empty.location, outage)
    page.goto(f"{empty.url}/incidents/{outage.id}")
    expect(page.locator("#cost")).to_contain_text("0 of 2 replicas were ready")
    expect(page.locator("#cost")).to_be_in_viewport(ratio=1)
    waited = incident("late", cause="unschedulable", impact=outage.impact, last_seen=at(50), occurrences=3)
    assert (impact_chart.chart(waited).failure.at, impact_chart.chart(waited).failure.label) == (at(0), "wait began")


@pytest.mark.slow(seconds=3)
def test_an_open_forecast_is_on_the_overview_and_on_the_pages_of_its_node_victim_and_culprit(page, empty):
    add_open_forecasts(empty.location, 30, -1)
    for path in ("/?namespace=shop", "/?team=back", "/?cluster=other", "/nodes/node-2", "/workloads/web/Job/quiet"):
        assert parse(empty.page(path).text).all(".forecast") == [], path
    for path in ("/", "/?team=front", "/nodes/node-1", "/workloads/web/Pod/quiet", "/workloads/ml/Pod/trainer"):
        page.goto(empty.url + path)
        expect(page.locator(".forecast a")).to_have_text(["Forecast", "web/quiet", "node-1", "ml/trainer"])
    page.get_by_role("link", name="Forecast", exact=True).click()
    expect(page.locator(":target")).to_have_id("f30")


@pytest.mark.slow(seconds=3)
def test_the_forecasts_page_shows_a_new_forecast_by_itself(page, empty):
    page.clock.install()
    page.goto(f"{empty.url}/forecasts")
    expect(page.get_by_role("status")).to_have_text("● Every 10 s")
    add_open_forecasts(empty.location, 30)
    page.clock.fast_forward(10_000)
    expect(page.locator("#f30")).to_contain_text("web/quiet")


def test_the_count_of_missed_incidents_leads_to_them_and_a_cut_list_says_so(empty):
    in_thread(add_forecasts, empty.location, "test")
    before = len(parse(empty.page("/forecasts").text).all("#missed", "li"))
    kills = [incident(f"sudden-{number}", number, namespace="late") for number in range(27)]
    add(empty.location, *kills, incident("waiting", namespace="late", cause="unschedulable"))
    text = empty.page("/forecasts?namespace=late").text
    links = [link.attributes["href"] for link in parse(text).all("#missed", "a")]
    assert (before, links) == (0, [f"/incidents/{kill.id}" for kill in kills[:1:-1]])
    assert '<a href="#missed">27</a>' in text
    assert "Showing the newest 25 of 27." in text


def test_the_names_in_a_rows_summary_are_links(empty):
    add(empty.location, incident("web", summary="Pod shop/web failed on node node-1.", node="node-1"))
    links = [link.attributes["href"] for link in parse(empty.page("/").text).all(".summary", "a")]
    assert links == ["/?cluster=test&namespace=shop&pod=web", "/nodes/node-1?cluster=test"]


def test_the_notice_has_the_soonest_forecasts_and_says_that_there_are_more(empty):
    add_open_forecasts(empty.location, 30, 10, 20)
    links = [link.attributes["href"] for link in parse(empty.page("/").text).all(".forecast", "a")]
    assert [href.partition("#")[2] for href in links if "#" in href] == ["f10", "f20"]
    assert links[-1] == "/forecasts?outcome=open"


def test_a_hidden_culprit_is_not_named_and_cannot_be_found_by_a_filter(tmp_path):
    class Viewer:
        scope = Scope(namespaces=frozenset({"web"}))

    async def read(namespace):
        async with open_for_writing(location) as database:
            return await read_open_forecasts(Reader(database, Viewer()), Filter(namespaces=(namespace,)), clock.now())

    location = add_open_forecasts(tmp_path / "inquest.db", 30)
    own, other = (in_thread(asyncio.run, read(namespace)) for namespace in ("web", "ml"))
    assert ([forecast.culprit for forecast in own.soonest], other.soonest) == ([None], [])


def test_the_pod_that_went_in_place_of_the_victim_is_a_link(empty):
    in_thread(add_forecasts, empty.location, "test")
    assert '<a href="/?cluster=test&amp;namespace=ml&amp;pod=trainer">ml/trainer</a>.' in empty.page("/forecasts").text


@pytest.mark.slow(seconds=3)
def test_the_first_screen_says_whether_the_fix_worked_and_each_count_leads_to_its_incidents(page, empty):
    add_rollouts(empty.location, failing_every_40_minutes(), life(NEW, "bbb", FIXED_AT, kills=[FIXED_AT + HOUR]))
    page.set_viewport_size(PHONE)
    for count, pod in (("1", "bbb"), ("10", "aaa")):
        page.goto(empty.url + WEB)
        expect(page.locator(".fix-answer")).to_contain_text("Not fixed: this version had 1 kill")
        expect(page.locator(".fix-answer")).to_be_in_viewport(ratio=1)
        page.locator("#fix-test").get_by_role("link", name=re.compile(rf"^{count}\b")).click()
        expect(page.locator(".incident-title > a")).to_have_text([f"shop/web-{pod}-00000"])


@pytest.mark.parametrize(("rollouts", "is_cut"), [(6, False), (7, True)])
def test_the_table_of_versions_says_when_it_leaves_out_periods(empty, rollouts, is_cut):
    versions = [(OLD, "aaa"), (NEW, "bbb")]
    add_rollouts(empty.location, *(life(*versions[n % 2], n * HOUR, (n + 1) * HOUR, number=n) for n in range(rollouts)))
    (card,) = parse(empty.page(WEB).text).all("#fix-test")
    assert (len(card.all("th")), "and earlier periods" in card.text) == (7, is_cut)


def test_a_postmortem_says_that_a_table_is_wider_than_the_screen(page, demo, tmp_path):
    (report := tmp_path / "report.html").write_text(demo.get(f"/api/v1/export?format=html&id={EVICTION}").text)
    page.set_viewport_size(PHONE)
    page.goto(report.as_uri())
    hint = "getComputedStyle(document.querySelector('.scroll'), '::before').visibility"
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert page.evaluate(hint) == "visible"
