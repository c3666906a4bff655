"""Finding one failure among thousands, in headless Chromium."""

import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import pairwise
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from collector.observations import Cursor, Gap
from collector.query.grouping import state_of
from collector.store.batch import Batch
from collector.util import clock
from tests.support.incidents import incident
from tests.support.mixed import NAMESPACES, NODES, NOW, mixed
from tests.support.site import Site, add, add_watch, output, write

pytestmark = pytest.mark.xdist_group("browser")

HOUR = timedelta(hours=1)
LAST_DAY = "since=2026-03-09T12:00:00Z&until=2026-03-10T12:00:00Z"
# Reads what a person sees in one call, which is much quicker than a call for each element.
_READ = """() => {
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const numbers = (text) => (text.replaceAll(",", "").match(/\\d+/g) ?? []).map(Number);
  const number = (element) => (element ? numbers(element.textContent)[0] : 0);
  const links = (selector, count = number) => all(selector).map((a) => [a.getAttribute("href"), count(a)]);
  const sum = (list) => list.reduce((total, value) => total + value, 0);
  const items = all(".list > .incidents > li");
  return {
    total: number(document.querySelector(".list h2")),
    totals: all(".totals b").map(number),
    brief: number(document.querySelector("#brief summary")),
    rows: items.map((li) => [
      li.querySelector(".incident-title > a").id.split("-")[1],
      number(li.querySelector(".count")) || 1,
      number(li.querySelector("a.bad")) || all("span.bad", li).length,
    ]),
    bars: links("a.bar", (a) => sum(numbers(a.querySelector("title").textContent.split(": ")[1]))),
    earlier: links("#earlier"),
    counts: links(".totals a"),
    folds: links("[id^=group-]", (a) => number(a.parentElement.querySelector(".count"))),
    open_in_folds: links(".counts a"),
    rankings: links(".top-list a", (a) => number(a.parentElement.querySelector("b"))),
    older: document.querySelector("[rel=next]")?.getAttribute("href") ?? null,
  };
}"""


@pytest.fixture(scope="module")
def bundles():
    return mixed()


@pytest.fixture(scope="module")
def site(bundles, tmp_path_factory):
    location = add(tmp_path_factory.mktemp("mixed") / "mixed.db", *bundles)
    gap = Gap(source="pods", start=NOW - 9 * HOUR, end=NOW - 6 * HOUR, reason="The version had expired.")
    with Site(add_watch(location, NOW - 96 * HOUR, gaps=[gap])) as served:
        yield served


def read(page, url=None):
    if url:
        page.goto(url)
    return page.evaluate(_READ)


def titles(page):
    return page.locator(".list > .incidents .incident-title")


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).click()
    return read(page)


def submit(page, **fields):
    if set(fields) != {"Search"} and page.locator(".more-filters details:not([open])").count():
        page.get_by_text("More filters").click()
    for label, text in fields.items():
        page.get_by_role("textbox", name=label).fill(text)
    with page.expect_navigation():
        page.get_by_role("button", name="Filter").click()


def parameters(page):
    return {name: value for name, (value,) in parse_qs(urlsplit(page.url).query).items()}


def _has_cause(*causes):
    return lambda bundle: bundle.cause in causes


# For each filter: some values, and which incidents each must find.
_FILTERS = {
    "namespace": {name: lambda bundle, name=name: bundle.namespace == name for name in NAMESPACES},
    "node": {name: lambda bundle, name=name: bundle.node == name for name in NODES},
    "cause": {name: _has_cause(*name.split(",")) for name in ("unschedulable", "memory_limit,runtime_oom")},
    "category": {"scheduler_rejection": _has_cause("unschedulable", "preempted")},
    "selector": {"tier=front": lambda bundle: bundle.labels["tier"] == "front"},
    "team": {"research": lambda bundle: bundle.team == "research"},
    "workload": {"job/batch-*": lambda bundle: str(bundle.workload).startswith("Job/batch-")},
    "reason": {"# insufficient nvidia.com/gpu": lambda bundle: "nvidia" in bundle.summary},
    "state": {
        "open": lambda bundle: state_of(bundle) == "open",
        "resolved": lambda bundle: state_of(bundle) in ("resolved", "brief"),
    },
    "text": {
        "OOMKilled": _has_cause("memory_limit"),
        "Pending": lambda bundle: bundle.cause == "unschedulable" or "pending" in bundle.pod.name,
        "FailedScheduling cpu": lambda bundle: "cpu" in bundle.summary,
        "persistentvolumeclaim": lambda bundle: "claim" in bundle.summary,
    },
}


