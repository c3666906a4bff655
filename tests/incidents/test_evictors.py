from itertools import permutations

import pytest

from collector.observations import Gap, Tick
from collector.privacy.namespace_filter import filter_incident, search_texts
from collector.privacy.scope import Scope
from collector.reports import caused_by
from tests.privacy.support import anonymized, as_json
from tests.support.audit import audited, cordon, entry, eviction, refusal
from tests.support.objects import Investigation, at, condition, deleting, event, killed, node, pending, pod, seen, stamp

SCALE_DOWN = "ScaleDown", "deleting pod for node scale down"
DESCHEDULED = "LowNodeUtilization", "pod eviction from node-1 node by sigs.k8s.io/descheduler"
BY_VPA = "EvictedByVPA", "Pod was evicted by VPA Updater to apply resource recommendation."
GO = "Go-http-client/2.0"


def evicted(when=0, *, deleted=None, **more):
    target = condition("DisruptionTarget", "True", when, "EvictionByEvictionAPI", "Eviction API: evicting")
    return seen(pod(conditions=[target], metadata=deleting(when if deleted is None else deleted), **more), when + 1)


def cordoned(since=-5):
    taint = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule", "timeAdded": stamp(since)}
    item = node(condition("Ready", "True", -9000), allocatable={"cpu": "4", "memory": "8Gi", "pods": "110"})
    return seen(item | {"spec": {"unschedulable": True, "taints": [taint]}}, since)


def user_of(bundle):
    return bundle.evictor and bundle.evictor.user


@pytest.mark.parametrize(
    ("written", "by", "kind", "step"),
    [
        (DESCHEDULED, "sigs.k8s.io.descheduler", "descheduler", "plugin LowNodeUtilization"),
        (BY_VPA, "vpa-updater", "vpa", "updateMode"),
        (("Evicted", "Evicted pod: Underutilized"), "karpenter", "karpenter", "do-not-disrupt"),
        (("Evicted", "Evicted pod: Forceful Termination"), "karpenter", "karpenter", "NodeClaim"),
        (("Disrupted", "Deleting the pod to accommodate the"), "karpenter", "karpenter", "terminationGracePeriod"),
        (SCALE_DOWN, "cluster-autoscaler", "cluster_autoscaler", "safe-to-evict"),
        (("Evicted", "Evicted pod from the vpa pool"), "another-tool", None, "audit log"),
    ],
)
def test_a_tool_is_named_by_its_event(written, by, kind, step):
    bundle = Investigation(evicted(), event(*written, by=by)).only
    assert (bundle.evictor and bundle.evictor.kind) == kind
    assert str(bundle.evictor or "another client") in bundle.summary
    assert step in bundle.next_steps[0]


def test_an_eviction_that_the_descheduler_could_not_make_names_nobody():
    failed = event("EvictionFailed", f"{DESCHEDULED[1]} failed: total eviction limit exceeded (0)")
    assert Investigation(pod(), failed).causes == []
    assert Investigation(evicted(), failed).only.evictor is None


def test_a_scale_down_names_the_autoscaler_only_once_the_pod_is_evicted():
    investigation = Investigation(pod(), event(*SCALE_DOWN))
    assert investigation.only.evictor is None
    assert "has not been evicted yet" in investigation.only.summary
    assert investigation.add(evicted(20)).only.evictor.kind == "cluster_autoscaler"


def test_a_scale_down_that_failed_has_no_part_in_a_later_removal():
    failed = event(*SCALE_DOWN), event("ScaleDownFailed", "failed to delete pod for ScaleDown", 120)
    bundle = Investigation(*failed, evicted(130)).only
    assert (bundle.evictor, bundle.first_seen) == (None, at(130))
    assert "autoscaler scaled" not in bundle.summary
    assert Investigation(*failed, seen(pod(metadata=deleting(130)), 130)).causes == []


