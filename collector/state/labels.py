"""The labels of the objects above a pod: its ReplicaSet or Job, and its namespace."""

import msgspec

from collector.kube.meta import ObjectMeta
from collector.kube.policy import Namespace
from collector.placement.inventory import Inventory

_MAX_LABELS = 100
_LABELS = msgspec.msgpack.Decoder(dict[str, str])


class ControllerLabels:
    """By UID. A cluster has many old ReplicaSets and Jobs, so their labels stay packed until a failure needs them."""

    def __init__(self) -> None:
        self._packed: dict[str, bytes] = {}

    def add(self, metadata: ObjectMeta) -> bool:
        """Returns whether the labels changed."""
        before = self._packed.get(metadata.uid)
        self._packed[metadata.uid] = after = msgspec.msgpack.encode(metadata.labels)
        return before != after

    def of(self, uid: str) -> dict[str, str]:
        return _LABELS.decode(self._packed[uid]) if uid and uid in self._packed else {}

    def forget(self, uid: str) -> None:
        self._packed.pop(uid, None)


def of_namespace(inventory: Inventory, name: str) -> dict[str, str]:
    """A namespace that was deleted keeps its last labels."""
    history = inventory.objects.get(Namespace, {}).get(("", name), [])
    return next((state.value.metadata.labels for state in reversed(history) if state.value), {})


def bounded(labels: dict[str, str]) -> dict[str, str]:
    """The labels to store. People choose short keys, and tools long ones."""
    return {key: labels[key] for key in sorted(labels, key=lambda key: (len(key), key))[:_MAX_LABELS]}
