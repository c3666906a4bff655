"""An incident's team and labels, from the objects in the cluster to the routes and the filters."""

import json

import msgspec
import pytest

from collector.alerts.routing import Router
from collector.config.alerts import AlertSettings
from collector.query.filters import BadFilter, Filter
from collector.reports import caused_by
from collector.store.reader import Reader
from collector.store.writer import Writer
from tests.support.incidents import incident, revised
from tests.support.objects import Investigation, at, event, killed, pod, seen
from tests.support.site import Site, add, output

NAME = "api-6cb5bf6d87"
OWNED = {"ownerReferences": [{"kind": "ReplicaSet", "name": NAME, "uid": f"uid-{NAME}", "controller": True}]}
QUOTA = (
    'Error creating: pods "api-x" is forbidden: exceeded quota: cpus, requested: cpu=2, used: cpu=9, limited: cpu=10'
)


def namespace(**labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": labels}}


def replica_set(**labels):
    metadata = {"namespace": "shop", "name": NAME, "uid": f"uid-{NAME}", "labels": labels}
    return {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata}


def victim(**labels):
    return pod(metadata=OWNED | {"labels": labels}, containerStatuses=killed())


def refusal():
    return event("FailedCreate", QUOTA, kind="ReplicaSet", name=NAME, by="replicaset-controller")


def sinks(match, bundle):
    settings = {"default_sinks": ["others"], "routes": [{"match": match, "sinks": ["own"]}]}
    return list(Router(msgspec.convert(settings, AlertSettings), ["own", "others"]).rules(bundle))


@pytest.mark.parametrize(
    ("objects", "team"),
    [
        ([victim(), namespace()], None),
        ([victim(), namespace(team="platform")], "platform"),
        ([victim(team=""), namespace(team="platform")], "platform"),
        ([victim(team="search"), namespace(team="platform")], "search"),
        ([victim(team="search"), replica_set(team="payments"), namespace(team="platform")], "payments"),
        ([refusal(), namespace(team="platform")], "platform"),
        ([refusal(), replica_set(team="payments"), namespace(team="platform")], "payments"),
    ],
)
def test_the_workloads_label_outranks_the_namespaces_in_any_order(objects, team):
    assert [Investigation(*order).only.team for order in (objects, objects[::-1])] == [team, team]


def test_a_namespace_that_changes_hands_takes_its_open_incidents_along():
    found = Investigation(namespace(team="platform"), victim(), seen(namespace(team="search"), 10))
    assert found.only.team == "search"


def test_the_label_is_chosen_in_the_configuration(tmp_path):
    dump, config = tmp_path / "dump.json", tmp_path / "config.yaml"
    items = [victim(team="search"), namespace(**{"example.com/owner": "platform"})]
    dump.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    config.write_text("team_label: example.com/owner")
    database = tmp_path / "inquest.db"
    output("import", dump, "--config", config, "--database", database)
    for command in (("analyze", dump, "--config", config), ("list", "--team", "platform", "--database", database)):
        assert [found["team"] for found in json.loads(output(*command, "-o", "json"))["incidents"]] == ["platform"]


def test_a_refused_creation_has_its_controllers_labels_so_a_route_finds_it():
    sibling = pod("api-0", metadata=OWNED | {"labels": {"tier": "gold", "apps.kubernetes.io/pod-index": "0"}})
    bundle = Investigation(sibling, refusal(), replica_set(app="api")).only
    assert bundle.labels == {"app": "api", "tier": "gold"}
    assert [sinks({"selector": f"app={name}"}, bundle) for name in ("api", "web")] == [["own"], ["others"]]
    assert caused_by.sentence(bundle) == "The ResourceQuota cpus."


@pytest.mark.parametrize(("team", "sink"), [("search", "own"), ("platform", "others"), (None, "others")])
def test_a_route_matches_the_team(team, sink):
    assert sinks({"team": ["search", "payments"]}, incident("api", team=team)) == [sink]


async def test_the_store_filters_and_counts_by_team_and_follows_a_change(store):
    moved, forged = incident("b", 1, team="search"), incident("c", 2, labels={"inquest:team": "search"})
    await Writer(store).import_bundles([incident("a", team="search"), moved, forged])
    await Writer(store).import_bundles([revised(moved, team="payments")])
    reader = Reader(store)

    async def names(*teams):
        return [found.pod.name for found in (await reader.page(Filter.parse(at(9), team=teams), limit=9)).incidents]

    assert [await names("search"), await names("search,payments"), await names("none")] == [["a"], ["b", "a"], []]
    counts = (await reader.counts(Filter(), ["team"])).counts
    assert {row.key["team"]: row.count for row in counts} == {None: 1, "payments": 1, "search": 1}


def test_the_team_is_a_parameter_of_its_own_and_no_selector_reaches_it():
    assert Filter.parse(at(0), team=["a"], selector=["app"]).query() == [("team", "a"), ("selector", "app")]
    with pytest.raises(BadFilter):
        Filter.parse(at(0), selector=["inquest:team=a"])


def test_the_api_the_page_and_the_client_filter_by_team(tmp_path):
    with Site(add(tmp_path / "teams.db", incident("mine", team="search"), incident("theirs", team="ads"))) as site:
        texts = [site.get("/api/v1/incidents?team=search").text, site.page("/?team=search").text]
        texts += [output(command, "--team", "search", "--server", site.url) for command in ("list", "stats")]
    assert [("mine" in text, "theirs" in text) for text in texts] == [(True, False)] * 4
