"""Which pods belong to which Kueue Workload or PodGroup."""

from collections.abc import Container
from contextlib import suppress

import msgspec

from collector.kube.decoding import Decoder, Unreadable
from collector.kube.kueue import POD_GROUP_LABEL
from collector.kube.pod_groups import COSCHEDULING_LABEL, VOLCANO_ANNOTATION
from collector.kube.records import PodRecord
from collector.state.jobs import JobName
from collector.util.set_index import SetIndex

_KUEUE_ANNOTATION = "kueue.x-k8s.io/workload"
_VOLCANO_BYTES, _KUEUE_BYTES = VOLCANO_ANNOTATION.encode(), _KUEUE_ANNOTATION.encode()


class _Annotations(msgspec.Struct):
    volcano: str = msgspec.field(default="", name=VOLCANO_ANNOTATION)
    kueue: str = msgspec.field(default="", name=_KUEUE_ANNOTATION)


class _Metadata(msgspec.Struct):
    annotations: _Annotations = msgspec.field(default_factory=_Annotations)


class _Pod(msgspec.Struct):
    metadata: _Metadata


class _Line(msgspec.Struct):
    object: _Pod


_LINE, _NO_ANNOTATIONS = Decoder(_Line), _Annotations()


class Members:
    """Only the pods that name their job. Kueue's other pods are found through their owners."""

    def __init__(self) -> None:
        self.named_by: dict[str, tuple[JobName, ...]] = {}  # By pod. Kueue may admit a job that Volcano then places.
        self.of: SetIndex[JobName] = SetIndex()

    def add(self, pod: PodRecord, line: bytes) -> None:
        """A Pod's view has no annotations, so they are decoded here, and only from a line that has one of them."""
        annotations = _NO_ANNOTATIONS
        if _VOLCANO_BYTES in line or _KUEUE_BYTES in line:
            with suppress(Unreadable):
                annotations = _LINE.decode(line).object.metadata.annotations
        volcano, coscheduling = annotations.volcano, pod.labels.get(COSCHEDULING_LABEL, "")
        kueue = pod.labels.get(POD_GROUP_LABEL) or annotations.kueue
        if volcano or coscheduling or kueue:
            names = (
                JobName("volcano", pod.namespace, volcano),
                JobName("coscheduling", pod.namespace, coscheduling),
                JobName("kueue", pod.namespace, kueue),
            )
            known = self.named_by.get(pod.key, ())
            self.named_by[pod.key] = tuple(sorted({*known, *(name for name in names if name.name)}))
            for name in self.named_by[pod.key]:
                self.of.add(name, pod.key)

    def forget(self, pods: Container[str]) -> None:
        for key in [key for key in self.named_by if key not in pods]:
            for name in self.named_by.pop(key):
                self.of.discard(name, key)
