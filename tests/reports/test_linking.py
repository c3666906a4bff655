"""Which words of a sentence become links or code."""

import pytest

from collector.privacy.mentions import qualified_names
from collector.reports import caused_by, templating
from collector.reports.linking import KnownNames, Link
from tests.privacy.support import bundles_of
from tests.support import cases
from tests.support.documents import parse
from tests.support.incidents import incident
from tests.support.objects import Investigation, node, pending


def links(text, bundle):
    return [piece for piece in KnownNames(bundle).split(text) if isinstance(piece, Link)]


@pytest.mark.parametrize(
    ("text", "node", "linked"),
    [
        ("Pod shop/api left node-1.", "node-1", ["shop/api", "node-1"]),
        ("Preempted by pod ml/big on node-10 or node-1.example.com", "node-1", ["ml/big"]),
        ("Edit Deployment/web, and not Deployment/other.", "n1", ["Deployment/web"]),
        ("Job/train in shop waits for Workload/job-train in shop.", "n1", ["Job/train"]),
        ("PersistentVolumeClaim/data in shop and ResourceClaim/gpu in shop wait.", "n1", []),
        ("The memory of node memory ran out.", "memory", ["memory"]),
        ("The disruption budget shop/web allows 0/3 of nvidia.com/gpu and/or CPU.", "n1", []),
        ("Kueue says of Workload shop/job-api, PodGroup shop/api and PyTorchJob shop/other.", "n1", []),
        ("The image shop/api:1 has /shop/api, shop/api/x and shop/tier=n1.", "n1", []),
        ("Pod (hidden)/(hidden), or a pod in another namespace.", "n1", []),
    ],
)
def test_only_the_names_of_pods_workloads_and_nodes_are_links(text, node, linked):
    bundle = incident("api", workload="web", node=node)
    assert (links(text, bundle), "".join(KnownNames(bundle).split(text))) == (linked, text)


def test_a_workload_that_is_named_like_a_pod_leads_to_its_own_page():
    (link,) = links("Deployment shop/web waits in a queue.", incident("api", workload="web"))
    assert link.target.path == ("/workloads", "shop", "Deployment", "web")


def test_a_workload_of_the_same_name_in_another_namespace_leads_to_that_one():
    (link,) = links("The quota is held by Deployment/web in other (8).", incident("api", workload="web"))
    assert link.target.path == ("/workloads", "other", "Deployment", "web")


def test_a_sheet_that_differs_from_the_scheduler_is_not_given_as_the_cause():
    full = node(allocatable={"cpu": "4", "memory": "8Gi", "pods": "0"})
    causes = [
        caused_by.sentence(Investigation(full, pending(f"0/1 nodes are available: 1 {reason}.")).only)
        for reason in ("Insufficient memory", "Too many pods")
    ]
    assert causes[0] == 'The scheduler says "Insufficient memory".'
    assert causes[1].startswith("No room for another pod. Node node-1 is the closest fit")


def test_only_a_real_time_outside_a_command_is_marked_for_the_readers_zone():
    template = templating.html_environment().from_string("{{ text | sentence }}")
    kept = "`--since-time 2026-03-01T12:00:00Z` 2026-13-01T12:00:00Z at=2026-03-01T12:00:00Z"
    page = parse(template.render(text=f"At 2026-03-01T12:00:05Z. {kept}", link=str))
    assert [time.attributes for time in page.all("time")] == [{"datetime": "2026-03-01T12:00:05Z"}]
    assert page.text == f"At 2026-03-01 12:00:05 UTC. {kept.replace('`', '')}"


@pytest.mark.slow(seconds=3)
def test_each_case_says_what_caused_it_and_links_every_pod_and_its_node_and_workload():
    checked = 0
    for bundle in (bundle for case in cases.ALL for bundle in bundles_of(case)):
        answer = caused_by.sentence(bundle)
        assert (answer == "Not known.") == bundle.cause.startswith("unexplained"), bundle.summary
        for text in (bundle.summary, answer, *bundle.next_steps, *bundle.reasoning):
            prose = "".join(text.split("`")[::2])
            pods = {f"{namespace}/{name}" for namespace, name in qualified_names(prose)}
            named = {str(name) for name in (bundle.node, bundle.workload) if name and f" {name} " in prose}
            assert pods | named <= set(links(prose, bundle)), text
            checked += len(pods | named)
    assert checked > 150


@pytest.mark.parametrize(
    ("text", "shown", "code"),
    [
        ("Run `kubectl logs shop/api` for pod shop/api.", "Run kubectl logs shop/api for pod shop/api.", 1),
        ("<b>pod shop/api</b> `<i>&amp;`", "<b>pod shop/api</b> <i>&amp;", 1),
        ("One ` stays in pod shop/api.\x1b", "One ` stays in pod shop/api.\\x1b", 0),
    ],
)
def test_backticks_show_as_code_and_everything_else_stays_text(text, shown, code):
    template = templating.html_environment().from_string("{{ text | sentence }}")
    html = template.render(text=text, known_names=KnownNames(incident("api")), link=lambda *_, pod, **__: f'"{pod}')
    page = parse(html)
    assert (page.text, len(page.all("code")), len(page.all("*"))) == (shown, code, code + 1)
    assert [link.attributes for link in page.all("a")] == [{"href": '"api'}]
