"""`inquest forecasts`, the route and the page."""

import json

import pytest

from tests.support.commands import refusal
from tests.support.documents import parse
from tests.support.forecasts import add_forecasts
from tests.support.site import Site, output


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(add_forecasts(tmp_path_factory.mktemp("forecasts") / "inquest.db", "test")) as running:
        yield running


@pytest.mark.parametrize("flags", [(), ("-o", "wide"), ("-o", "json", "-n", "web", "--outcome", "came_true")])
def test_the_command_prints_the_same_from_a_database_and_a_server(site, flags):
    printed = output("forecasts", "--database", site.location, *flags)
    assert "trainer" in printed
    assert printed == output("forecasts", "--server", site.url, *flags)


def test_a_cut_list_says_so_and_keeps_the_whole_score(site):
    printed = " ".join(output("forecasts", "--database", site.location, "--limit", 1).split())
    assert "and 1 more" in printed
    assert "2 came true" in printed
    assert "1 had the right victim" in printed
    assert "Showing 1 of 2" in site.page("/forecasts?limit=1").text


def test_the_route_gives_what_the_command_gives(site):
    printed = json.loads(output("forecasts", "--database", site.location, "-o", "json", "-n", "shop"))
    assert site.get("/api/v1/forecasts?namespace=shop").json == printed
    assert [forecast["container"] for forecast in printed["forecasts"]] == ["main"]


def test_the_page_links_the_pods_and_says_what_happened(site):
    text = site.page("/forecasts").text
    assert 'href="/workloads/ml/Pod/trainer?cluster=test"' in text
    assert "The pod that went was ml/trainer." in parse(text).text


def test_the_page_says_when_it_shows_one_outcome(site):
    text = site.page("/forecasts?outcome=did_not_happen&node=node-1").text
    assert 'Showing only: did not happen. <a href="/forecasts?node=node-1">' in text
    assert "No forecast matches." in text


def test_an_unknown_outcome_is_refused(site):
    assert "choose from open, came_true" in refusal("forecasts", "--database", site.location, "--outcome", "true")
    assert site.get("/api/v1/forecasts?outcome=true").status == 400
