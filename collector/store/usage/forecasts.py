"""Writes and reads forecasts, and counts the failures that none of them foretold."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from statistics import median_low

from msgspec.structs import replace
from sqlalchemy import case, func, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.forecasts import scoring, wording
from collector.forecasts.model import CONFIRMED_BY, SCORED_CAUSES, Forecast, Forecasts, ForecastScore, Outcome
from collector.incidents.model.bundle import Bundle, Incident
from collector.query.filters import storable
from collector.store.batch import ForecastChange
from collector.store.db import tables
from collector.store.db.database import Row, chunked, has_table, upsert
from collector.store.db.packing import pack, unpack
from collector.store.db.search import Condition, Search
from collector.store.incidents import listing
from collector.store.incidents.documents import load

_forecasts, _incidents = tables.forecasts.c, tables.incidents.c
# A second import, or a shorter recording, must not replace an outcome with one that says less.
_WEIGHTS = {Outcome.OPEN: 0, Outcome.UNKNOWN: 1, Outcome.PREVENTED: 2, Outcome.DID_NOT_HAPPEN: 2, Outcome.CAME_TRUE: 3}
# A running collector ends a forecast well within this time after its period.
_ABANDONED_AFTER = timedelta(minutes=10)
_ABANDONED = "Inquest stopped watching the cluster."
_MAX_INCIDENTS = 50


async def write(connection: AsyncConnection, cluster: str, forecasts: Sequence[Forecast]) -> list[ForecastChange]:
    """Returns the forecasts that changed."""
    stored: dict[str, Forecast] = {}
    for ids in chunked([forecast.id for forecast in forecasts]):
        query = select(_forecasts.forecast).where(_forecasts.cluster == cluster, _forecasts.id.in_(ids))
        stored |= {(known := unpack(data, Forecast)).id: known for data in await connection.scalars(query)}
    changes = []
    for forecast in forecasts:
        before = stored.get(forecast.id)
        after = forecast if forecast.actual else await _scored_against_store(connection, forecast)
        if before is None or (after != before and _WEIGHTS[after.outcome] >= _WEIGHTS.get(before.outcome, 3)):
            changes.append(ForecastChange(before, after))
    await upsert(connection, tables.forecasts, [_row(change.forecast) for change in changes])
    return changes


async def read_open(connection: AsyncConnection, cluster: str) -> list[Forecast]:
    query = select(_forecasts.forecast).where(_forecasts.cluster == cluster, _forecasts.outcome == Outcome.OPEN.value)
    if not await has_table(connection, tables.forecasts):
        return []
    return [unpack(data, Forecast) for data in await connection.scalars(query)]


async def read(search: Search, outcomes: Collection[Outcome], limit: int, now: datetime) -> Forecasts:
    """The score covers every outcome, whichever `outcomes` are listed."""
    is_abandoned = (_forecasts.outcome == Outcome.OPEN.value) & (_forecasts.until < now - _ABANDONED_AFTER)
    outcome = case((is_abandoned, Outcome.UNKNOWN.value), else_=_forecasts.outcome)
    matching = _conditions(search)
    figures = select(outcome, _forecasts.lead_seconds, _forecasts.right_victim, _forecasts.right_culprit)
    listed = select(_forecasts.forecast, is_abandoned).where(*matching)
    listed = listed.where(outcome.in_(map(str, outcomes))) if outcomes else listed
    listed = listed.order_by(outcome != Outcome.OPEN.value, _forecasts.made_at.desc(), _forecasts.id).limit(limit)
    async with search.database.transaction() as connection:
        if not await has_table(connection, tables.forecasts):
            return Forecasts([], 0, ForecastScore(missed=await _count_missed(connection, search)))
        rows = (await connection.execute(figures.where(*matching))).all()
        documents = (await connection.execute(listed)).all()
        missed = await _count_missed(connection, search, *_is_not_foretold())
    counts, leads = Counter(row[0] for row in rows), [row.lead_seconds for row in rows if row.lead_seconds is not None]
    score = ForecastScore(
        **{known.value: counts[known.value] for known in Outcome},
        missed=missed,
        right_victim=sum(bool(row.right_victim) for row in rows),
        right_culprit=sum(bool(row.right_culprit) for row in rows),
        median_lead_seconds=median_low(leads) if leads else None,
    )
    forecasts = [wording.as_seen_by(_unpacked(*row), search.scope) for row in documents]
    return Forecasts(forecasts, sum(counts[wanted] for wanted in set(outcomes)) if outcomes else len(rows), score)


async def read_missed(search: Search, limit: int) -> list[Incident]:
    """The newest of the incidents that the score counts as missed."""
    async with search.database.transaction() as connection:
        extra = _is_not_foretold() if await has_table(connection, tables.forecasts) else []
    rows = await listing.newest(search.with_filters(causes=SCORED_CAUSES), limit, None, *extra)
    return await listing.load(search, [row.id for row in rows], Incident)


def _conditions(search: Search) -> list[Condition]:
    filters = search.filters
    choices = ((_forecasts.node, filters.nodes), (_forecasts.pod, filters.pods), (_forecasts.team, filters.teams))
    return [
        *search.in_workloads(tables.forecasts, "workload_kind", "workload_name"),
        *search.overlaps(_forecasts.made_at, _forecasts.until),
        *(column.in_(values) for column, values in choices if values),
    ]


def _unpacked(data: bytes, is_abandoned: bool) -> Forecast:
    forecast = unpack(data, Forecast)
    unknown = replace(forecast, outcome=Outcome.UNKNOWN, outcome_reason=_ABANDONED, ended_at=forecast.valid_until)
    return unknown if is_abandoned else forecast


def _is_not_foretold() -> list[Condition]:
    """The later evictions of a foretold period of pressure are not missed."""
    incidents, episodes = (
        select(known).where(known.is_not(None)) for known in (_forecasts.incident, _forecasts.episode)
    )
    return [_incidents.id.not_in(incidents), or_(_incidents.episode.is_(None), _incidents.episode.not_in(episodes))]


async def _count_missed(connection: AsyncConnection, search: Search, *extra: Condition) -> int:
    queries = search.with_filters(causes=SCORED_CAUSES).queries([func.count()], *extra)
    return sum([await connection.scalar(query) or 0 for query in queries])


async def _scored_against_store(connection: AsyncConnection, forecast: Forecast) -> Forecast:
    """An earlier import may have stored the incident, which is then not reported again."""
    start, end = scoring.period_of(forecast)
    is_near = [
        _incidents.cluster == forecast.cluster,
        _incidents.node == storable(forecast.node),
        _incidents.first_seen <= end,
        _incidents.pod == storable(forecast.victim.name) if forecast.container else _incidents.first_seen >= start,
        _incidents.cause.in_(map(str, CONFIRMED_BY[forecast.cause])),
    ]
    bundles = tables.bundles.c
    query = select(bundles.bundle).join(tables.incidents, _incidents.id == bundles.id).where(*is_near)
    query = query.order_by(_incidents.first_seen).limit(_MAX_INCIDENTS)
    for bundle in await load(connection, await connection.scalars(query), Bundle):
        forecast = scoring.scored(forecast, bundle)
    return forecast


def _row(forecast: Forecast) -> Row:
    victim, actual = forecast.victim, forecast.actual
    names = {"node": forecast.node, "namespace": victim.namespace, "pod": victim.name}
    names |= {"workload_kind": victim.workload.kind, "workload_name": victim.workload.name}
    return {
        "cluster": forecast.cluster,
        "id": forecast.id,
        **{column: storable(name) for column, name in names.items()},
        "team": forecast.team and storable(forecast.team),
        "outcome": forecast.outcome.value,
        "made_at": forecast.made_at,
        "until": forecast.ended_at or forecast.valid_until,
        "incident": actual and actual.incident,
        "episode": actual and actual.episode,
        "lead_seconds": actual and actual.lead_seconds,
        "right_victim": actual and actual.victim_was_right,
        "right_culprit": actual and actual.culprit_was_right,
        "forecast": pack(forecast),
    }
