"""The incident, node and stats pages: what the first screen says, and where the names and figures lead."""

import re
from datetime import timedelta

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from collector.store.batch import Batch
from tests.support.documents import parse
from tests.support.incidents import incident
from tests.support.objects import at, sample
from tests.support.shortages import hog, node_oom
from tests.support.site import EVICTION, add, write
from tests.usage.capacity.test_failure_counts import kill_loop

pytestmark = pytest.mark.xdist_group("browser")
expect.set_options(timeout=30_000)
PHONE, LAPTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 720}


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


def test_the_first_screen_says_what_happened_who_caused_it_and_what_to_do(page, empty):
    bundle = replace(node_oom(hog()), team="search")
    add(empty.location, bundle)
    page.goto(f"{empty.url}/incidents/{bundle.id}")
    for screen in (PHONE, LAPTOP):
        page.set_viewport_size(screen)
        for part in (".lead", "#caused-by", ".verdict li"):
            expect(page.locator(part).first).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]
    expect(page.locator(".lead a")).to_have_text(["shop/api", "node-1", "shop/hog"])
    node, culprit = (page.locator("#signals figure").nth(index) for index in range(2))
    expect(culprit).to_contain_text("culprit shop/hog")
    assert node.bounding_box()["y"] == culprit.bounding_box()["y"]
    page.locator("#caused-by").get_by_role("link", name="Deployment/etl").click()
    expect(page.locator("h1")).to_have_text("etl")


def test_a_table_says_that_it_scrolls_only_while_it_is_too_wide(page, demo):
    page.goto(f"{demo.url}/incidents/{EVICTION}")
    hint = "table => getComputedStyle(table, '::before').visibility"
    for screen, visibility in ((PHONE, "visible"), (LAPTOP, "hidden")):
        page.set_viewport_size(screen)
        page.wait_for_function(f"() => ({hint})(document.querySelector('#ranking .scroll')) === '{visibility}'")
    expect(page.locator("#ranking a")).to_have_text(["web/bystander", "ml/trainer", "web/within-request"])


def test_the_latest_failure_of_a_node_is_the_last_kill_of_its_oldest_incident(empty):
    evictions = [incident(f"web-{n}", 100 + n, cause="api_eviction") for n in range(120)]
    add(empty.location, kill_loop("api", [0, 590]), *evictions)
    samples = [sample(when).sample for when in range(0, 601, 60)]
    write(empty.location, lambda writer: writer.commit(Batch("test", samples=samples)))
    page = parse(empty.page(f"/nodes/node-1?until={at(0) + timedelta(hours=1):%FT%TZ}").text)
    assert page.texts(".latest-failure", "a") == ["shop/api"]
    *_, line, label = page.all(".charts", "figure")[0].all(".failure")
    assert (label.text, float(line.attributes["x1"].rstrip("%")) > 95) == ("latest failure", True)
    assert "leave out 71 more" in page.text


def test_each_count_in_the_stats_leads_to_a_list_of_as_many_incidents(empty):
    waits = [incident(f"etl-{n}", n, None, cause="unschedulable", workload="etl", team="data") for n in range(2)]
    add(empty.location, kill_loop("api", [0, 10, 20], team="data"), incident("other", 5, team="ads"), *waits)
    page = parse(empty.page("/stats?team=data&since=2026-01-01").text)
    cells = [cell for table in page.all("table") for cell in table.all("td") if cell.text != "0"]
    assert [cell.text for cell in cells[:4]] == ["data", "5 (3 incidents)", "3", "2"]
    for cell in cells:
        (link,) = cell.all("a")
        reply = empty.page(link.attributes["href"])
        assert reply.status == 200
        if counted := re.fullmatch(r"(?:\d+ \()?(\d+) incidents?\)|(2)", cell.text):
            assert f"{counted[1] or counted[2]} incident" in " ".join(parse(reply.text).texts("h2"))