@pytest.mark.parametrize("events", [[(SCALE_DOWN, -400)], [(BY_VPA, 90)], [(BY_VPA, 0), (DESCHEDULED, 0)]])
def test_events_of_another_time_or_of_two_tools_name_nobody(events):
    assert Investigation(evicted(), *(event(*written, when) for written, when in events)).only.evictor is None


def test_a_person_who_drains_the_node_first_is_named_instead_of_the_autoscaler():
    log = refusal("system:cluster-autoscaler", -9, agent=GO), eviction("alice")
    bundle = Investigation(event(*SCALE_DOWN, -10), evicted(), *audited(*log)).only
    assert (bundle.evictor.kind, bundle.evictor.user) == ("user", "alice")
    assert caused_by.sentence(bundle).startswith('User "alice"')
    assert "consolidation" not in bundle.summary
    assert any("the disruption budget shop/web refused" in step for step in bundle.reasoning)


def test_a_pod_that_is_deleted_after_a_refusal_was_not_evicted_by_the_autoscaler():
    log = audited(refusal("system:cluster-autoscaler", -9, agent=GO))
    assert Investigation(event(*SCALE_DOWN, -10), pod(metadata=deleting(0)), *log).only.evictor is None


@pytest.mark.parametrize(
    ("user", "agent", "kind", "step"),
    [
        ("alice", "kubectl/v1.34.3", "user", 'Ask user "alice" why'),
        ("karpenter-fan@example.com", GO, "user", "Ask user"),
        ("system:serviceaccount:karpenter:kured", GO, "service_account", "Find the program"),
        ("system:serviceaccount:kube-system:descheduler-sa", GO, "descheduler", "descheduler's policy"),
        ("system:serviceaccount:kube-system:vpa-updater", GO, "vpa", "updateMode"),
        ("aksService", "cluster-autoscaler/v0.0.0 (linux/amd64)", "cluster_autoscaler", "safe-to-evict"),
        ("eks:node-manager", GO, "cloud_provider", "node pool"),
    ],
)
def test_the_first_step_fits_the_caller_in_the_audit_log(user, agent, kind, step):
    bundle = Investigation(evicted(), *audited(eviction(user, agent=agent))).only
    assert (bundle.evictor.kind, bundle.evictor.user, bundle.evictor.source) == (kind, user, "audit_log")
    assert f'user "{user}"' in bundle.summary
    assert step in bundle.next_steps[0]


def test_a_drain_gives_one_result_in_any_order():
    log = audited(eviction("alice", impersonatedUser={"username": "root"}), eviction("bob", 7))
    results = {Investigation(*order).only.summary for order in permutations([cordoned(), evicted(), *log])}
    assert results == {
        'Pod shop/api was evicted from node node-1 through the Eviction API, by user "alice" acting as user "root" '
        "with kubectl. The node was cordoned for a drain."
    }


DELETE = {"resource": "pods", "namespace": "shop", "name": "api"}
NOT_THE_EVICTION = {
    "refused": refusal("bob"),
    "forbidden": eviction("bob", status={"code": 403}),
    "throttled": eviction("bob", status={"code": 429, "message": "Too many requests, please try again later."}),
    "dry run in the body": eviction("bob", options={"dryRun": ["All"]}),
    "dry run in the query": eviction("bob", requestURI="/api/v1/namespaces/shop/pods/api/eviction?dryRun=All"),
    "dry run that the log does not show": eviction("bob", -4),
    "not yet answered": eviction("bob", stage="RequestReceived"),
    "of the terminating pod": eviction("bob", 4),
    "of another pod": eviction("bob", name="db"),
    "of another UID": eviction("bob", options={"preconditions": {"uid": "other"}}),
    "the kubelet's delete": entry("system:node:node-1", 0.4, "delete", DELETE, {"code": 200}, None),
}


@pytest.mark.parametrize("other", NOT_THE_EVICTION.values(), ids=NOT_THE_EVICTION)
def test_a_request_that_did_not_evict_the_pod_names_nobody(other):
    investigation = Investigation(evicted(), *audited(other))
    assert investigation.only.evictor is None
    assert user_of(investigation.add(*audited(eviction("alice"))).only) == "alice"


