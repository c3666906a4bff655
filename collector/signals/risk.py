"""Decides whether a node is close to an eviction or an OOM kill, or is moving towards one."""

from array import array
from collections.abc import Iterable
from operator import gt

import msgspec

from collector.kube.configz import KubeletConfig
from collector.signals.sample import Sample
from collector.signals.thresholds import Thresholds

_NODE_AT_RISK_BELOW = 0.2
_THRESHOLD_MARGIN = 1.5
_CONTAINER_AT_RISK_BELOW = 0.2
# Long enough to sample a healthy node several times before a falling signal reaches its threshold.
_HORIZON_SECONDS = 600


class _NodeThresholds(msgspec.Struct, frozen=True, gc=False):
    """The highest threshold of each signal of a sample. Working them out costs more than the rest of `Headroom`."""

    config: KubeletConfig | None
    inputs: int  # The hash of all else that they depend on.
    values: "array[float]"

    @classmethod
    def of(cls, sample: Sample, thresholds: Thresholds, known: "_NodeThresholds | None") -> "_NodeThresholds":
        inputs = hash((thresholds.windows, *sample.available, *thresholds.capacity.items()))
        if known and known.config is thresholds.config and known.inputs == inputs:
            return known
        highest = (max((found.value for found in thresholds.of(name)), default=0) for name in sample.available)
        return cls(thresholds.config, inputs, array("d", highest))


class Headroom(msgspec.Struct, frozen=True, gc=False):
    """The distance of each node signal from its threshold, and of each container from its limit, at one time."""

    at: float
    # Arrays and hashed names save memory, because every container in the cluster has an entry.
    names: "array[int]"
    left: "array[float]"
    is_close: bool
    thresholds: _NodeThresholds

    @classmethod
    def of(cls, sample: Sample, thresholds: Thresholds, earlier: "Headroom | None" = None) -> "Headroom":
        """The node's `earlier` headroom only saves work."""
        highest = _NodeThresholds.of(sample, thresholds, earlier.thresholds if earlier else None)
        names, left, is_close = [], [], False
        for (name, (_, available)), threshold in zip(sample.available.items(), highest.values, strict=True):
            names.append(hash(name))
            left.append(available - threshold)
            if available < max(threshold * _THRESHOLD_MARGIN, sample.capacity.get(name, 0) * _NODE_AT_RISK_BELOW):
                is_close = True
        for key, pod in sample.pods.items():
            for container, (available, limit) in pod.room.items():
                names.append(hash((key, container)))
                left.append(available)
                if available < limit * _CONTAINER_AT_RISK_BELOW:
                    is_close = True
        return cls(sample.at.timestamp(), array("q", names), array("d", left), is_close, highest)

    def is_at_risk(self, earlier: "Headroom | None") -> bool:
        if self.is_close or earlier is None:
            return self.is_close
        before: Iterable[float] = earlier.left
        if earlier.names != self.names:
            before = map(dict(zip(earlier.names, earlier.left, strict=True)).get, self.names, self.left)
        # At its present rate, a distance is used up within the horizon if it was this many times larger before.
        ratio = 1 + max(self.at - earlier.at, 1) / _HORIZON_SECONDS
        return any(map(gt, before, map(ratio.__mul__, self.left)))
