"""What an alert takes from an incident's evidence, so that the reader can act without opening the page."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from collector.config.alerts import MAX_LOG_LINES
from collector.incidents.model.bundle import Bundle, Log
from collector.incidents.model.impact import Impact
from collector.util import humanize

# So that the lines fit one block of Slack, and one annotation of Alertmanager.
_MAX_LOG_CHARACTERS, _MAX_LINE = 2000, 300
_MAX_CHANGES, _MAX_CHANGE = 5, 200


class PriorChange(msgspec.Struct, frozen=True, kw_only=True):
    at: datetime
    changes: tuple[str, ...]
    began_the_kills: bool  # Otherwise the change only came before them.


class Details(msgspec.Struct, frozen=True, kw_only=True):
    """Stored with each alert, and sent in a webhook's `data.details`, so fields are only ever added."""

    is_oom: bool = False
    memory_limit: int | None = None
    peak_memory: int | None = None
    impact: Impact | None = None  # Without its points.
    change: PriorChange | None = None
    log_lines: tuple[str, ...] = ()

    def with_last_lines(self, count: int) -> "Details":
        return replace(self, log_lines=self.log_lines[-count:] if count else ())


def details_of(bundle: Bundle) -> Details:
    impact = bundle.impact and replace(bundle.impact, points=[])
    if (oom := bundle.oom) is None:
        return Details(impact=impact)
    change = None
    if found := oom.rollout or oom.last_change:
        changes = [_printable(text, _MAX_CHANGE) for text in found.changes[:_MAX_CHANGES]]
        if more := len(found.changes) - len(changes):
            changes.append(f"and {more} more")
        change = PriorChange(at=found.at, changes=tuple(changes), began_the_kills=oom.rollout is not None)
    log = _log_of_latest_kill(bundle)
    return Details(
        is_oom=True,
        memory_limit=oom.limit,
        peak_memory=oom.peak_usage,
        impact=impact,
        change=change,
        log_lines=_last_lines(log.text) if log else (),
    )


def awaits_log(bundle: Bundle) -> bool:
    """Whether the killed run's log is still being fetched. A fetch that fails leaves a gap."""
    if not (bundle.oom and bundle.oom.kills and bundle.oom.kills[-1].container_id) or _log_of_latest_kill(bundle):
        return False
    killed_at = bundle.oom.kills[-1].at
    return not any(gap.source == "log" and gap.start >= killed_at for gap in bundle.gaps)


def _log_of_latest_kill(bundle: Bundle) -> Log | None:
    """Never the log of an earlier run. Only some ids have the runtime's prefix."""
    kills = bundle.oom.kills if bundle.oom else []
    run = (kills[-1].container_id or "").rpartition("/")[2] if kills else ""
    logs = (log for log in reversed(bundle.evidence.logs) if (log.container_id or run).endswith(run))
    return next(logs, None)


def _last_lines(text: str) -> tuple[str, ...]:
    """The text is already redacted."""
    lines = [_printable(line, _MAX_LINE) for line in text.rstrip().splitlines()[-MAX_LOG_LINES:]]
    while sum(len(line) + 1 for line in lines) > _MAX_LOG_CHARACTERS:
        del lines[0]
    return tuple(lines)


def _printable(text: str, limit: int) -> str:
    return humanize.truncate(humanize.printable(text[: limit + 1].expandtabs()), limit)
