"""Reads what is needed to say whether a fix worked: a workload's versions, usage and incidents, and the gaps."""

import asyncio

from sqlalchemy import select

from collector.incidents.model.bundle import Bundle, Incident
from collector.incidents.model.causes import Cause
from collector.store.db import tables
from collector.store.db.database import has_table
from collector.store.db.packing import unpack
from collector.store.db.search import Search
from collector.store.incidents import coverage, listing
from collector.store.usage.envelopes import fetch
from collector.usage.envelopes.record import UsageRecord, WorkloadKey
from collector.usage.envelopes.versions import VersionHistory
from collector.usage.fixes.check import check_fix
from collector.usage.fixes.failures import has_hidden_kills, kind_of
from collector.usage.fixes.model import FixCheck, FixQuestion
from collector.util import humanize

_MAX_INCIDENTS, _MAX_BUNDLES = 2000, 50
_TABLE = tables.workload_versions


async def read_checks(search: Search, question: FixQuestion) -> list[FixCheck]:
    """The search names one workload."""
    query = select(_TABLE).where(*search.in_workloads(_TABLE, "kind", "name")).order_by(_TABLE.c.cluster)
    async with search.database.transaction() as connection:
        rows = (await connection.execute(query)).all() if await has_table(connection, _TABLE) else []
    checks = []
    for row in rows:
        key, history = WorkloadKey(row.namespace, row.kind, row.name), unpack(row.record, VersionHistory)
        checks.append(await _check(search.with_filters(clusters=(row.cluster,)), key, history, question))
    return checks


async def _check(search: Search, key: WorkloadKey, history: VersionHistory, question: FixQuestion) -> FixCheck:
    (cluster,) = search.filters.clusters
    start = min(question.now, *(version.first_pod_at for version in history.versions))
    causes = question.causes or tuple(filter(kind_of, Cause))
    page = await listing.read_page(
        search.with_filters(since=start, causes=causes, without_brief=True), _MAX_INCIDENTS, None
    )
    detailed = [incident.id for incident in page.incidents if has_hidden_kills(incident)][:_MAX_BUNDLES]
    incidents: dict[str, Incident] = {incident.id: incident for incident in page.incidents}
    incidents |= {bundle.id: bundle for bundle in await listing.load(search, detailed, Bundle)}
    reports = await coverage.read_coverage(search, (start, question.now), with_nodes=False)
    unwatched = [(period.start, period.end) for report in reports for period in report.watch.blind]
    if page.next:
        unwatched.append((start, page.incidents[-1].first_seen))
    async with search.database.transaction() as connection:
        stored = await fetch(connection, tables.envelopes, cluster, [key])
    usage = unpack(stored[key], UsageRecord) if key in stored else UsageRecord()
    check = await asyncio.to_thread(
        check_fix,
        cluster,
        key,
        question,
        history=history,
        usage=usage,
        incidents=incidents.values(),
        unwatched=unwatched,
    )
    if page.next:
        since = humanize.timestamp(page.incidents[-1].first_seen)
        check.notes.append(f"Only the latest {_MAX_INCIDENTS:,} incidents count, which go back to {since}.")
    return check
