"""What a pod as a whole requests."""

from collections.abc import Iterable
from fractions import Fraction

from collector.kube import quantity
from collector.kube.pod import Container, PodSpec


def is_pod_level(resource: str) -> bool:
    return resource in ("cpu", "memory") or resource.startswith("hugepages-")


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
