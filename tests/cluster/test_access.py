"""`--auth kubernetes`, with real service accounts on the lab's API server."""

import json
import os
import shutil
from datetime import timedelta
from itertools import islice
from types import SimpleNamespace

import pytest

from collector.mcp.server import TOOLS
from collector.observations import Gap
from collector.reports.formats import FORMATS
from collector.util import clock
from collector.util.errors import InquestError
from collector.util.health import Health
from collector.web import kubernetes_auth
from collector.web import site as web_site
from collector.web.app import create_app
from lab.cluster import Cluster, pod, wait
from tests.support import assistants
from tests.support.commands import inquest
from tests.support.documents import parse
from tests.support.forecasts import add_forecasts
from tests.support.incidents import incident
from tests.support.lab import documented_rules, service_account_token, write_kubeconfig
from tests.support.sessions import session_with
from tests.support.site import DISK_EVICTION, EVICTION, OOM, REFUSAL, Site, add, add_watch, output

SINCE = "since=2026-12-01"
OTHER_CLUSTER = incident("foreigner", namespace="web", cluster="elsewhere", node="real-node")
# Names that a user with access to only `web` and `ops` must never see.
SECRETS = ("trainer", "checkout", "transcoder", "replica-2", "payroll", "foreigner", OOM)
CHECKOUT = "/api/v1/envelopes/shop/Deployment/checkout"
OPEN_ROUTES = {"/healthz", "/readyz", "/openapi.json", "/static/{name}", "/sign-out"}
OPEN_ROUTES |= {"/sign-in", "/sign-in/oidc", "/sign-in/oidc/callback"}
# For every other route, requests whose replies contain some of SECRETS for a user with full access.
REQUESTS = {
    "/": ["/", "/?unfolded=true", f"/?{SINCE}&text=e"],
    "/incidents/{id}": [f"/incidents/{incident_id}" for incident_id in (EVICTION, REFUSAL, OOM)],
    "/nodes/{name}": ["/nodes/real-node"],
    "/workloads/{namespace}/{kind}/{name}": ["/workloads/web/Pod/bystander"],
    "/api/v1/incidents": ["/api/v1/incidents", "/api/v1/incidents?namespace=shop", "/api/v1/incidents?id=9"],
    "/api/v1/incidents/{id}": [f"/api/v1/incidents/{incident_id}" for incident_id in (EVICTION, OOM)],
    "/api/v1/incidents/{id}/chain": [
        f"/api/v1/incidents/{incident_id}/chain" for incident_id in (REFUSAL, DISK_EVICTION)
    ],
    "/api/v1/counts": [f"/api/v1/counts?by={key}" for key in ("workload", "pod", "label:app")],
    "/api/v1/coverage": [f"/api/v1/coverage?{SINCE}"],
    "/api/v1/gaps": ["/api/v1/gaps"],
    "/api/v1/export": [
        *(f"/api/v1/export?format={name}&{SINCE}" for name in FORMATS),
        f"/api/v1/export?id={REFUSAL}&chain=true",
    ],
    "/workloads": ["/workloads"],
    "/forecasts": ["/forecasts"],
    "/api/v1/forecasts": ["/api/v1/forecasts", "/api/v1/forecasts?namespace=shop"],
    "/stats": ["/stats", "/stats?compare=true"],
    "/api/v1/stats": ["/api/v1/stats", "/api/v1/stats?namespace=shop"],
    "/api/v1/envelopes": ["/api/v1/envelopes"],
    "/api/v1/envelopes/{namespace}/{kind}/{name}": [CHECKOUT],
    "/api/v1/workloads/{namespace}/{kind}/{name}/fix": ["/api/v1/workloads/shop/Deployment/checkout/fix"],
    # The routes below have separate tests.
    "/api/v1/envelopes/{namespace}/{kind}/{name}/compare": [],
    "/api/v1/alerts": [],
    "/metrics": [],
    "/mcp": [],
    "/api/v1/nodes/{name}/series": [],
    "/api/v1/stream": [],
}


def get_rules(*resources):
    return [{"apiGroups": [""], "resources": list(resources), "verbs": ["get"]}]


