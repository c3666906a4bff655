"""Answers the queries of commands, pages and the API, within what the viewer may see.

The scope is applied in two steps. `_search` puts the scope into each query, which then leaves out hidden clusters and
namespaces. `_restrict` removes the names of hidden pods from the incidents that the query returns.
No transaction stays open while a caller is slow.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from datetime import datetime, timedelta
from typing import Protocol, TypeVar

from collector.forecasts.model import Forecasts, Outcome
from collector.incidents.model.bundle import Bundle, Incident
from collector.incidents.model.causes import Cause
from collector.observations import Gap
from collector.privacy.namespace_filter import filter_incident, namespaces_named
from collector.privacy.scope import EVERYTHING, Scope
from collector.query.coverage import Coverage
from collector.query.filters import Filter, PageCursor, StatsQuery
from collector.query.folding import IncidentRow, rows_of
from collector.query.replies import Backlog, ClusterNodeSeries, Count, Counts, Envelopes, Page, StreamEvent
from collector.query.stand_ins import as_requested, paired_id, stand_in
from collector.store.db.database import Database
from collector.store.db.search import Search
from collector.store.incidents import alert_backlog, counting, coverage, folded, listing, node_series, unsampled
from collector.store.incidents.feed import POLL_SECONDS, Feed
from collector.store.usage import capacity, envelopes, fixes, forecasts, stats
from collector.usage.capacity.gpus import GpuLevels
from collector.usage.capacity.stats import Pending, Stats
from collector.usage.envelopes.envelope import Envelope
from collector.usage.envelopes.record import WorkloadKey
from collector.usage.envelopes.template import Template
from collector.usage.fixes.model import FixCheck, FixQuestion
from collector.util import clock
from collector.util.periods import Period

IncidentT = TypeVar("IncidentT", bound=Incident)

_MAX_CLUSTERS = 200


class Viewer(Protocol):
    """A user whose access is limited."""

    @property
    def scope(self) -> Scope:
        """What the user may see, among the namespaces that have incidents."""

    async def scope_with(self, namespaces: Collection[str]) -> Scope:
        """The scope, after also checking the user's access to `namespaces`."""


