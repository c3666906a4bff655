"""The part of a bundle that says what the failure cost its workload."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from collector.util.open_values import known_values

Unknown = Literal["not_watched", "pod_not_seen", "desired_not_known"]
_OUTCOMES = known_values("back", "admitted", "completed", "scaled_down", "deleted", "not_replaced")


class LostWork(msgspec.Struct, kw_only=True):
    """How long a job had run when it was stopped. A job that resumes from a checkpoint lost less."""

    seconds: int
    pods: int  # More than one if the failure stopped a whole gang.
    pod_seconds: int


class Impact(msgspec.Struct, kw_only=True):
    """The workload's replicas from `since` to `until`. With `unknown` set, only `lost_work` may have a value."""

    unknown: Annotated[str, known_values(Unknown)] | None = None
    since: datetime | None = None
    until: datetime | None = None  # Null while replicas are missing. For a wait, the end of the wait.
    outcome: Annotated[str, _OUTCOMES] | None = None  # Null until then, and for a pod's wait.
    fewest_ready: int | None = None
    desired: int | None = None  # At the time of `fewest_ready`.
    desired_source: Annotated[str, known_values("deployment", "pods", "queue")] | None = None
    seconds_with_none_ready: int | None = None  # Without a period that still lasts.
    periods_with_none_ready: list[tuple[datetime, datetime | None]] = []  # The latest 20.
    # A time, with the ready and the desired replicas from then on. Of many changes, a point has the worst.
    points: list[tuple[datetime, int, int]] = []
    unwatched: list[tuple[datetime, datetime | None]] = []  # The figures may lack what happened in these periods.
    lost_work: LostWork | None = None

    @property
    def none_ready_since(self) -> datetime | None:
        return next((start for start, end in self.periods_with_none_ready[-1:] if end is None), None)
