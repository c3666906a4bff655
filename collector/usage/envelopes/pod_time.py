"""How many pods of one version ran, over time. The size is bounded, and no time is counted twice."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import msgspec

from collector.usage.envelopes import intervals
from collector.usage.envelopes.intervals import Intervals
from collector.util import periods

_MAX_STEPS, _MAX_CONTROLLERS = 32, 32


class Step(NamedTuple):
    """Times are seconds since the epoch."""

    start: int
    end: int
    pods: float  # On average.

    @property
    def pod_seconds(self) -> float:
        return (self.end - self.start) * self.pods


class PodLife(NamedTuple):
    created: int
    ran_from: int | None
    until: int
    is_live: bool  # Neither ended nor being deleted.


class ControllerPods(msgspec.Struct, array_like=True):
    """The live pods of one controller when it was last read."""

    at: int
    live: int
    running: int
    counted: Intervals


class PodTime(msgspec.Struct, omit_defaults=True):
    running: list[Step] = []
    existed: Intervals = []  # When the version had any pod, even a Pending one.
    controllers: dict[str, ControllerPods] = {}  # By `UID/hash`, because a StatefulSet keeps its UID in a rollout.
    closed: Intervals = []  # The counted times of the controllers that were dropped.

    @classmethod
    def of(cls, controller: str, pods: Sequence[PodLife]) -> "PodTime":
        steps = _summed(Step(pod.ran_from, pod.until, 1) for pod in pods if pod.ran_from is not None)
        live = [pod for pod in pods if pod.is_live]
        state = ControllerPods(
            at=max(pod.until for pod in pods),
            live=len(live),
            running=sum(pod.ran_from is not None for pod in live),
            counted=[],
        )
        return cls(
            steps, periods.merge((pod.created, max(pod.created, pod.until)) for pod in pods), {controller: state}
        )

    def add(self, seen: "PodTime") -> None:
        """`seen` comes from `of`, so it has one controller."""
        ((name, state),) = seen.controllers.items()
        known = self.controllers.setdefault(name, ControllerPods(0, 0, 0, list(self.closed)))
        new = [Step(*part, step.pods) for step in seen.running for part in periods.subtract([step[:2]], known.counted)]
        if new:
            self.running = _shortened(_summed([*self.running, *new]))
            intervals.add(known.counted, new[0].start, new[-1].end)
        for start, end in seen.existed:
            intervals.add(self.existed, start, end)
        # A pod's end can be dated before the reading that last showed the pod running.
        if state.at >= known.at or (not state.live and seen.existed[0][0] <= known.at):
            known.at, known.live, known.running = max(state.at, known.at), state.live, state.running
        if len(self.controllers) > _MAX_CONTROLLERS:
            oldest = min(
                self.controllers, key=lambda name: (self.controllers[name].live > 0, self.controllers[name].at)
            )
            for start, end in self.controllers.pop(oldest).counted:
                intervals.add(self.closed, start, end)


def _summed(steps: Iterable[Step]) -> list[Step]:
    """Adds up steps that overlap, and joins neighbours of equal height."""
    changes: Counter[int] = Counter()
    for step in steps:
        if step.start < step.end:
            # Thousandths, so that the sum returns to exactly zero.
            changes[step.start] += round(step.pods * 1000)
            changes[step.end] -= round(step.pods * 1000)
    times = sorted(second for second, change in changes.items() if change)
    heights = accumulate(changes[second] for second in times)
    return [Step(*period, height / 1000) for period, height in zip(pairwise(times), heights, strict=False) if height]


def _shortened(steps: list[Step]) -> list[Step]:
    """Averages the neighbours that differ least."""
    while (excess := len(steps) - _MAX_STEPS) > 0:
        pairs = sorted(range(len(steps) - 1), key=lambda index: _misplaced(steps[index], steps[index + 1]))
        chosen: set[int] = set()
        for index in pairs[: max(1, excess // 2)]:
            if not chosen & {index - 1, index + 1}:
                chosen.add(index)
        steps = [
            _average(step, steps[index + 1]) if index in chosen else step
            for index, step in enumerate(steps)
            if index - 1 not in chosen
        ]
    return steps


def _average(first: Step, second: Step) -> Step:
    return Step(first.start, second.end, (first.pod_seconds + second.pod_seconds) / (second.end - first.start))


def _misplaced(first: Step, second: Step) -> float:
    """The pod-seconds that averaging the two steps would move to another time."""
    pods = _average(first, second).pods
    return sum(max(0, step.pods - pods) * (step.end - step.start) for step in (first, second))
