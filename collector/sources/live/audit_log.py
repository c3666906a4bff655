"""Follows the file that `--audit-log` names. A problem with the file is a gap, and never stops the collector."""

import asyncio
import logging
from datetime import datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from collector.kube.audit import GAP_SOURCE, AuditRequest
from collector.kube.decoding import Unreadable
from collector.kubeclient.api import ApiServer
from collector.observations import Audited, Gap, Observation
from collector.sources.audit import entries
from collector.sources.audit.following import LogFollower
from collector.sources.live.source import ClusterAccess, ObservationHandler
from collector.state.losses import Losses
from collector.util import clock
from collector.util.health import Health

log = logging.getLogger(__name__)

# The API server keeps events this long, so a collector that starts finds no older eviction.
_LOOK_BACK = timedelta(hours=1)
_POLL_SECONDS = 0.25


class AuditLog:
    def __init__(self, path: Path, namespaces: tuple[str, ...], handler: ObservationHandler) -> None:
        self._path, self._namespaces, self._handler = path, namespaces, handler
        self._since = clock.now() - _LOOK_BACK
        self._follower = LogFollower(path, since=self._since.timestamp())
        self._outage: Gap | None = None
        self._damaged = Losses(GAP_SOURCE, "Some lines of the audit log could not be read.")
        self._skipped = Losses(GAP_SOURCE, "A part of the audit log was skipped: too large, compressed or unreadable.")

    def on_watch(self, observation: Observation) -> None:
        pass

    def gauges(self) -> dict[str, int]:
        return {}

    async def run(self) -> None:
        current_at = self._since  # When the end of the log was last reached.
        try:
            while True:
                if self._handler.is_full or not await self._read(current_at):
                    current_at = current_at if self._outage or self._handler.is_full else clock.now()
                    await asyncio.sleep(_POLL_SECONDS)
        finally:
            self._follower.close()

    async def _read(self, current_at: datetime) -> bool:
        """Returns whether there may be more."""
        reading = asyncio.ensure_future(asyncio.to_thread(self._next_requests))
        try:
            batch = await asyncio.shield(reading)
        except asyncio.CancelledError:
            await asyncio.gather(reading, return_exceptions=True)  # The thread must not read a closed file.
            raise
        except OSError as error:
            if self._outage is None:
                log.warning("cannot read %s: %s; check --audit-log. Inquest keeps trying", self._path, error.strerror)
                reason = f"The audit log cannot be read: {error.strerror}."
                self._outage = Gap(source=GAP_SOURCE, start=clock.now(), reason=reason)
                self._handler.observe(self._outage)
            return False
        now = clock.now()
        if self._outage:
            log.info("reading %s again", self._path)
            self._handler.observe(replace(self._outage, end=now))
            self._outage = None
        requests, is_damaged = batch or ([], False)
        for request in filter(self._is_wanted, requests):
            self._handler.observe(Audited(now, request))
        for losses, is_lost in ((self._damaged, is_damaged), (self._skipped, self._follower.has_skipped)):
            if is_lost:
                before = losses.latest
                losses.add(current_at, now)
                for gap in losses.take():
                    if before is None or before.start != gap.start:
                        log.warning("%s: %s", self._path, gap.reason)
                    self._handler.observe(gap)
        self._follower.has_skipped = False
        return batch is not None

    def _next_requests(self) -> tuple[list[AuditRequest], bool] | None:
        if (lines := self._follower.read()) is None:
            return None
        requests, is_damaged = [], False
        for line in lines:
            try:
                requests += entries.requests_on(line)
            except Unreadable:
                is_damaged = True
        return requests, is_damaged

    def _is_wanted(self, request: AuditRequest) -> bool:
        """A node can stay cordoned for days, so a cordon counts at any age."""
        is_watched = not self._namespaces or request.namespace in self._namespaces
        return not request.namespace or (is_watched and request.completed_at >= self._since)


def create(api: ApiServer, access: ClusterAccess, handler: ObservationHandler, health: Health) -> AuditLog | None:
    return AuditLog(access.audit_log, access.namespaces, handler) if access.audit_log else None
