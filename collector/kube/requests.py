"""What a pod as a whole requests. CPU is in millicores, and everything else in whole units."""

from collections.abc import Iterable, Mapping
from fractions import Fraction

import msgspec

from collector.kube import quantity
from collector.kube.pod import Container, Pod, PodSpec, Resources
from collector.kube.quantity import Quantity

Amounts = dict[str, int]


def amount(resource: str, value: Fraction) -> int:
    return quantity.rounded(value * 1000 if resource == "cpu" else value)


def amounts(quantities: Mapping[str, Quantity]) -> Amounts:
    return {resource: amount(resource, quantity.exact(each)) for resource, each in quantities.items()}


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def is_pod_level(resource: str) -> bool:
    return resource in ("cpu", "memory") or resource.startswith("hugepages-")


def effective(spec: PodSpec) -> Amounts:
    """Exactly as the scheduler has it: summed without rounding, then rounded up."""
    stated = [each.resources for each in (*spec.containers, *spec.init_containers)] + [spec.resources]
    names = sorted({name for each in stated if each for name in each.requests} | set(spec.overhead))
    totals = {
        name: amount(name, without_overhead(spec, name) + quantity.exact(spec.overhead.get(name))) for name in names
    }
    return {name: total for name, total in totals.items() if total > 0}


def effective_limits(spec: PodSpec) -> Amounts:
    """The same sum over limits, as a quota counts them."""

    def swapped(resources: Resources | None) -> Resources | None:
        return resources and Resources(requests=resources.limits)

    def each(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(msgspec.structs.replace(one, resources=swapped(one.resources)) for one in containers)

    limited = PodSpec(
        containers=each(spec.containers), init_containers=each(spec.init_containers), resources=swapped(spec.resources)
    )
    overhead = amounts(spec.overhead)
    return {name: total + overhead.get(name, 0) for name, total in effective(limited).items()}


def while_resizing(pod: Pod) -> Amounts | None:
    """A pod that is being resized in place holds the larger of what it asks and has. None for any other pod."""
    spec, status, held = pod.spec, pod.status, {}
    for container in (*status.container_statuses, *status.init_container_statuses):
        asked = spec.container(container.name) if container.resources else None
        if asked and container.resources and (asked.is_sidecar or asked in spec.containers):
            wanted = asked.resources.requests if asked.resources else {}
            if container.resources.requests != wanted or container.allocated_resources not in (wanted, {}):
                held[container.name] = (container.resources.requests, container.allocated_resources)
    of_pod = status.resources if spec.resources else None
    if not held and not of_pod:
        return None
    pending = status.condition("PodResizePending")
    infeasible = pending is not None and pending.reason == "Infeasible"

    def larger(asked: Resources | None, *had: Mapping[str, Quantity]) -> Resources:
        lists = had if infeasible or asked is None else (asked.requests, *had)
        return Resources(
            {
                name: max((each[name] for each in lists if name in each), key=quantity.exact)
                for one in lists
                for name in one
            }
        )

    def resized(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(
            msgspec.structs.replace(each, resources=larger(each.resources, *held[each.name]))
            if each.name in held
            else each
            for each in containers
        )

    resources = larger(spec.resources, of_pod.requests, status.allocated_resources) if of_pod else spec.resources
    return effective(
        msgspec.structs.replace(
            spec,
            containers=resized(spec.containers),
            init_containers=resized(spec.init_containers),
            resources=resources,
        )
    )


def without_overhead(spec: PodSpec, resource: str) -> Fraction:
    """The larger of what runs side by side for good, and the peak while init containers run in turn."""
    if spec.resources and resource in spec.resources.requests and is_pod_level(resource):
        return quantity.exact(spec.resources.requests[resource])
    sidecars = peak = Fraction(0)
    for container in spec.init_containers:
        request = _total([container], resource)
        peak = max(peak, sidecars + request)
        if container.is_sidecar:
            sidecars += request
    return max(peak, sidecars + _total(spec.containers, resource))


def for_eviction(spec: PodSpec, resource: str, *, kubelet_minor: int | None) -> int:
    """The request that the kubelet ranks by, which up to 1.33 took sidecars for plain init containers."""
    if kubelet_minor is not None and kubelet_minor <= 33:
        request = max([_total(spec.containers, resource), *(_total([each], resource) for each in spec.init_containers)])
    else:
        request = without_overhead(spec, resource)
    return quantity.rounded(request + quantity.exact(spec.overhead.get(resource))) if request else 0


def _total(containers: Iterable[Container], resource: str) -> Fraction:
    requests = (each.resources.requests.get(resource) for each in containers if each.resources)
    return sum(map(quantity.exact, requests), Fraction(0))