def serve_as(k, database, folder, rules):
    kubeconfig = write_kubeconfig(folder / "config", k.server, {"token": service_account_token(k, rules)}, k.authority)
    return Site(database, {"kubeconfig": str(kubeconfig), "cluster": "demo"}, auth="kubernetes")


def grant(k, token, namespace):
    """Gives the account's role in one more namespace, and returns the path of that binding."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}}
    user = k.call("POST", "apis/authentication.k8s.io/v1/tokenreviews", review)["status"]["user"]["username"]
    name = user.rpartition(":")[2]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
    metadata, subjects = {"name": name, "namespace": namespace}, [{"kind": "User", "name": user}]
    k.create({"kind": "RoleBinding", "metadata": metadata, "roleRef": role, "subjects": subjects})
    return f"apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/rolebindings/{name}"


@pytest.fixture(scope="module")
def cluster(lab):
    return Cluster(lab.kubeconfig)


@pytest.fixture(scope="module")
def tokens(cluster):
    web = service_account_token(cluster, get_rules("pods"), namespace="web")
    for namespace in ("ops", "later"):
        grant(cluster, web, namespace)
    return SimpleNamespace(
        web=web,
        shop=service_account_token(cluster, get_rules("pods"), namespace="shop"),
        shop_with_logs=service_account_token(cluster, get_rules("pods", "pods/log"), namespace="shop"),
        all_pods=service_account_token(cluster, get_rules("pods")),
        everything=service_account_token(cluster, get_rules("pods", "pods/log", "nodes")),
        nothing=service_account_token(cluster),
    )


@pytest.fixture(scope="module")
def site(cluster, tokens, demo_database, tmp_path_factory):
    folder, now = tmp_path_factory.mktemp("access"), clock.now()
    database = add(shutil.copy(demo_database, folder / "demo.db"), OTHER_CLUSTER)
    add_forecasts(database, "demo")
    gap = Gap(source="pods", namespace="payroll", start=now - timedelta(minutes=5), reason="payroll was not watched.")
    add_watch(database, now - timedelta(hours=1), "demo", gaps=[gap])
    with serve_as(cluster, database, folder, documented_rules("access.md")) as running:
        yield running


def routes():
    app = create_app(web_site.Site(None, Health(), sessions=None))
    return {route.resource.canonical for route in app.router.routes()}


def pods(site, token, query=""):
    return {row["pod"]["name"] for row in site.get(f"/api/v1/incidents?{query}", token).json["incidents"]}


def test_every_route_is_listed_in_this_module():
    assert routes() == OPEN_ROUTES | set(REQUESTS)


@pytest.mark.parametrize("route", sorted(routes() - OPEN_ROUTES))
def test_every_route_needs_a_valid_token_and_hides_other_namespaces(site, tokens, route):
    for token in (None, "not-a-token", tokens.everything[:-4] + "AAAA"):
        path, method = (
            route.format(id=OOM, name="real-node", namespace="a", kind="b"),
            "POST" if route.endswith(("/compare", "/mcp")) else "GET",
        )
        assert site.get(path, token, method=method).status == 401
    for path in REQUESTS[route]:
        assert any(secret in site.get(path, tokens.everything).text for secret in SECRETS), path
        for token in (tokens.web, tokens.nothing):
            reply = site.get(path, token)
            assert reply.status in (200, 404), path
            assert [secret for secret in SECRETS if secret in reply.text] == [], path


async def test_no_tool_of_an_assistant_shows_another_namespace(site, tokens):
    async def secrets_seen(token):
        seen = {}
        async with assistants.over_http(site.url, token) as client:
            for name, arguments in assistants.calls("shop/Deployment/checkout", OOM, EVICTION, REFUSAL, DISK_EVICTION):
                text = (await client.call_tool(name, arguments)).content[0].text
                # An error repeats what the caller asked for.
                secrets = {secret for secret in SECRETS if secret in text and secret not in str(arguments)}
                is_answered = "checkout" in str(arguments) and '"error"' not in text
                seen[name] = seen.get(name, set()) | secrets | ({"checkout"} if is_answered else set())
        return seen

    assert all((await secrets_seen(tokens.everything)).values())
    for token in (tokens.web, tokens.nothing):
        assert await secrets_seen(token) == {name: set() for name in TOOLS}


def test_cluster_wide_figures_need_access_to_all_namespaces(site, tokens):
    for path in ("/metrics", "/api/v1/alerts"):
        assert [site.get(path, token).status for token in (tokens.web, tokens.all_pods)] == [403, 200]
    own, total = (site.get("/api/v1/stats", token).json for token in (tokens.shop, tokens.all_pods))
    assert (own["gpus"], bool(total["gpus"])) == ([], True)
    assert 0 < own["pending"]["all"]["pods"] < total["pending"]["all"]["pods"]


def test_a_template_is_compared_only_with_records_that_the_user_may_see(site, tokens):
    replies = (
        site.get(f"{CHECKOUT}/compare", token, method="POST", body='{"containers": []}')
        for token in (tokens.web, tokens.shop)
    )
    assert [len(reply.json["envelopes"]) for reply in replies] == [0, 1]


def test_lists_counts_and_pages_show_only_permitted_namespaces(site, tokens):
    own = {"search", "drained", "too-big", "shot", "hung", "bystander", "pinned"}
    assert pods(site, tokens.web, "until=2026-12-31&node=real-node") == own
    counts = site.get("/api/v1/counts?by=namespace&node=real-node", tokens.web).json
    assert {row["key"]["namespace"]: row["count"] for row in counts["counts"]} == {"web": 6, "ops": 1}
    assert parse(site.page("/", tokens.shop).text).texts(".totals", "b") == ["1", "0", "0", "0", "1"]
    (coverage,) = site.get(f"/api/v1/coverage?{SINCE}", tokens.shop).json["clusters"]
    assert coverage["watch"]["incidents"] == 1
    assert site.get("/api/v1/counts", tokens.nothing).json == {"total": 0, "counts": []}


def test_a_hidden_incident_looks_like_a_missing_one(site, tokens):
    assert site.get(f"/api/v1/incidents/{OOM}", tokens.web).json == site.get("/api/v1/incidents/0", tokens.web).json


def test_a_ranking_shows_the_usage_of_a_hidden_pod_but_not_its_name(site, tokens):
    own, whole = (
        site.get(f"/api/v1/incidents/{EVICTION}", token).json["eviction"] for token in (tokens.web, tokens.all_pods)
    )
    assert [row["name"] for row in own["ranking"]] == ["bystander", "(hidden)", "within-request"]
    assert [row["usage"] for row in own["ranking"]] == [row["usage"] for row in whole["ranking"]]
    page = parse(site.page(f"/incidents/{EVICTION}", tokens.web).text)
    assert page.texts("#ranking", ".name")[1] == "(hidden) culprit: used the most, grew fastest"


def test_a_search_does_not_match_hidden_pod_names_or_hidden_logs(site, tokens):
    assert "bystander" in pods(site, tokens.everything, "text=trainer") & pods(site, tokens.web, "text=bystander")
    assert pods(site, tokens.web, "text=trainer") == set()
    assert "checkout-6cb5bf6d87-lb8xd" in pods(site, tokens.everything, "text=holding")
    assert pods(site, tokens.shop, "text=holding") == pods(site, tokens.all_pods, "text=holding") == set()


@pytest.mark.parametrize(
    "path", [f"/incidents/{OOM}", f"/api/v1/incidents/{OOM}", f"/api/v1/export?id={OOM}&format=html"]
)
def test_logs_need_permission_to_read_logs(site, tokens, path):
    assert "holding 92 MiB" in site.get(path, tokens.shop_with_logs).text
    for token in (tokens.shop, tokens.all_pods):
        text = site.get(path, token).text
        assert "holding 92 MiB" not in text
        assert "you may not read the logs" in text


def test_node_series_need_permission_to_get_nodes(site, tokens):
    for token, status, charts in ((tokens.everything, 200, 5), (tokens.all_pods, 403, 0)):
        assert site.get("/api/v1/nodes/real-node/series", token).status == status
        assert len(parse(site.page("/nodes/real-node", token).text).all(".charts", "figure")) == charts


def test_permissions_in_one_cluster_do_not_apply_to_another(site, tokens):
    assert site.get(f"/api/v1/incidents/{OTHER_CLUSTER.id}", tokens.everything).status == 404
    assert pods(site, tokens.everything, "cluster=elsewhere") == set()
    assert site.get("/api/v1/coverage?cluster=elsewhere", tokens.everything).json == {"clusters": []}


def test_the_stream_shows_only_permitted_namespaces_including_new_ones(site, tokens):
    received = []
    with site.stream("after=0", tokens.web) as events:
        received += islice(events, 1)
        add(site.location, incident("secret", namespace="payroll", cluster="demo"))
        add(site.location, incident("newcomer", namespace="later", cluster="demo"))
        while received[-1][2]["pod"]["name"] != "newcomer":
            received.append(next(events))
    assert {data["namespace"] for _, _, data in received} == {"web", "ops", "later"}
    assert [secret for secret in SECRETS if secret in str(received)] == []


def test_a_revoked_role_stops_working(site, cluster, monkeypatch):
    monkeypatch.setattr(kubernetes_auth, "CACHE_SECONDS", 0)
    token = service_account_token(cluster, get_rules("pods"), namespace="default")
    binding = grant(cluster, token, "ai")
    wait(lambda: "replica-2" in pods(site, token), 30, "the role to take effect", every=0.05)
    cluster.call("DELETE", binding)
    wait(lambda: not pods(site, token), 30, "the role to be revoked", every=0.05)


def test_the_commands_and_the_cookie_have_the_tokens_permissions(site, tokens, monkeypatch):
    monkeypatch.setenv("INQUEST_TOKEN", tokens.shop)
    assert [line.split()[0] for line in output("list", "--server", site.url).splitlines()] == ["ID", OOM]
    cookie = site.post("/sign-in", f"token={tokens.shop}").headers["Set-Cookie"].partition(";")[0]
    assert site.get("/api/v1/counts", headers={"Cookie": cookie}).json["total"] == 1
    assert site.post("/sign-in", "token=not-a-token").status == 401


def test_a_session_does_not_outlive_its_service_account(site, cluster, monkeypatch):
    monkeypatch.setattr(kubernetes_auth, "CACHE_SECONDS", 0)
    cluster.create({"kind": "ServiceAccount", "metadata": {"namespace": "default", "name": "leaver"}})
    account = "api/v1/namespaces/default/serviceaccounts/leaver"
    request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}
    token = cluster.call("POST", f"{account}/token", request)["status"]["token"]
    # The form would review the token, and the API server would cache that review for 10 s.
    cookie = session_with(site.location, token)
    cluster.call("DELETE", account)
    wait(lambda: "does not accept" in site.get("/api/v1/counts", headers=cookie).text, 30, "the refusal", every=0.1)


def test_the_daemon_filters_incidents_by_user(k, tokens, daemon):
    k.create(pod("shop/waiting"))
    k.create(pod("web/also-waiting"))
    server = daemon("--auth", "kubernetes", "--kubelet", "off").ready()

    def listed(token):
        done = inquest("list", "--server", server.url, "-o", "json", env=os.environ | {"INQUEST_TOKEN": token})
        return {row["pod"]["name"] for row in json.loads(done.stdout)["incidents"]}

    wait(lambda: listed(tokens.all_pods) == {"waiting", "also-waiting"}, 60, "both incidents")
    assert listed(tokens.shop) == {"waiting"}


@pytest.mark.parametrize(("kept", "missing"), [(0, "SubjectAccessReview"), (1, "TokenReview")])
def test_the_server_does_not_start_without_permission_to_create_reviews(cluster, tmp_path, kept, missing):
    rules = [documented_rules("access.md")[kept]]
    with pytest.raises(InquestError, match=rf"the {missing} request .* failed \(HTTP 403\).*system:auth-delegator"):
        serve_as(cluster, tmp_path / "inquest.db", tmp_path, rules).start()
