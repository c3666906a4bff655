"""The figures of a kubelet's summary that only forecasts need. They are decoded only for a node where usage rises."""

from functools import cached_property

from collector.kube.decoding import Decoder, Unreadable
from collector.kube.meta import ObjectReference, View, stable_uid


class _Memory(View):
    rss_bytes: int | None = None


class _Container(View):
    name: str = ""
    memory: _Memory | None = None


class _Pod(View):
    pod_ref: ObjectReference = ObjectReference()
    containers: tuple[_Container, ...] = ()


class _Images(View):
    used_bytes: int | None = None
    inodes_used: int | None = None


class _Runtime(View):
    image_fs: _Images | None = None


class _Node(View):
    runtime: _Runtime | None = None


class _Summary(View):
    node: _Node | None = None
    pods: tuple[_Pod, ...] = ()


_SUMMARY = Decoder(_Summary)


class SummaryDetails:
    def __init__(self, reply: bytes) -> None:
        self._reply = reply

    def rss(self, pod: str, container: str) -> int | None:
        """Anonymous memory. The rest of the working set is mostly page cache, which the kernel can reclaim."""
        containers = self._containers.get(pod, ())
        return next((stats.memory.rss_bytes for stats in containers if stats.name == container and stats.memory), None)

    def used_by_images(self, *, inodes: bool) -> int:
        node = self._summary.node
        images = (node and node.runtime and node.runtime.image_fs) or _Images()
        return max(0, (images.inodes_used if inodes else images.used_bytes) or 0)

    @cached_property
    def _containers(self) -> dict[str, tuple[_Container, ...]]:
        refs = ((pod.pod_ref, pod.containers) for pod in self._summary.pods)
        return {stable_uid(ref.uid) or f"{ref.namespace}/{ref.name}": containers for ref, containers in refs}

    @cached_property
    def _summary(self) -> _Summary:
        try:
            return _SUMMARY.decode(self._reply)
        except Unreadable:
            return _Summary()
