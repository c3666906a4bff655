"""Computes the total requests of a pod. CPU is in millicores, and everything else in whole units."""

from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

from msgspec.structs import replace

from collector.kube import quantity
from collector.kube.pod import Container, Pod, PodSpec, Resources
from collector.kube.quantity import Quantity

Amounts = dict[str, int]


def amount(resource: str, value: Fraction) -> int:
    return quantity.rounded(value * 1000 if resource == "cpu" else value)


def amounts(quantities: Mapping[str, Quantity]) -> Amounts:
    return {resource: _amount_of(resource, value) for resource, value in quantities.items()}


@lru_cache(maxsize=1024)
def _amount_of(resource: str, value: Quantity) -> int:
    """Exact arithmetic is slow, and a cluster has few different sizes."""
    return amount(resource, quantity.exact(value))


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def effective(spec: PodSpec) -> Amounts:
    """Computes the requests as the scheduler does: sums exactly, then rounds up."""
    stated = [container.resources for container in spec.containers + spec.init_containers] + [spec.resources]
    names = sorted({name for resources in stated if resources for name in resources.requests} | set(spec.overhead))
    totals = {name: _without_overhead(spec, name) + quantity.exact(spec.overhead.get(name)) for name in names}
    return {name: amount(name, total) for name, total in totals.items() if total > 0}


def effective_limits(spec: PodSpec) -> Amounts:
    """Sums the limits in the same way as the requests, as a ResourceQuota does."""

    def limits_as_requests(resources: Resources | None) -> Resources | None:
        return resources and Resources(requests=resources.limits)

    limits = _map_containers(spec, lambda container: limits_as_requests(container.resources))
    limits.resources, limits.overhead, overhead = limits_as_requests(spec.resources), {}, amounts(spec.overhead)
    return {name: total + overhead.get(name, 0) for name, total in effective(limits).items()}


def while_resizing(pod: Pod) -> Amounts | None:
    """During an in-place resize, a pod counts with the larger of its desired and actual requests. None otherwise."""
    spec, status, actual = pod.spec, pod.status, {}
    for container in (*status.container_statuses, *status.init_container_statuses):
        declared = spec.container(container.name) if container.resources else None
        if declared and container.resources and (declared.is_sidecar or declared in spec.containers):
            desired = declared.resources.requests if declared.resources else {}
            if container.resources.requests != desired or container.allocated_resources not in (desired, {}):
                actual[container.name] = (container.resources.requests, container.allocated_resources)
    pod_level = status.resources if spec.resources else None
    if not actual and not pod_level:
        return None
    pending = status.condition("PodResizePending")
    infeasible = pending is not None and pending.reason == "Infeasible"

    def largest(resources: Resources | None, *current: Mapping[str, Quantity]) -> Resources | None:
        if not current:
            return resources
        candidates = current if infeasible or resources is None else (resources.requests, *current)
        result: dict[str, Quantity] = {}
        for name, value in (item for requests in candidates for item in requests.items()):
            result[name] = max(result.get(name, value), value, key=quantity.exact)
        return Resources(result)

    resized = _map_containers(spec, lambda container: largest(container.resources, *actual.get(container.name, ())))
    if pod_level:
        resized.resources = largest(spec.resources, pod_level.requests, status.allocated_resources)
    return effective(resized)


def _map_containers(spec: PodSpec, resources_of: Callable[[Container], Resources | None]) -> PodSpec:
    """Copies the spec, with new resources for every container."""
    containers, init_containers = (
        tuple(replace(container, resources=resources_of(container)) for container in group)
        for group in (spec.containers, spec.init_containers)
    )
    return replace(spec, containers=containers, init_containers=init_containers)


def _may_be_pod_level(resource: str) -> bool:
    return resource in ("cpu", "memory") or resource.startswith("hugepages-")


def has_pod_level_resources(spec: PodSpec) -> bool:
    stated = (*spec.resources.requests, *spec.resources.limits) if spec.resources else ()
    return any(map(_may_be_pod_level, stated))


def _without_overhead(spec: PodSpec, resource: str) -> Fraction:
    """The larger of two sums: all containers and sidecars, and the peak while the init containers run one by one."""
    if _may_be_pod_level(resource) and spec.resources and resource in spec.resources.requests:
        return quantity.exact(spec.resources.requests[resource])
    sidecars = peak = Fraction(0)
    for container in spec.init_containers:
        request = _total([container], resource)
        peak = max(peak, sidecars + request)
        if container.is_sidecar:
            sidecars += request
    return max(peak, sidecars + _total(spec.containers, resource))


def for_eviction(spec: PodSpec, resource: str, *, kubelet_minor: int | None) -> int:
    """The request that the kubelet ranks pods by. Up to 1.33, the kubelet counts sidecars as plain init containers."""
    if kubelet_minor is not None and kubelet_minor <= 33:
        request = max([_total(spec.containers, resource), *(_total([init], resource) for init in spec.init_containers)])
    elif spec.resources and has_pod_level_resources(spec):
        # The kubelet then skips the containers for every resource, so the pod's disk request counts as 0.
        request = quantity.exact(spec.resources.requests.get(resource))
    else:
        request = _without_overhead(spec, resource)
    return quantity.rounded(request + quantity.exact(spec.overhead.get(resource))) if request else 0


def _total(containers: Iterable[Container], resource: str) -> Fraction:
    requests = (container.resources.requests.get(resource) for container in containers if container.resources)
    return sum(map(quantity.exact, requests), Fraction(0))
