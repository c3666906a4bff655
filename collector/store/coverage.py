"""Reads what was seen and what was not, for each cluster."""

from dataclasses import replace

from sqlalchemy import select, union

from collector import coverage
from collector.coverage import Coverage, Period, Span
from collector.store import tables
from collector.store.database import Database
from collector.store.filters import Filter
from collector.store.reader import Reader


async def read_coverage(database: Database, wanted: Filter, window: Period) -> list[Coverage]:
    reader, spans = Reader(database), tables.spans.c
    async with database.transaction() as connection:
        everywhere = union(
            *(select(table.c.cluster).distinct() for table in (tables.cursors, tables.spans, tables.dossiers))
        )
        clusters = wanted.clusters or sorted(await connection.scalars(everywhere))
    reports = []
    for cluster in clusters:
        one = replace(wanted, since=window[0], until=window[1], clusters=(cluster,))
        async with database.transaction() as connection:
            overlapping = (
                spans.cluster == cluster,
                spans.ended_at >= window[0] - coverage.SAMPLING_SLACK,
                spans.started_at <= window[1],
            )
            rows = await connection.execute(select(tables.spans).where(*overlapping))
        report = coverage.measure(
            cluster,
            window,
            cursors=await reader.cursors(cluster),
            spans=[Span(row.node or None, row.started_at, row.ended_at) for row in rows],
            gaps=await reader.gaps(one),
            incidents=await reader.count_by_node(replace(one, nodes=())),
        )
        report.nodes = [node for node in report.nodes if not wanted.nodes or node.name in wanted.nodes]
        reports.append(report)
    return reports
