"""The pod that caused a node's shortage. Programs depend on these fields."""

from datetime import datetime
from typing import Annotated

import msgspec

from collector.state.workloads import Workload
from collector.util.open_values import known_values


class Culprit(msgspec.Struct, kw_only=True):
    """Named only if the evidence leaves no doubt. It may be the pod that failed."""

    namespace: str
    name: str
    workload: Workload | None
    usage: int
    request: int | None  # 0 without a request. Null for inodes and processes, which a pod cannot request.
    source: Annotated[str, known_values("kubelet", "kernel")]  # Who measured `usage`.
    points: list[tuple[datetime, int]] = []  # Empty for the pod that failed, whose usage is among the signals.
