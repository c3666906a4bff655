"""`inquest import`: finds the incidents in files and stores them."""

import asyncio
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click

from collector.cli.flags import options, prometheus
from collector.cli.inputs import input_files
from collector.config.file import Config
from collector.incidents.model.bundle import Bundle
from collector.kube.audit import AuditRequest
from collector.observations import Audited, Observation
from collector.pipeline.replay import replay
from collector.query.filters import Filter
from collector.query.grouping import IncidentState
from collector.store.db.database import Database
from collector.store.db.schema import open_for_writing
from collector.store.reader import Reader
from collector.store.writer import Writer
from collector.util import humanize


class _ImportWriter(Writer):
    """Looks up which exported incidents are new. Their revisions were counted in another database."""

    def __init__(self, database: Database, is_new: dict[str, bool]) -> None:
        super().__init__(database)
        self._reader, self._is_new = Reader(database), is_new

    async def import_bundles(self, bundles: list[Bundle]) -> list[Bundle]:
        ids = tuple({bundle.id for bundle in bundles})
        page = await self._reader.page(Filter(ids=ids, states=tuple(IncidentState)), limit=len(ids))
        stored = {incident.id for incident in page.incidents}
        for incident_id in ids:
            self._is_new.setdefault(incident_id, incident_id not in stored)
        return await super().import_bundles(bundles)


@click.command("import")
@options.paths
@options.database
@options.cluster(options.DEFAULT_CLUSTER, "The cluster name to give the incidents.")
@options.config
@prometheus.flags
@prometheus.history
def command(paths: tuple[Path, ...], database: str, cluster: str, config: Config, **flags: Any) -> None:
    """Find the incidents in recordings, kubectl dumps or exports, and store them. A second import adds nothing.

    A PATH is a file, a folder, an archive or - for standard input. An API audit log names who evicted each pod,
    whether it is imported before or after the incidents.
    """
    contents = input_files.contents(paths)
    # Read one item first, so that input with no Kubernetes data fails before a database is created.
    first, audited = list(islice(contents, 1)), set[AuditRequest]()
    is_new: dict[str, bool] = {}
    withdrawn: dict[str, bool] = {}
    prometheus_flags, redactor = prometheus.PrometheusFlags(**flags), config.redactor()

    async def store_incidents() -> str:
        async with prometheus_flags.backfill(config) as backfill, open_for_writing(database) as store:
            writer = _ImportWriter(store, is_new)
            await replay(
                map(note_request, chain(first, contents)),
                writer,
                cluster=cluster,
                redactor=redactor,
                on_stored=count,
                backfill=backfill,
                kinds=config.kinds(),
                team_label=config.team_label,
            )
        return store.name

    def note_request(item: Observation | Bundle) -> Observation | Bundle:
        if isinstance(item, Audited):
            audited.add(item.request)
        return item

    def count(bundle: Bundle) -> None:
        is_new.setdefault(bundle.id, bundle.revision == 1)
        withdrawn[bundle.id] = bundle.withdrawn

    name = asyncio.run(store_incidents())
    # An incident that this import both opened and withdrew is in no list.
    added = sum(is_new[key] and not is_withdrawn for key, is_withdrawn in withdrawn.items())
    revised = sum(not is_new[key] for key in withdrawn)
    click.echo(f"{humanize.plural(added, 'incident')} added and {revised:,} revised in {name}")
    if audited:
        click.echo(f"The audit log has {humanize.plural(len(audited), 'request')} to evict a pod or change a cordon.")
