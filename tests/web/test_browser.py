"""The pages in headless Chromium."""

from datetime import timedelta

import pytest
from playwright.sync_api import expect

from collector.util import clock
from tests.support.incidents import incident, revised
from tests.support.site import EVICTION, OOM, REFUSAL, TOKEN, WAIT, Site, add, add_watch

pytestmark = pytest.mark.xdist_group("browser")


def rows(page):
    return page.locator("section > .incidents .incident-title > a")


def is_live(page):
    expect(page.get_by_role("status")).to_contain_text("Live")


@pytest.mark.parametrize(
    ("link", "verdict", "shown"),
    [
        (
            "web/bystander",
            "Evicted from a node low on memory",
            {
                "#signals text.threshold": "threshold 200Mi",
                "#signals text.failure": "evicted",
                "#ranking tr:has-text('evicted')": "web/bystander",
                "#ranking tr:has-text('culprit')": "ml/trainer",
            },
        ),
        (
            "shop/checkout-6cb5bf6d87-lb8xd",
            "OOM-killed at its memory limit",
            {"#signals text.threshold": "limit 96Mi", "#kills": "70.4Mi", "#log pre": "holding 92 MiB"},
        ),
        ("ai/replica-2", "No node fits the pod", {"#sheet tbody th": "gpu-1", "#sheet .blocks": "needs 12, has 8"}),
        (
            "ops/pinned",
            "Rejected by a node under pressure",
            {"#signals figcaption": "nodefs.available", "#signals text.failure": "refused", "#chain a": "transcoder"},
        ),
        ("web/drained", "Evicted through the Eviction API", {".verdict": "Other disruption", "#timeline": "Created"}),
    ],
)
def test_from_the_overview_to_each_kind_of_incident(page, demo, link, verdict, shown):
    page.goto(demo.url)
    page.get_by_role("link", name=link, exact=True).first.click()
    expect(page.locator("h1")).to_have_text(f"{verdict} {link}")
    expect(page.locator("h2").first).to_have_text("Next steps")
    for selector, text in shown.items():
        expect(page.locator(selector).first).to_contain_text(text)


def test_a_filter_shows_in_the_address_and_the_address_restores_it(page, demo):
    page.goto(demo.url)
    unfiltered = rows(page).all_inner_texts()
    page.get_by_label("Namespace").fill("web")
    page.get_by_role("combobox", name="Category").select_option("container_oom")
    page.get_by_role("button", name="Filter").click()
    expect(page).to_have_url(f"{demo.url}/?namespace=web&category=container_oom")
    expect(rows(page)).to_have_text(["web/search"])
    expect(page.get_by_label("Namespace")).to_have_value("web")
    page.get_by_role("link", name="Clear").click()
    expect(rows(page)).to_have_count(len(unfiltered))
    assert len(unfiltered) > 1


def test_incidents_arrive_without_a_reload_also_after_the_server_restarts(page, empty, errors):
    add_watch(empty.location, clock.now() - timedelta(hours=1))
    page.goto(f"{empty.url}/?namespace=shop")
    page.get_by_label("Search").fill("half typed")
    is_live(page)
    add(empty.location, incident("first"), incident("unwanted", namespace="data"))
    expect(rows(page)).to_have_text(["shop/first"])
    assert errors == []

    empty.stop()
    expect(page.get_by_role("status")).to_contain_text("Reconnecting")
    add(empty.location, incident("meanwhile", 10))
    empty.start()
    expect(rows(page)).to_have_text(["shop/meanwhile", "shop/first"])
    expect(page.get_by_label("Search")).to_have_value("half typed")
    errors[:] = [error for error in errors if "net::ERR_" not in error]


def test_an_incidents_page_follows_its_revisions_and_keeps_open_sections_open(page, empty):
    first = incident("api", lasted=None)
    add(empty.location, first)
    page.goto(f"{empty.url}/incidents/{first.id}")
    page.locator("#raw-pod summary").click()
    add(empty.location, revised(first, summary="It was worse."))
    expect(page.locator(".lead")).to_have_text("It was worse.")
    expect(page.locator("#raw-pod pre")).to_be_visible()
    expect(page.locator("#raw-pod summary")).to_be_focused()


