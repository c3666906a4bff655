"""Investigates what has already happened: recordings and dumps, through the same pipeline as a live cluster."""

from collections.abc import Callable, Collection, Iterable
from datetime import timedelta
from typing import TYPE_CHECKING

from collector.incidents.engine.investigator import Investigator
from collector.incidents.engine.reconciler import Outcome
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.evidence.stored_usage import StoredUsage
from collector.incidents.model.bundle import Bundle
from collector.kube.event import Event
from collector.kube.kinds import BUILT_IN, Kinds
from collector.kube.meta import latest
from collector.kube.teams import DEFAULT_TEAM_LABEL
from collector.observations import Audited, Observation, Sampled, TextObject, Tick
from collector.pipeline.pipeline import Pipeline
from collector.placement.model import NodeRow
from collector.redaction.redactor import Redactor
from collector.signals.recent import SAMPLES_PER_NODE
from collector.store.batch import Batch, ImportStore
from collector.usage.envelopes.aggregation import aggregate
from collector.usage.envelopes.envelope import Envelope, envelope_of
from collector.usage.envelopes.recall import KilledPod, RunsOnly, recall
from collector.usage.envelopes.record import UsageRecord, WorkloadKey
from collector.usage.envelopes.versions import VersionHistory
from collector.util import heap

if TYPE_CHECKING:  # Importing it loads aiohttp, which would slow every `analyze`.
    from collector.pipeline.backfill import Backfill

# A failure's samples must be copied to its record well before the series drops them.
_SAMPLES_BETWEEN_FLUSHES = SAMPLES_PER_NODE // 2
# The curve of a killed run must be copied too, before later runs of the container replace it.
_MAX_WAIT_FOR_FLUSH = timedelta(minutes=30)
_BUNDLES_PER_BATCH = 100


class MemoryStore:
    """A store that keeps only the latest revision of each incident, in memory."""

    def __init__(self) -> None:
        self._latest: dict[str, Bundle] = {}
        self._usage: dict[WorkloadKey, UsageRecord] = {}
        self._versions: dict[WorkloadKey, VersionHistory] = {}
        self._sheets: dict[str, list[NodeRow]] = {}

    async def records(self, cluster: str, keys: list[str]) -> list[FailureRecord]:
        return []

    async def records_for_import(self, cluster: str, pods: Collection[tuple[str, str]]) -> list[FailureRecord]:
        return []

    async def commit(self, batch: Batch) -> None:
        for outcome in batch.outcomes:
            self.add(outcome)
        for delta in batch.measured.usage:
            aggregate(self._usage.setdefault(delta.key, UsageRecord()), delta, _unkeyed)
        for key, version in batch.measured.sightings:
            self._versions.setdefault(key, VersionHistory()).add(version, _unkeyed)

    async def stored_usage(self, cluster: str, pods: list[KilledPod]) -> list[StoredUsage]:
        usage = (RunsOnly(self._usage.get(pod.workload, UsageRecord()).runs) for pod in pods)
        histories = (self._versions.get(pod.workload, VersionHistory()) for pod in pods)
        return [recall(*parts, _unkeyed) for parts in zip(pods, usage, histories, strict=True)]

    async def envelopes(self, cluster: str, keys: Collection[WorkloadKey]) -> list[Envelope]:
        known = (key for key in keys if key in self._usage and self._usage[key].versions)
        return [envelope_of(cluster, key, self._usage[key]) for key in known]

    async def import_bundles(self, bundles: list[Bundle]) -> list[Bundle]:
        newer = [
            bundle
            for bundle in bundles
            if bundle.id not in self._latest or bundle.revision > self._latest[bundle.id].revision
        ]
        self._latest |= {bundle.id: bundle for bundle in newer}
        return newer

    def add(self, outcome: Outcome) -> None:
        self._latest |= {bundle.id: bundle for bundle in outcome.revisions}
        self._sheets |= outcome.sheets

    def current_bundles(self) -> list[Bundle]:
        """Newest first."""
        bundles = [bundle for bundle in self._latest.values() if not bundle.withdrawn]
        for scheduling in filter(None, (bundle.scheduling for bundle in bundles)):
            if not scheduling.nodes:
                scheduling.attach(self._sheets)
        return sorted(bundles, key=lambda bundle: (bundle.first_seen, bundle.id), reverse=True)


