"""What would refuse a pod before the scheduler ever saw it: a LimitRange, or a ResourceQuota that is used up."""

from collections import Counter
from collections.abc import Iterator

from collector.kube import quantity, requests
from collector.kube.pod import PodSpec, Resources
from collector.kube.policy import (
    LimitRange,
    LimitRangeItem,
    PriorityClass,
    ResourceQuota,
    RuntimeClass,
    ScopeRequirement,
)
from collector.kube.requests import Amounts
from collector.kube.selectors import Requirement
from collector.kube.storage import Claim
from collector.placement import units
from collector.placement.cluster import Cluster

_ALSO_UNPREFIXED = ("cpu", "memory", "ephemeral-storage")


def violations(spec: PodSpec, namespace: str, cluster: Cluster) -> Iterator[str]:
    """What is wrong with each such pod, however few there are."""
    containers = {
        f"container {each.name}": each.resources or Resources() for each in (*spec.init_containers, *spec.containers)
    }
    stated = {who: (requests.amounts(each.requests), requests.amounts(each.limits)) for who, each in containers.items()}
    for who, (asked, limits) in stated.items():
        for name in (name for name in asked if asked[name] > limits.get(name, asked[name])):
            yield (
                f"{who} requests {name} {units.show(name, asked[name])}, "
                f"above its limit of {units.show(name, limits[name])}"
            )
        for name in (
            name for name in asked if requests.is_extended(name) and asked[name] < limits.get(name, asked[name] + 1)
        ):
            yield f"{who} must have a limit of {name} that equals its request"
    whole = {"the pod": (requests.effective(spec), requests.effective_limits(spec))}
    for limit_range in cluster.all(LimitRange, namespace):
        for item in limit_range.spec.limits:
            for who, (asked, limits) in {"Container": stated, "Pod": whole}.get(item.type, {}).items():
                yield from (
                    f"LimitRange {limit_range.metadata.name}: {who} {why}" for why in _outside(item, asked, limits)
                )
    for quota in _quotas(spec, namespace, cluster) if spec.resources is None else ():
        for key in quota.spec.hard:
            kind, _, name = key.rpartition(".")
            for who, pair in stated.items() if name in ("cpu", "memory") else ():
                if name not in pair[kind == "limits"]:
                    yield f"ResourceQuota {quota.metadata.name} counts {key}, which {who} does not set"
    for policy, name in ((PriorityClass, spec.priority_class_name), (RuntimeClass, spec.runtime_class_name)):
        if name and cluster.source.knows(policy) and not cluster.get(policy, name):
            yield f"its {policy.__name__} {name} does not exist"


class Quotas:
    """What is left of each quota, as pods are admitted one after another."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._used: dict[tuple[str, str, str], int] = {}

    def exceeded(self, spec: PodSpec, claims: list[Claim], namespace: str) -> list[str]:
        return [
            f"ResourceQuota {place[1]}: {place[2]} needs {_show(place[2], cost)} more, "
            f"with {_show(place[2], used)} of {_show(place[2], hard)} used"
            for place, cost, used, hard in self._charges(spec, claims, namespace)
            if used + cost > hard
        ]

    def charge(self, spec: PodSpec, claims: list[Claim], namespace: str, times: int = 1) -> None:
        for place, cost, used, _ in list(self._charges(spec, claims, namespace)):
            self._used[place] = max(0, used + cost * times)

    def _charges(
        self, spec: PodSpec, claims: list[Claim], namespace: str
    ) -> Iterator[tuple[tuple[str, str, str], int, int, int]]:
        for quota in _quotas(spec, namespace, self._cluster):
            costs = _costs(spec) | _claim_costs(claims)
            for key in (key for key in quota.spec.hard if costs.get(key)):
                place, resource = (namespace, quota.metadata.name, key), _resource(key)
                if place not in self._used:
                    self._used[place] = self._used_at_first(quota, key)
                hard = requests.amount(resource, quantity.exact(quota.spec.hard[key]))
                yield place, costs[key], self._used[place], hard

    def _used_at_first(self, quota: ResourceQuota, key: str) -> int:
        if key in quota.status.used:
            return requests.amount(_resource(key), quantity.exact(quota.status.used[key]))
        # One that is yet to be made will count the pods that run already.
        namespace = quota.metadata.namespace
        specs = (pod.spec for group in self._cluster.groups(namespace.__eq__) for pod in group.pods)
        return sum(_costs(each).get(key, 0) for each in specs if quota in _quotas(each, namespace, self._cluster))


def _outside(item: LimitRangeItem, asked: Amounts, limits: Amounts) -> Iterator[str]:
    for name, least in requests.amounts(item.min).items():
        if asked.get(name, 0) < least:
            yield f"must request at least {name} {units.show(name, least)}"
    for name, most in requests.amounts(item.max).items():
        if limits.get(name, most + 1) > most:
            yield f"must have a limit of at most {name} {units.show(name, most)}"
    for name, ratio in item.max_limit_request_ratio.items():
        if not limits.get(name) or limits[name] > asked.get(name, 0) * quantity.exact(ratio):
            yield f"must have a {name} limit of at most {ratio} times its request"


def _costs(spec: PodSpec) -> Amounts:
    asked = requests.effective(spec)
    costs = {"pods": 1, "count/pods": 1} | {f"requests.{name}": amount for name, amount in asked.items()}
    costs |= {
        name: amount for name, amount in asked.items() if name in _ALSO_UNPREFIXED or name.startswith("hugepages-")
    }
    return costs | {
        f"limits.{name}": amount for name, amount in requests.effective_limits(spec).items() if name in _ALSO_UNPREFIXED
    }


def _claim_costs(claims: list[Claim]) -> Amounts:
    costs: Counter[str] = Counter()
    for claim in claims:
        costs["count/persistentvolumeclaims"] += 1
        for prefix in ("", f"{claim.spec.storage_class_name}.storageclass.storage.k8s.io/"):
            costs.update({f"{prefix}persistentvolumeclaims": 1, f"{prefix}requests.storage": claim.size})
    return costs


def _resource(key: str) -> str:
    return key.removeprefix("requests.").removeprefix("limits.")


def _show(key: str, amount: int) -> str:
    return units.show(_resource(key), amount)


def _quotas(spec: PodSpec, namespace: str, cluster: Cluster) -> Iterator[ResourceQuota]:
    for quota in cluster.all(ResourceQuota, namespace):
        scopes = (*map(ScopeRequirement, quota.spec.scopes), *quota.spec.scope_selector.match_expressions)
        if all(_is_in_scope(spec, scope) for scope in scopes):
            yield quota


def _is_in_scope(spec: PodSpec, scope: ScopeRequirement) -> bool:
    if scope.scope_name == "PriorityClass":
        named = {"class": spec.priority_class_name} if spec.priority_class_name else {}
        return Requirement("class", scope.operator, scope.values).matches(named)
    best_effort = not {"cpu", "memory"} & {*requests.effective(spec), *requests.effective_limits(spec)}
    terminating = spec.active_deadline_seconds is not None
    across = any(term.namespaces or term.namespace_selector for term in (*spec.pod_affinity, *spec.anti_affinity))
    holds = {
        "BestEffort": best_effort,
        "NotBestEffort": not best_effort,
        "Terminating": terminating,
        "NotTerminating": not terminating,
    }
    return (holds | {"CrossNamespacePodAffinity": across}).get(scope.scope_name, False)