def test_a_downloaded_report_stands_alone(page, demo, tmp_path):
    page.goto(f"{demo.url}/incidents/{EVICTION}")
    with page.expect_download() as download:
        page.get_by_role("link", name="Report").click()
    assert download.value.suggested_filename == f"inquest-{EVICTION}.html"
    download.value.save_as(report := tmp_path / "report.html")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(report.as_uri())
    expect(page.locator("h1")).to_have_text("web/bystander: evicted from a node low on memory")
    expect(page.locator("polyline").first).to_be_visible()
    assert requested == [report.as_uri()]


def test_from_the_workloads_to_an_envelope_and_to_the_stats(page, demo):
    page.goto(demo.url)
    page.get_by_role("link", name="Workloads", exact=True).click()
    page.get_by_role("link", name="shop/Deployment/checkout").click()
    expect(page.locator(".gauge", has_text="memory")).to_contain_text("limit 96Mi")
    expect(page.get_by_role("row", name="memory limit")).to_contain_text("150Mi")
    page.get_by_role("link", name="Stats").click()
    page.get_by_label("Cost of a GPU-day").fill("18")
    page.get_by_role("button", name="Show").click()
    expect(page.get_by_text("an accounting estimate, not a saving")).to_be_visible()
    expect(page.get_by_role("row", name="stranded by cpu + memory")).to_be_visible()


def test_the_keyboard_is_enough(page, demo):
    def tab_to(target):
        for _ in range(40):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {target}")

    page.goto(demo.url)
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_in_viewport()
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("Search"))
    page.keyboard.type("checkout\n")
    expect(rows(page)).to_have_count(1)
    tab_to(rows(page))
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{demo.url}/incidents/{OOM}")
    tab_to(page.locator("#raw-pod summary"))
    page.keyboard.press("Enter")
    expect(page.locator("#raw-pod pre")).to_contain_text("memory: 96Mi")


def test_local_time_and_the_theme_are_remembered(page, demo):
    page.goto(f"{demo.url}/incidents/{EVICTION}")
    first_seen, tick = page.locator(".facts time").first, page.locator("text[data-time]").first
    expect(first_seen).to_have_text("2026-12-25 06:20:19 UTC")
    expect(tick).to_have_text("06:17")
    page.get_by_role("button", name="Time: UTC").click()
    page.get_by_role("button", name="Theme: auto").click()
    page.reload()
    expect(first_seen).to_have_text("2026-12-25 11:50:19 GMT+5:30")
    expect(tick).to_have_text("11:47")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 21, 26)")


def test_signing_in_and_out_under_a_path_prefix(page, own_demo_database, errors):
    with Site(own_demo_database, token=TOKEN, path_prefix="/inquest") as site:
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(f"{site.url}/?namespace=shop")
        page.get_by_label("Token").fill("not-the-token")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("The token is not the one")
        assert "401" in errors.pop()
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page).to_have_url(f"{site.url}/?namespace=shop")
        rows(page).click()
        is_live(page)
        assert page.evaluate("document.cookie") == ""
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")
        page.goto(f"{site.url}/incidents/{OOM}")
        expect(page.locator("h1")).to_have_text("Sign in")
        assert all(url.startswith(f"{site.url}/") for url in requested)
        page.close()


def test_nothing_scrolls_sideways_on_a_phone(page, own_demo_database, tmp_path):
    long = incident("p" * 253, namespace="n" * 63, node="ip-" * 20, workload="w" * 63)
    with Site(add(own_demo_database, long)) as site:
        (report := tmp_path / "report.html").write_text(site.get("/api/v1/export?format=html").text)
        paths = ["/", "/nodes/real-node", f"/nodes/{long.node}", f"/workloads/{long.namespace}/Deployment/{'w' * 63}"]
        paths += ["/stats?compare=true&gpu_day_cost=18", "/workloads", "/workloads/shop/Deployment/checkout"]
        paths += [f"/incidents/{incident_id}" for incident_id in (EVICTION, OOM, WAIT, REFUSAL, long.id)]
        page.set_viewport_size({"width": 390, "height": 800})
        for url in (*(site.url + path for path in paths), report.as_uri()):
            page.goto(url)
            page.evaluate("document.querySelectorAll('details').forEach((details) => { details.open = true; })")
            assert page.evaluate("document.documentElement.scrollWidth") == 390, url