def _unkeyed(digest: str) -> str:
    """Nothing is stored, so the digest of an environment value needs no key."""
    return f":{digest}"


async def replay(
    observations: Iterable[Observation | Bundle],
    store: ImportStore,
    *,
    cluster: str,
    redactor: Redactor,
    on_stored: Callable[[Bundle], object] = bool,
    backfill: "Backfill | None" = None,
    independent: bool = False,
    kinds: Kinds = BUILT_IN,
    only_incidents: bool = False,
    team_label: str = DEFAULT_TEAM_LABEL,
) -> None:
    """An `independent` replay leaves the incidents of earlier imports as they are.

    With `only_incidents`, the store gets only the measurements that an incident needs.
    """
    investigator = Investigator(cluster, redactor, kinds=kinds, team_label=team_label)
    pipeline = Pipeline(investigator, store, [on_stored, *([backfill.consider] if backfill else [])])
    pipeline.measurer.measures_capacity = not only_incidents
    samples, exported, text_pods = 0, list[Bundle](), set[tuple[str, str]]()
    queued_since, has_audit_log = None, False

    async def import_bundles() -> None:
        for bundle in await store.import_bundles(exported) if exported else ():
            on_stored(bundle)
        exported.clear()

    for observation in observations:
        if isinstance(observation, Bundle):
            exported.append(observation)
            if len(exported) == _BUNDLES_PER_BATCH:
                await import_bundles()
            continue
        pipeline.observe(observation)
        if isinstance(observation, TextObject):
            item = observation.change.object
            about = item.subject if isinstance(item, Event) else item.metadata
            text_pods.add((about.namespace, about.name))
        elif isinstance(observation, Audited):
            text_pods.add((observation.request.namespace, observation.request.name))
            has_audit_log = True
        if pipeline.is_behind_with_usage:
            await pipeline.store_usage()
        if isinstance(observation, Sampled):
            queued_since = (queued_since or observation.at) if investigator.backlog else None
            has_waited = queued_since is not None and observation.at - queued_since >= _MAX_WAIT_FOR_FLUSH
            if (samples := samples + 1) % _SAMPLES_BETWEEN_FLUSHES == 0 or has_waited:
                await pipeline.flush(known_until=investigator.state.now)
                queued_since = None
    await import_bundles()
    stored: list[FailureRecord] = []
    if not independent:
        # This import may resolve what earlier ones left open, or show the same pods in another form.
        stored = await store.records_for_import(cluster, text_pods)
        stored += await _replacements(stored, store, cluster) if has_audit_log else []
        investigator.resume(stored, only_if_observed=True)
    if now := investigator.state.now:
        pipeline.observe(Tick(now))
        pipeline.forecaster.finish(now)
        if backfill:
            await backfill.fetch_usage(pipeline, now)
            await backfill.xids.fetch_recent(pipeline, now)
    # An audit log alone shows no later state of the cluster than the store already has.
    await pipeline.flush(known_until=now or latest(record.as_of for record in stored if not record.is_audit_log))
    if backfill and now:
        await backfill.fetch_due(pipeline.observe, as_of=now)
        await pipeline.flush(known_until=investigator.state.now)
    if only_incidents:
        return
    pipeline.measurer.gpus.flush(None)
    pipeline.measurer.meter.sightings.note_running_pods()
    await pipeline.store_usage()


async def _replacements(stored: list[FailureRecord], store: ImportStore, cluster: str) -> list[FailureRecord]:
    """An audit log names the evicted pod, and not its replacement, which may have waited behind the cordon."""
    refs = (record.links.replacement.pod for record in stored if record.links.replacement)
    names, known = {(ref.namespace or "", ref.name or "") for ref in refs}, {record.key for record in stored}
    found = await store.records_for_import(cluster, names) if names else []
    return [record for record in found if record.key not in known]


async def analyze(
    observations: Iterable[Observation | Bundle],
    *,
    cluster: str,
    redactor: Redactor,
    backfill: "Backfill | None" = None,
    team_label: str = DEFAULT_TEAM_LABEL,
) -> list[Bundle]:
    """The incidents that are not withdrawn at the end, newest first."""
    store = MemoryStore()
    with heap.rare_collections():
        await replay(
            observations,
            store,
            cluster=cluster,
            redactor=redactor,
            backfill=backfill,
            only_incidents=True,
            team_label=team_label,
        )
    return store.current_bundles()