def random_search(rng, bundles):
    """The parameters, and the incidents that they must find, without the help of the store."""
    query = {name: rng.choice(list(_FILTERS[name])) for name in rng.sample(list(_FILTERS), rng.choice((1, 1, 2)))}
    conditions = [lambda bundle: not bundle.withdrawn, *(_FILTERS[name][value] for name, value in query.items())]
    grain = timedelta(seconds=rng.choice((1, 900, 3600)))
    end = NOW - rng.choice((0, 1)) * rng.randrange(48 * HOUR // grain) * grain
    start = end - rng.randint(1, rng.choice((3, 30)) * HOUR // grain) * grain
    period = rng.choice((["since"], ["since", "until"], ["since", "until"], ["began"], ["until"]))
    texts = {"since": start.isoformat(), "until": end.isoformat(), "began": f"{start.isoformat()}..{end.isoformat()}"}
    in_period = {
        "since": lambda bundle: bundle.last_seen >= start,
        "until": lambda bundle: bundle.first_seen <= end,
        "began": lambda bundle: start <= bundle.first_seen < end,
    }
    conditions += (in_period[name] for name in period)
    found = [bundle for bundle in bundles if all(holds(bundle) for holds in conditions)]
    return query | {name: texts[name] for name in period}, found


def listed_rows(site, query):
    flags = (f"--{name}={value}" for name, value in query.items())
    with ThreadPoolExecutor(1) as thread:  # Playwright keeps a loop running in this one.
        lines = thread.submit(output, "list", "--database", site.location, *flags).result()
    for line in re.findall(r"^[0-9a-f]{20} .*", lines, re.MULTILINE):
        similar, still_open = re.search(r"(\d+) similar", line), re.search(r"  (\d+ )?open\b", line)
        yield [line[:20], int(similar[1]) if similar else 1, int(still_open[1] or 1) if still_open else 0]


def check_search(page, site, query, found):
    """Returns the first page, and how many pages there are."""
    states = Counter(map(state_of, found))
    total = len(found) - states["brief"]
    views = [first := read(page, f"{site.url}/?{urlencode(query)}")]
    while views[-1]["older"]:
        views.append(read(page, site.url + views[-1]["older"]))
    for view in views:
        assert (view["total"], view["brief"]) == (total, states["brief"]), query
        assert (sum(view["totals"][:-1]), view["totals"][-1]) == (total, states["open"]), query
        assert sum(count for _, count in view["bars"] + view["earlier"]) == total, query
    rows = [row for view in views for row in view["rows"]]
    assert (sum(row[1] for row in rows), sum(row[2] for row in rows)) == (total, states["open"]), query
    assert {row[0] for row in rows} <= {bundle.id for bundle in found}, query
    assert rows == list(listed_rows(site, query)), query
    return first, len(views)


@pytest.mark.slow(seconds=12)
def test_the_count_the_chart_the_pages_and_the_command_agree(page, site, bundles):
    rng = random.Random(18)
    checked = [check_search(page, site, *random_search(rng, bundles)) for _ in range(8)]
    assert max(pages for _, pages in checked) > 1
    for kind in ("bars", "earlier", "counts", "folds", "open_in_folds", "rankings"):
        for href, count in rng.sample([link for first, _ in checked for link in first[kind]], 2):
            assert read(page, site.url + href)["total"] == count, href


def test_a_storm_is_one_row_and_hides_no_other_failure_reason_or_job(page, site):
    page.goto(f"{site.url}/?{LAST_DAY}")
    assert [" ".join(text.split()) for text in titles(page).all_inner_texts()[:6]] == [
        "120 workloads in 4 namespaces No node fits the pod 600 similar 200 open",
        "shop/checkout-7d9f8-x2k4p OOM-killed at its memory limit open",
        "web/svc7-gpu No node fits the pod open",
        "ml/Job/train-bert2-* OOM-killed at its memory limit 12 similar none open",
        "ml/Job/train-*-eval OOM-killed at its memory limit 11 similar none open",
        "ml/train-llama3-0 OOM-killed at its memory limit",
    ]
    most_affected = page.get_by_role("link", name="shop/Deployment/svc0")
    expect(most_affected).to_have_attribute("href", "/workloads/shop/Deployment/svc0?cluster=test")
    workloads = follow(page, "120 workloads in 4 namespaces")
    assert (workloads["total"], {count for _, count, _ in workloads["rows"]}) == (600, {5})
    follow(page, "shop/Deployment/svc0")
    expect(titles(page).locator("> a")).to_have_text([f"shop/svc0-{number}" for number in range(0, 600, 120)])


@pytest.mark.parametrize(("width", "height", "rows"), [(1366, 768, 4), (390, 800, 3)])
def test_the_first_screen_holds_several_rows_and_the_axis_has_dates_that_do_not_overlap(
    page, site, width, height, rows
):
    page.set_viewport_size({"width": width, "height": height})
    page.goto(f"{site.url}/?since=2026-03-08T00:00:00Z&until=2026-03-10T12:00:00Z")
    expect(titles(page).nth(rows - 1)).to_be_in_viewport(ratio=1)
    labels = page.locator("text[data-time]").evaluate_all(
        "(all) => all.map((text) => [text.textContent, text.getBoundingClientRect().toJSON()])"
    )
    dates = [(text, box) for text, box in labels if "-" in text]
    assert len({text for text, _ in dates}) > 1
    assert all(left["right"] < right["left"] for (_, left), (_, right) in pairwise(dates))
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_old_open_incidents_are_counted_but_are_in_no_bar(page, site):
    view = read(page, f"{site.url}/?{LAST_DAY}&workload=old")
    assert (view["total"], view["bars"]) == (40, [])
    earlier = follow(page, "40 began earlier")
    assert (earlier["total"], titles(page).locator("> a").all_inner_texts()) == (40, ["ml/StatefulSet/old"])


def test_time_that_was_not_watched_does_not_look_quiet(page, site):
    before_the_start, unknown_cluster = "since=2026-03-01&until=2026-03-03T00:00Z", f"{LAST_DAY}&cluster=other"
    for query, unwatched in ((LAST_DAY, "3h"), (before_the_start, "2d"), (unknown_cluster, "1d")):
        page.goto(f"{site.url}/?{query}&namespace=quiet")
        expect(page.locator("text.not-watched")).to_be_visible()
        expect(page.locator("#unwatched-periods b")).to_have_text(f"Not watched for {unwatched}")
        expect(page.locator(".empty")).to_contain_text("Some may have been missed")


@pytest.mark.slow(seconds=3)
def test_the_search_takes_what_kubectl_and_the_page_show(page, site, bundles):
    checkout = next(bundle for bundle in bundles if bundle.pod.name.startswith("checkout"))
    page.goto(f"{site.url}/?began=2026-03-10T11:37:00Z..2026-03-10T11:38:01Z&state=open")
    for text in ("OOMKilled", checkout.id[:8].upper(), "shop/checkout"):
        submit(page, Search=text)
        assert read(page)["rows"] == [[checkout.id, 1, 1]], text
    for text in ("FailedScheduling nvidia", "Pending web/svc7 gpu)"):
        submit(page, Search=text)
        expect(titles(page).locator("> a")).to_have_text(["web/svc7-gpu"])


def test_a_short_id_opens_its_incident_or_lists_those_that_share_it(page, empty, errors):
    add(empty.location, incident("one", id="abcd1" + "0" * 15), incident("two", 9, id="abcd2" + "0" * 15))
    page.goto(f"{empty.url}/incidents/ABCD1")
    expect(page.locator("h1")).to_contain_text("shop/one")
    page.goto(f"{empty.url}/incidents/abcd")
    expect(titles(page).locator("> a")).to_have_text(["shop/two", "shop/one"])
    assert empty.get("/api/v1/incidents/abcd2").json["pod"]["name"] == "two"
    assert empty.get("/api/v1/incidents/abcd").json["detail"] == "several ids start with 'abcd'; give a longer prefix"
    assert page.goto(f"{empty.url}/incidents/abcd3").status == 404
    assert "404" in errors.pop()


@pytest.mark.slow(seconds=3)
def test_a_typed_time_is_read_in_the_zone_that_the_page_shows(page, site):
    began = "2026-03-10 17:08:00 GMT+5:30"
    page.goto(f"{site.url}/?workload=checkout")
    page.get_by_role("button", name="Time: UTC").click()
    expect(page.locator(".incident-time time")).to_have_text(began)
    for until, total in (("2026-03-10 17:07", 0), ("2026-03-10 17:08", 1), (began, 1), ("now", 1), ("2026-03-09", 0)):
        submit(page, Until=until)
        assert read(page)["total"] == total, until
    expect(page.locator(".chip time")).to_have_text("2026-03-09 23:59:59 GMT+5:30")

    page.goto(f"{site.url}/?workload=checkout&since=2026-03-01T00:00:00Z&until=2026-03-11T00:00:00Z")
    expect(page.locator("[name=since]")).to_have_value("2026-03-01 05:30:00 GMT+5:30")
    expect(page.locator("text[data-time]").first).to_have_text(re.compile(r"^03-0\d 05:30$"))
    submit(page, Search="checkout")
    assert parameters(page)["since"] == "2026-03-01T00:00:00Z"


@pytest.mark.parametrize("path", ["/nodes/node-1", "/stats"])
def test_a_refused_filter_can_be_corrected_and_keeps_the_others(page, empty, errors, path):
    page.goto(f"{empty.url}{path}?since=soon&namespace=shop")
    expect(page.get_by_role("alert")).to_contain_text("Since is 'soon'")
    assert "400" in errors.pop()
    submit(page, Since="2h")
    assert (urlsplit(page.url).path, parameters(page)) == (path, {"since": "2h", "namespace": "shop"})
    expect(page.get_by_role("alert")).to_have_count(0)


def test_paging_and_the_link_to_a_period_keep_their_rows_while_incidents_arrive(page, empty):
    def arrived(name, at):
        return incident(name, workload=name, first_seen=at, last_seen=at, resolved_at=at)

    now = clock.now()
    add(empty.location, *(arrived(f"app{number}", now - (number + 1) * HOUR) for number in range(60)))
    first = read(page, f"{empty.url}/?since=7d")
    fixed = page.get_by_role("link", name="Link to this period").get_attribute("href")
    second = follow(page, "Older incidents")
    add(empty.location, arrived("late", clock.now() + timedelta(minutes=1)))
    assert (second["total"], len(first["rows"]), len(second["rows"]), second["older"]) == (60, 50, 10, None)
    for view in (follow(page, "Newer incidents"), read(page, empty.url + fixed)):
        assert (view["total"], view["rows"]) == (60, first["rows"])
    assert "7d" not in fixed
    assert read(page, f"{empty.url}/?since=7d")["total"] == 61


def test_back_shows_the_filter_of_that_page(page, empty):
    page.goto(f"{empty.url}/?namespace=shop")
    page.get_by_role("combobox", name="Category").select_option("container_oom")
    submit(page, Namespace="data", Since="2026-03-01")
    page.go_back()
    for name, value in {"namespace": "shop", "category": "", "since": ""}.items():
        expect(page.locator(f"[name={name}]")).to_have_value(value)
    # Playwright turns off the back-forward cache, which restores a page with what was typed in it.
    page.get_by_label("Namespace").fill("data")
    page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', { persisted: true }))")
    expect(page.get_by_label("Namespace")).to_have_value("shop")


def test_it_says_live_only_if_a_new_incident_would_appear(page, empty):
    status, hour_ago = page.get_by_role("status"), clock.now() - HOUR
    add_watch(empty.location, hour_ago)
    page.goto(f"{empty.url}/?until=now")
    expect(status).to_have_text("● Live")
    page.locator(".list h2").select_text()
    expect(status).to_have_text("○ Paused while text is selected")
    add(empty.location, incident("new", lasted=None, first_seen=clock.now(), last_seen=clock.now()))
    page.evaluate("getSelection().removeAllRanges()")
    expect(titles(page)).to_have_count(1)
    expect(status).to_have_text("● Live")

    page.goto(f"{empty.url}/?until=10m")
    expect(status).to_have_text("○ Past period")
    stopped = dict.fromkeys(("pods", "events"), Cursor("1", hour_ago, hour_ago - HOUR))
    write(empty.location, lambda writer: writer.commit(Batch("stopped", cursors=stopped)))
    page.goto(empty.url)
    expect(status).to_have_text("○ Not watching")
    expect(page.locator(".notice")).to_contain_text("cluster stopped has not been watched")
