"""The parts of a bundle that look beyond one kill: the whole run, the next kill, and the rollout before the first."""

from datetime import datetime
from typing import Annotated

import msgspec

from collector.signals.whole_run import GrowthShape
from collector.util.open_values import known_values


class Growth(msgspec.Struct, kw_only=True):
    """Memory usage over the whole of the killed run. `seen_seconds` is how much of the run was sampled."""

    shape: GrowthShape
    started_at: datetime
    ended_at: datetime
    seen_seconds: int
    bytes_per_hour: int | None
    seconds_gained_by_double_limit: int | None
    curve: list[tuple[datetime, datetime, int, int]]  # For each period: its start, its end, its lowest and its peak.


class NextKill(msgspec.Struct, kw_only=True):
    """An estimate for the run that began at `running_since`. A resolved incident keeps it, even after `valid_until`."""

    at: datetime
    valid_until: datetime
    running_since: datetime
    basis: Annotated[str, known_values("growth_rate", "earlier_runs")]
    runs: int  # How many killed runs the estimate rests on.


class LastChange(msgspec.Struct, kw_only=True):
    """How the pod differs from the version before it, if the evidence does not tie the kills to that change."""

    at: datetime
    changes: list[str]


class Rollout(msgspec.Struct, kw_only=True):
    """The rollout with which the kills began. `undo_command` is null if no single command is known to undo it."""

    at: datetime
    changes: list[str]
    first_kill_at: datetime
    previous_ran_seconds: int  # The previous version's longest run without a restart.
    previous_revision: int | None
    undo_command: str | None
    managed_by: Annotated[str, known_values("helm", "argocd")] | None