def test_two_users_in_the_same_second_name_nobody():
    bundle = Investigation(evicted(), *audited(eviction("alice", 0.1), eviction("bob", 0.6))).only
    assert bundle.evictor is None
    assert any("several users" in step for step in bundle.reasoning)


def test_who_evicts_a_pod_that_is_already_being_deleted_is_not_named():
    assert Investigation(evicted(deleted=-20), *audited(eviction())).only.evictor is None


def test_each_pod_of_a_statefulset_has_its_own_evictor():
    pods = [evicted(when, uid=f"uid-{when}", created=when - 3) for when in (0, 4, 8)]
    bundles = Investigation(*audited(eviction("alice", 0.2), eviction("bob", 8.2)), *pods).current_bundles
    assert {bundle.pod.uid: user_of(bundle) for bundle in bundles} == {"uid-0": "alice", "uid-4": None, "uid-8": "bob"}


def test_without_the_pod_a_request_counts_only_if_the_event_agrees():
    investigation = Investigation(event(*BY_VPA), *audited(eviction("alice")))
    assert (investigation.only.evictor.kind, user_of(investigation.only)) == ("vpa", None)
    account = "system:serviceaccount:kube-system:vpa-updater"
    assert user_of(investigation.add(*audited(eviction(account, agent=GO))).only) == account


def test_an_audit_log_opens_no_incident_and_resolves_none():
    assert Investigation(pod(), *audited(eviction())).causes == []
    assert Investigation(pod(containerStatuses=killed()), *audited(eviction(when=90_000))).only.resolved_at is None


def test_a_gap_in_the_audit_log_is_shown_only_on_an_eviction_without_a_name():
    gap = Gap(source="audit", start=at(-60), reason="The audit log cannot be read.")
    assert Investigation(gap, evicted()).only.gaps == [gap]
    assert Investigation(gap, evicted(), *audited(eviction())).only.gaps == []
    assert gap not in Investigation(gap, pod(containerStatuses=killed())).only.gaps


