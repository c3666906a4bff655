"""Selects the incidents of an export, and streams the export's text."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from collector.incidents.model.bundle import Bundle, Incident
from collector.privacy.anonymizing import Anonymizer
from collector.query.filters import Filter, storable
from collector.query.grouping import IncidentState
from collector.query.interface import IncidentReader
from collector.reports.formats import ExportFormat
from collector.reports.postmortem import PostmortemBuilder
from collector.reports.watched import Extent, read_watch
from collector.util.errors import InquestError, NotFound


async def find_incident(reader: IncidentReader, prefix: str, cluster: str | None = None) -> Incident:
    """Finds an incident by its ID, or by a unique prefix of its ID."""
    filters = Filter(ids=(storable(prefix),), clusters=(cluster,) if cluster else (), states=tuple(IncidentState))
    found = (await reader.page(filters, limit=4)).incidents if prefix.isalnum() else []
    if len(found) > 1:
        ids = ", ".join(incident.id for incident in found)
        raise InquestError(f"several ids start with {prefix!r} ({ids}); give a longer prefix")
    if not found:
        raise NotFound(f"no incident has the id {prefix!r}; `inquest list` shows the ids")
    return found[0]


async def find_bundle(reader: IncidentReader, prefix: str, cluster: str | None = None) -> Bundle:
    if bundle := await reader.bundle((await find_incident(reader, prefix, cluster)).id):
        return bundle
    raise NotFound(f"the incident {prefix} was just deleted by retention")


@dataclass(frozen=True)
class Selection:
    """The incidents to export: those in `ids`, or all that match `filters` if `ids` is empty."""

    reader: IncidentReader
    filters: Filter
    ids: Sequence[str] = ()

    @classmethod
    async def of(cls, reader: IncidentReader, filters: Filter, *, chain: bool) -> "Selection":
        """Resolves every ID first, so that a wrong ID does not leave a half-written export."""
        if chain and not filters.ids:
            raise InquestError("chain needs an incident; give at least one incident id")
        incidents = [await find_incident(reader, prefix) for prefix in filters.ids]
        if chain:
            related = [other for incident in incidents for other in await reader.related(incident)]
            incidents += [other for other in related if other.cause not in filters.excluded_causes]
        return cls(reader, filters, list(dict.fromkeys(incident.id for incident in incidents)))

    async def bundles(self) -> AsyncIterator[Bundle]:
        if not self.ids:
            async for match in self.reader.bundles(self.filters):
                yield match
        for incident_id in self.ids:
            if bundle := await self.reader.bundle(incident_id):
                yield bundle


async def export(
    selection: Selection,
    export_format: ExportFormat,
    now: datetime,
    anonymizer: Anonymizer | None = None,
    on_bundle: Callable[[int], object] = int,
) -> AsyncIterator[str]:
    filters = selection.filters
    builder = PostmortemBuilder(keep_brief=True)
    if not selection.ids:
        builder = PostmortemBuilder(filters.since, filters.until, IncidentState.BRIEF in filters.states)
    if anonymizer:
        # Collect all names first: a sentence in one bundle may use a name that only another bundle has as a field.
        async for bundle in selection.bundles():
            anonymizer.learn(bundle)
    writer, extent = export_format.writer(builder), Extent()
    async for bundle in selection.bundles():
        extent.add(bundle)
        if text := writer.add(anonymizer.bundle(bundle) if anonymizer else bundle):
            yield text
        on_bundle(1)
        await asyncio.sleep(0)
    if export_format.is_report:
        builder.watch = await read_watch(selection.reader, extent.filters() if selection.ids else filters, extent, now)
        if anonymizer:
            builder.watch.gaps = list(map(anonymizer.gap, builder.watch.gaps))
    # Rendering a report is slow. Use a thread, so that a collector in the same process keeps running.
    yield await asyncio.to_thread(writer.finish)