class Reader:
    def __init__(self, database: Database, viewer: Viewer | None = None, feed: Feed | None = None) -> None:
        self._database, self._viewer = database, viewer
        self.scope = viewer.scope if viewer else EVERYTHING
        self.feed = feed or Feed(database)

    def for_viewer(self, viewer: Viewer | None) -> "Reader":
        return Reader(self._database, viewer, self.feed)

    async def page(self, filters: Filter, *, limit: int, after: PageCursor | None = None) -> Page:
        page = await listing.read_page(self._search(filters), limit, after)
        return Page([as_requested(incident, filters) for incident in await self._restrict(page.incidents)], page.next)

    async def grouped(
        self,
        filters: Filter,
        *,
        limit: int,
        folding: folded.Folding = folded.Folding.STORMS,
        position: folded.PagePosition = folded.FIRST_PAGE,
    ) -> tuple[list[IncidentRow], folded.PagePosition | None]:
        """A page of rows, with similar incidents folded into one row, and the position of the next page."""
        page = await folded.read_page(search := self._search(filters), folding, limit, position)
        incidents = await self._restrict(await listing.load(search, list(page.folds), Incident))
        return list(rows_of(incidents, page.folds)), page.older

    async def bundles(self, filters: Filter) -> AsyncIterator[Bundle]:
        async for batch in listing.read_bundle_batches(self._search(filters)):
            for bundle in await self._restrict(batch):
                await self._database.traffic.wait_until_idle()
                yield as_requested(bundle, filters)

    async def bundle(self, incident_id: str) -> Bundle | None:
        bundle = await listing.read_bundle(self._search(Filter()), incident_id) or await self._stood_for(incident_id)
        return bundle and as_requested((await self._restrict([bundle]))[0], Filter(ids=(incident_id,)))

    async def stored(self, incident: Incident) -> Incident:
        """The incident as it is stored, which differs only for a stand-in."""
        gang = await self._stood_for(incident.id) if incident.cause is Cause.UNSCHEDULABLE else None
        return (await self._restrict([gang]))[0] if gang else incident

    async def _stood_for(self, incident_id: str) -> Bundle | None:
        other = paired_id(incident_id)
        bundle = await listing.read_bundle(self._search(Filter()), other) if other else None
        return bundle if bundle and stand_in(bundle) else None

    async def related(self, incident: Incident) -> list[Incident]:
        """The incident and the incidents linked to it, oldest first."""
        linked = await self._restrict(await listing.read_linked(self._search(Filter()), await self.stored(incident)))
        return sorted([incident.headline(), *linked], key=lambda related: (related.first_seen, related.id))

    async def time_range(self, filters: Filter) -> Period | None:
        return await listing.read_time_range(self._search(filters))

    async def count(self, filters: Filter) -> int:
        return (await self.counts(filters)).total

    async def counts(
        self, filters: Filter, by: Sequence[str] = (), *, interval: timedelta | None = None, limit: int | None = None
    ) -> Counts:
        return await counting.count(self._search(filters), by, interval=interval, limit=limit)

    async def largest(self, filters: Filter, by: Sequence[str], *, limit: int) -> list[Count]:
        return (await counting.count(self._search(filters), by, limit=limit, full_total=False)).counts

    async def gaps(self, filters: Filter) -> list[Gap]:
        return await coverage.read_gaps(self._search(filters))

    async def cluster_statuses(self, filters: Filter) -> list[coverage.ClusterStatus]:
        return await coverage.read_statuses(self._search(filters))

    async def unsampled(self, now: datetime) -> list[unsampled.UnsampledNodes]:
        return await unsampled.read_unsampled(self._search(Filter()), now)

    async def coverage(self, filters: Filter, window: Period, *, with_nodes: bool = True) -> list[Coverage]:
        return await coverage.read_coverage(self._search(filters), window, with_nodes=with_nodes)

    async def series(self, node: str, filters: Filter) -> list[ClusterNodeSeries]:
        return await node_series.read_series(self._search(filters), node)

    async def backlogs(self, filters: Filter) -> list[Backlog]:
        return await alert_backlog.read_backlogs(self._search(filters))

    async def envelopes(self, filters: Filter, *, limit: int, after: str | None = None) -> Envelopes:
        return await envelopes.read_page(self._search(filters), limit, after)

    async def envelope(
        self, key: WorkloadKey, clusters: Sequence[str] = (), candidate: Template | None = None
    ) -> list[Envelope]:
        """The workload's envelope in each cluster that has the workload."""
        search = self._search(Filter.for_workload(key, clusters))
        return (await envelopes.read_page(search, _MAX_CLUSTERS, candidate=candidate)).envelopes

    async def fix_checks(self, key: WorkloadKey, clusters: Sequence[str], question: FixQuestion) -> list[FixCheck]:
        """Whether the workload's latest change stopped its failures, in each cluster that has the workload."""
        return await fixes.read_checks(self._search(Filter.for_workload(key, clusters)), question)

    async def measured_namespaces(self, cluster: str) -> list[str]:
        return await envelopes.read_namespaces(self._search(Filter(clusters=(cluster,))))

    async def pending(self, filters: Filter, window: Period) -> Pending:
        return await capacity.read_pending(self._search(filters), window)

    async def gpu_levels(self, cluster: str, window: Period) -> list[tuple[datetime, GpuLevels]]:
        return await capacity.read_gpu_levels(self._search(Filter(clusters=(cluster,))), window)

    async def stats(self, query: StatsQuery) -> Stats:
        return await stats.read_stats(self._search(query.filters), query)

    async def forecasts(self, filters: Filter, *, outcomes: Sequence[Outcome] = (), limit: int) -> Forecasts:
        return await forecasts.read(self._search(filters), outcomes, limit, clock.now())

    async def missed_by_forecasts(self, filters: Filter, *, limit: int) -> list[Incident]:
        return await self._restrict(await forecasts.read_missed(self._search(filters), limit))

    async def changes(self, filters: Filter, after: int, head: int) -> list[StreamEvent]:
        events = await self.feed.read(self._search(filters), after, head)
        restricted = await self._restrict([event.incident for event in events if event.incident])
        incidents = (as_requested(incident, filters) for incident in restricted)
        return [StreamEvent(event.id, event.kind, event.incident and next(incidents)) for event in events]

    async def follow(self, filters: Filter, after: int | None) -> AsyncIterator[StreamEvent]:
        if after is None:
            after = await self.feed.head(fresh=True)
            yield StreamEvent(after, "position")
        while True:
            events = await self.changes(filters, after, await self.feed.head())
            for event in events:
                yield event
                after = event.id
            await asyncio.sleep(0 if events else POLL_SECONDS)

    def _search(self, filters: Filter) -> Search:
        return Search(self._database, self.scope, filters)

    async def _restrict(self, incidents: list[IncidentT]) -> list[IncidentT]:
        if self._viewer is None:
            return incidents
        scope = await self._viewer.scope_with({name for incident in incidents for name in namespaces_named(incident)})
        return [filter_incident(incident, scope) for incident in incidents]
