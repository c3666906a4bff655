"""The queries that both the store and the API client answer."""

from collections.abc import AsyncIterator, Sequence
from typing import Protocol

from collector.forecasts.model import Forecasts, Outcome
from collector.incidents.model.bundle import Bundle, Incident
from collector.observations import Gap
from collector.query.coverage import Coverage
from collector.query.filters import Filter, PageCursor, StatsQuery
from collector.query.replies import Backlog, Counts, Envelopes, Page, StreamEvent
from collector.usage.capacity.stats import Stats
from collector.usage.envelopes.envelope import Envelope
from collector.usage.envelopes.record import WorkloadKey
from collector.usage.envelopes.template import Template
from collector.usage.fixes.model import FixCheck, FixQuestion
from collector.util.periods import Period


class IncidentReader(Protocol):
    """What commands read from, with either `--database` or `--server`."""

    async def page(self, filters: Filter, *, limit: int, after: PageCursor | None = None) -> Page: ...

    async def count(self, filters: Filter) -> int: ...

    async def counts(self, filters: Filter, by: Sequence[str] = (), *, limit: int | None = None) -> Counts: ...

    async def bundle(self, incident_id: str) -> Bundle | None: ...

    def bundles(self, filters: Filter) -> AsyncIterator[Bundle]: ...

    async def related(self, incident: Incident) -> list[Incident]: ...

    async def gaps(self, filters: Filter) -> list[Gap]: ...

    async def coverage(self, filters: Filter, window: Period) -> list[Coverage]: ...

    async def backlogs(self, filters: Filter) -> list[Backlog]: ...

    async def envelopes(self, filters: Filter, *, limit: int, after: str | None = None) -> Envelopes: ...

    async def envelope(
        self, key: WorkloadKey, clusters: Sequence[str] = (), candidate: Template | None = None
    ) -> list[Envelope]: ...

    async def fix_checks(self, key: WorkloadKey, clusters: Sequence[str], question: FixQuestion) -> list[FixCheck]: ...

    async def stats(self, query: StatsQuery) -> Stats: ...

    async def forecasts(self, filters: Filter, *, outcomes: Sequence[Outcome] = (), limit: int) -> Forecasts: ...

    def follow(self, filters: Filter, after: int | None) -> AsyncIterator[StreamEvent]: ...