def budget(allowed):
    spec, status = {"selector": {"matchLabels": {"app": "web"}}}, {"disruptionsAllowed": allowed}
    metadata = {"namespace": "shop", "name": "web"}
    return seen({"kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec, "status": status}, -100)


def waiting(*evidence, app="web"):
    stays = seen(pod("stays", metadata={"labels": {"app": "web"}}), -100)
    rejected = pending("0/1 nodes are available: 1 node(s) were unschedulable.", metadata={"labels": {"app": app}})
    return Investigation(stays, *evidence, rejected)


def test_a_wait_says_since_when_and_by_whom_its_node_is_cordoned():
    investigation = waiting(cordoned(-7200))
    assert investigation.only.summary.endswith("Node node-1 was cordoned at 2026-03-01T10:00:00Z.")
    log = cordon("old", -9000), cordon("old", -8000, None), cordon("alice", -7200.5), cordon("again", -7199)
    bundle = investigation.add(*audited(*log)).only
    assert bundle.summary.endswith('Node node-1 was cordoned by user "alice" at 2026-03-01T10:00:00Z.')
    assert bundle.next_steps[0].endswith('Ask user "alice" before you uncordon it.')
    assert caused_by.sentence(bundle) == "The cordon of node node-1."


def test_an_earlier_cordon_is_not_taken_for_the_present_one():
    assert "user" not in waiting(cordoned(), *audited(cordon("old", -9000))).only.summary


def test_a_drain_is_called_blocked_only_if_there_is_a_sign_of_a_drain():
    investigation = waiting(cordoned(), budget(0), *audited(refusal(when=-600, name="stays")))
    assert "budget" not in investigation.only.summary
    assert any("shop/web allowed no eviction of pod shop/stays" in step for step in investigation.only.reasoning)
    bundle = investigation.add(*audited(refusal(name="stays"))).only
    assert bundle.summary.endswith("blocked: the disruption budget shop/web refused the eviction of pod shop/stays.")
    assert "wait for each other" in bundle.next_steps[0]
    revisions = len(investigation.revisions)
    investigation.add(*audited(*(refusal(when=when, name="stays") for when in range(5, 200, 5))), Tick(at(200)))
    assert len(investigation.revisions) == revisions


def test_a_budget_that_allows_evictions_or_counts_other_pods_does_not_change_the_first_step():
    assert "disruption budget" not in as_json([waiting(cordoned(), budget(1)).only])
    steps = waiting(cordoned(), budget(0), *audited(refusal(name="stays")), app="other").only.next_steps
    assert "Uncordon" in steps[0]
    assert "relax that budget" in steps[1]


USERS = ["memory", "alice@example.com", "arn:aws:iam::123456789012:user/ops", 'CN=Eve "x" {pod}', "oidc:shop/eve"]


def named_bundles(user):
    log = audited(eviction(user, impersonatedUser={"username": "system:serviceaccount:vault:root"}), cordon(user))
    return [Investigation(cordoned(), evicted(), *log).only, waiting(cordoned(), *log).only]


@pytest.mark.parametrize("user", USERS)
def test_anonymizing_gives_a_user_one_alias_in_fields_and_sentences(user):
    removal, wait = anonymized(named_bundles(user))
    alias = removal.evictor.user
    assert alias.startswith("user-")
    assert f'by user "{alias}" acting as user "{removal.evictor.impersonated_user}"' in removal.summary
    assert all(f'Ask user "{alias}"' in bundle.next_steps[0] for bundle in (removal, wait))
    assert not any(part in as_json([removal, wait]) for part in ("alice", "123456789012", "Eve", "/eve", "vault"))


@pytest.mark.parametrize("user", USERS)
def test_a_reader_of_one_namespace_sees_no_user(user):
    bundles = named_bundles(user)
    name, own = bundles[0].evictor.user, Scope(namespaces=frozenset({"shop"}))
    removal, wait = (filter_incident(bundle, own) for bundle in bundles)
    assert str(removal.evictor) == 'user "(hidden)" acting as user "(hidden)" with kubectl'
    assert str(removal.evictor) in removal.summary
    assert f'"{name}"' not in str([(b.summary, b.reasoning, b.next_steps) for b in (removal, wait)])
    assert [name.lower() in text for text in search_texts(bundles[0])] == [False, True]


def test_a_reader_sees_a_service_account_of_its_own_namespace():
    account = "system:serviceaccount:shop:operator"
    bundle = filter_incident(
        Investigation(evicted(), *audited(eviction(account))).only, Scope(namespaces=frozenset({"shop"}))
    )
    assert bundle.evictor.user == account
    assert account in bundle.summary


@pytest.mark.parametrize(
    "account", ["auth:bot", "external-secrets:eso", "payroll:[REDACTED]", "payroll:Bot", "payroll"]
)
def test_a_service_account_is_named_whole_and_only_to_a_reader_of_its_namespace(account):
    user, namespace = f"system:serviceaccount:{account}", account.partition(":")[0]
    removal, wait = named_bundles(user)
    assert removal.evictor.user == user
    for bundle in (removal, wait):
        assert namespace not in as_json([filter_incident(bundle, Scope(namespaces=frozenset({"shop"})))])
    assert filter_incident(removal, Scope(namespaces=frozenset({"shop", namespace}))).evictor.user == user


def test_a_reader_does_not_see_the_budget_or_the_pod_of_another_namespace_that_blocks_the_drain():
    refused = refusal(name="ledger")
    refused["objectRef"]["namespace"] = "vault"
    other = seen(pod("ledger", metadata={"namespace": "vault"}), -100)
    bundle = waiting(other, cordoned(), *audited(refused)).only
    assert "vault/web refused the eviction of pod vault/ledger" in bundle.summary
    shown = as_json([filter_incident(bundle, Scope(namespaces=frozenset({"shop"})))])
    assert "a disruption budget in another namespace refused" in shown
    assert not any(name in shown for name in ("vault", "ledger"))
