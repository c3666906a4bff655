"""Recovers the pod changes that a watch could not replay. It runs beside the watches, one outage at a time.

A stream's stored cursor passes only the part of an outage that is recovered or stored as a gap. So after a crash the
next run searches the rest, and nothing is lost silently.
"""

import asyncio
import logging
import time
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from collector.config.file import RecoverySettings
from collector.incidents.evidence import crashes
from collector.kube.pod import Pod
from collector.kubeclient.api import ApiServer
from collector.kubeclient.streams import Stream
from collector.observations import Change, Cursor, Gap
from collector.sources.live.history_search import COMPACTED, HistorySearch, Incomplete
from collector.sources.live.pod_history import PodHistory
from collector.sources.live.source import ObservationHandler
from collector.sources.live.watch_progress import version_number
from collector.util import humanize, instruments
from collector.util.errors import InquestError

log = logging.getLogger(__name__)

_CHANGES_BETWEEN_YIELDS = 100
_UNREAD_LOGS = "A runtime_oom incident may be missing, because containers crashed while Inquest could not read logs."


@dataclass
class Outage:
    stream: Stream
    history: PodHistory
    before: Cursor
    listed_at: datetime  # When the list that ended the outage began.
    gap: Gap
    noticed: float = field(default_factory=time.monotonic)
    reached: Cursor = field(init=False)  # What came before it is delivered, or stored as a gap.

    def __post_init__(self) -> None:
        self.reached = self.before

    @property
    def has_unreported_compaction(self) -> bool:
        return self.history.oldest > version_number(self.reached.version)


class Recovery:
    def __init__(self, api: ApiServer, handler: ObservationHandler, settings: RecoverySettings, streams: int) -> None:
        self._api, self._handler = api, handler
        # One restart interrupts the pod watch of every namespace, so they share the budget.
        self._budget = replace(
            settings, max_lists=max(1, settings.max_lists // streams), max_objects=settings.max_objects // streams
        )
        self._outages: deque[Outage] = deque()
        self._has_outage = asyncio.Event()
        self._cursors: dict[str, Cursor] = {}

    def add(self, outage: Outage) -> None:
        self._outages.append(outage)
        self._has_outage.set()

    def advance(self, stream: str, cursor: Cursor) -> None:
        self._cursors[stream] = cursor
        held = next((outage.reached for outage in self._outages if outage.stream.name == stream), None)
        self._handler.advance(stream, held or cursor)

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while await self._has_outage.wait():
            while self._outages:
                await self._recover(self._outages[0])
                stream = self._outages.popleft().stream.name
                self.advance(stream, self._cursors[stream])
            self._has_outage.clear()

    def give_up(self) -> None:
        """Stores the gaps of the waiting outages. Call this after `run` if no later run will search again."""
        while self._outages:
            self._report_gap(self._outages.popleft(), "Inquest was stopped")

    async def _recover(self, outage: Outage) -> None:
        search = HistorySearch(self._api, outage.stream, outage.history, self._budget)
        try:
            problem = await self._search(search, outage)
            await self._deliver(outage)
        except InquestError:  # The recording cannot be written.
            raise
        except Exception:  # A bug here must not end the watches.
            log.exception("could not recover what watch %s missed; this is a bug in Inquest", outage.stream.name)
            problem = "of an internal error"
        instruments.RECOVERY_LISTS.add(search.cost.lists)
        instruments.RECOVERY_BYTES.add(search.cost.bytes)
        gap, cost = outage.gap, f"{search.cost.lists} lists and {search.cost.bytes} bytes"
        length = humanize.duration((gap.end or gap.start) - gap.start)
        done = f"watch {outage.stream.name} missed {length}; recovered {len(outage.history.found)} updates with {cost}"
        if problem:
            log.warning("%s; more may be missing, because %s", done, problem)
            if problem != COMPACTED or outage.has_unreported_compaction:
                self._report_gap(outage, problem)
        else:
            log.info("%s; no failure is missing", done)

    async def _search(self, search: HistorySearch, outage: Outage) -> str | None:
        """Returns why the search stopped early, if it did."""
        try:
            async with asyncio.timeout(outage.noticed + self._budget.max_seconds - time.monotonic()):
                await search.run(partial(self._keep_progress, outage))
        except Incomplete as stop:
            return str(stop)
        except TimeoutError:
            return "the search of the API server's history ran out of time"
        return COMPACTED if outage.history.oldest > outage.history.start else None

    async def _keep_progress(self, outage: Outage) -> None:
        """Without this, leaders that each live shorter than the search would never finish it."""
        await self._deliver(outage, only_searched=True)
        if outage.has_unreported_compaction:
            if outage.history.known_since() is None:  # The end of the gap is not known yet.
                return
            self._report_gap(outage, COMPACTED)
        history, reached = outage.history, outage.reached
        until = max(reached.current_at, history.searched_until(before=outage.listed_at) or reached.current_at)
        outage.reached = Cursor(str(history.searched), max(reached.at, until), reached.since, until)
        self.advance(outage.stream.name, self._cursors[outage.stream.name])

    async def _deliver(self, outage: Outage, *, only_searched: bool = False) -> None:
        # The list that ended the outage must stay the newest state of every pod.
        until = max(outage.before.at, outage.listed_at - timedelta(microseconds=1))
        has_crashes = False
        for count, change in enumerate(
            outage.history.take_changes(outage.before.at, until, only_searched=only_searched)
        ):
            self._handler.observe(change)
            has_crashes = has_crashes or _has_crashed(change, since=outage.gap.start)
            if count % _CHANGES_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        if has_crashes:
            self._handler.observe(replace(outage.gap, source=crashes.GAP_SOURCE, reason=_UNREAD_LOGS))

    def _report_gap(self, outage: Outage, problem: str) -> None:
        is_advanced = outage.reached is not outage.before
        gap = replace(outage.gap, start=outage.reached.current_at) if is_advanced else outage.gap
        known_since = outage.history.known_since() if problem == COMPACTED else None
        # A time before the outage means that the API server's clock differs from ours.
        if known_since and gap.end and gap.start < known_since < gap.end:
            gap = replace(gap, end=known_since)
        self._handler.observe(replace(gap, reason=f"{gap.reason} Recovery stopped because {problem}."))


def _has_crashed(change: Change, *, since: datetime) -> bool:
    pod = change.object
    assert isinstance(pod, Pod)
    runs = (run for status in pod.status.containers for run, _ in crashes.crashes(pod, status, change.at))
    return any(run.at >= since.replace(microsecond=0) for run in runs)
