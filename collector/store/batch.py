"""The types that the pipeline and the store exchange. Importing this module loads no database driver."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Protocol

from collector.forecasts.model import Forecast
from collector.incidents.engine.reconciler import Outcome
from collector.incidents.evidence.record import FailureRecord
from collector.incidents.evidence.stored_usage import StoredUsage
from collector.incidents.model.bundle import Bundle, Incident
from collector.observations import Cursor, Gap
from collector.query.coverage import SampledPeriod
from collector.signals.sample import Sample
from collector.usage.envelopes.envelope import Envelope
from collector.usage.envelopes.recall import KilledPod
from collector.usage.envelopes.record import WorkloadKey
from collector.usage.measurer import Measurements


@dataclass
class Batch:
    """The contents of one transaction. Committing a batch twice does no harm."""

    cluster: str
    outcomes: list[Outcome] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    spans: list[SampledPeriod] = field(default_factory=list)
    cursors: dict[str, Cursor] = field(default_factory=dict)
    # Set by an import: its open incidents end at this time. A live incident lasts until it resolves.
    known_until: datetime | None = None
    nodes: int | None = None  # The cluster's node count, if it changed.
    measured: Measurements = field(default_factory=Measurements)
    forecasts: list[Forecast] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any((self.outcomes, self.gaps, self.samples, self.spans, self.cursors, self.measured, self.forecasts))


class Revision(NamedTuple):
    before: Incident | None
    incident: Incident
    awaits_status: bool = False  # The pod's next status may change what the latest kill was.
    bundle: Bundle | None = None


class ForecastChange(NamedTuple):
    before: Forecast | None
    forecast: Forecast

    @property
    def has_ended(self) -> bool:
        """Whether this is the first outcome. A late incident can still change it."""
        return self.forecast.ended_at is not None and (self.before is None or self.before.ended_at is None)


@dataclass(frozen=True)
class Checkpoint:
    """What the collector needs to resume after a restart."""

    cursors: dict[str, Cursor]
    records: list[FailureRecord]  # Unfinished records, and recent ones that a new failure may be linked to.
    gaps: list[Gap]
    samples: Iterable[Sample]  # Can be iterated only once.
    forecasts: list[Forecast] = field(default_factory=list)  # The open ones.


class IncidentStore(Protocol):
    async def records(self, cluster: str, keys: list[str]) -> list[FailureRecord]: ...

    async def envelopes(self, cluster: str, keys: Collection[WorkloadKey]) -> list[Envelope]: ...

    async def stored_usage(self, cluster: str, pods: list[KilledPod]) -> list[StoredUsage]: ...

    async def commit(self, batch: Batch) -> None: ...


class ImportStore(IncidentStore, Protocol):
    async def records_for_import(self, cluster: str, pods: Collection[tuple[str, str]]) -> list[FailureRecord]:
        """The records that are unfinished or have no UID, and those of the pods with these namespaces and names."""

    async def import_bundles(self, bundles: list[Bundle]) -> list[Bundle]:
        """Stores exported bundles unchanged. Returns those that are new, or newer than the stored revision."""
