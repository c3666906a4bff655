"""Whether a node is close to a failure, or heading for one."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass

from collector.signals.sample import Sample
from collector.signals.thresholds import Thresholds

_NODE_AT_RISK_BELOW = 0.2
_THRESHOLD_MARGIN = 1.5
_CONTAINER_AT_RISK_BELOW = 0.2
# Long enough that a calm node is looked at several times before what is heading for a line reaches it.
_HORIZON_SECONDS = 600


@dataclass(frozen=True, slots=True)
class Headroom:
    """What is left of each of a node's signals and each container's limit, at one time."""

    at: float
    # Arrays, and only a hash of each name, for there is one for every container in the cluster.
    names: "array[int]"
    left: "array[float]"
    is_close: bool

    @classmethod
    def of(cls, sample: Sample, thresholds: Thresholds) -> "Headroom":
        names, left, is_close = array("q"), array("d"), False
        for name, amount, close in _figures(sample, thresholds):
            names.append(hash(name))
            left.append(amount)
            is_close |= close
        return cls(sample.at.timestamp(), names, left, is_close)

    def is_at_risk(self, earlier: "Headroom | None") -> bool:
        if self.is_close or earlier is None:
            return self.is_close
        seconds = max(self.at - earlier.at, 1)
        before = dict(zip(earlier.names, earlier.left, strict=True))
        losses = ((left, before.get(name, left) - left) for name, left in zip(self.names, self.left, strict=True))
        return any(lost > 0 and left / lost * seconds < _HORIZON_SECONDS for left, lost in losses)


def _figures(sample: Sample, thresholds: Thresholds) -> Iterator[tuple[object, int, bool]]:
    for name, (_, available) in sample.available.items():
        line = max((each.value for each in thresholds.of(name)), default=0)
        close = available < max(line * _THRESHOLD_MARGIN, sample.capacity.get(name, 0) * _NODE_AT_RISK_BELOW)
        yield name, available - line, close
    for key, pod in sample.pods.items():
        for container, (left, limit) in pod.room.items():
            yield (key, container), left, left < limit * _CONTAINER_AT_RISK_BELOW
