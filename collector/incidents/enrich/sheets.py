"""Computes a Pending pod's sheet from the cluster as it was when the scheduler rejected the pod.

Replicas of one template share a sheet, so a thousand replicas cost one sheet.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from collector.incidents.detectors import wait
from collector.incidents.evidence.record import FailureRecord, SheetRef
from collector.incidents.parsers import scheduler
from collector.kube.node import Node
from collector.kube.records import PodRecord
from collector.kube.storage import Claim
from collector.placement.agreement import SchedulerVerdict
from collector.placement.assessment import assess
from collector.placement.devices import claims
from collector.placement.from_text import assess_from_text, rests_on_text
from collector.placement.inventory import LATEST, Inventory
from collector.placement.model import Assessment, NodeRow
from collector.placement.node_changes import what_changed
from collector.redaction.redactor import Redactor

Sheets = dict[str, list[NodeRow]]

# A large cluster changes all the time, so a sheet is reused for a while if the scheduler's message is the same.
_LARGE_CLUSTER, _REUSE_FOR = 200, timedelta(seconds=30)
_MAX_ROWS_KEPT = 100_000
_PER_POD_LABELS = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
)


@dataclass(frozen=True)
class _Request:
    pod: PodRecord
    message: str
    at: datetime
    moment: datetime  # The state to use. A dump has only one, whatever the times in it.
    devices: object  # The state of the pod's ResourceClaims, which differs between replicas at times.

    @property
    def template(self) -> bytes:
        pod = self.pod
        labels = {key: value for key, value in pod.labels.items() if key not in _PER_POD_LABELS}
        own = (pod.claim_names, pod.key if pod.nominated else "", pod.owner and pod.owner.kind, bool(pod.uid))
        return msgspec.msgpack.encode((pod.namespace, pod.spec, labels, own, self.message, self.devices))


@dataclass(frozen=True)
class _Computed:
    moment: datetime
    assessment: Assessment
    rows: list[NodeRow]


class SheetBuilder:
    def __init__(self, inventory: Inventory, redactor: Redactor) -> None:
        self._inventory, self._redactor = inventory, redactor.for_sentences
        self._cache: dict[bytes, list[_Computed]] = {}
        self._rows_kept = 0
        # By record key, this run's sheets that can still be recomputed: from `_Request.at` to `_Request.moment`.
        self._own: dict[str, dict[datetime, datetime]] = {}
        self._invalid_since: dict[str, datetime] = {}
        self._latest_moment: datetime | None = None

    def invalidate(self, since: datetime) -> list[str]:
        """Notes a change that dates from `since`, and returns the keys of the records whose sheets it may affect."""
        if self._latest_moment is None or since > self._latest_moment:
            return []
        self._cache, self._rows_kept = {}, 0
        keys = [key for key, own in self._own.items() if any(moment >= since for moment in own.values())]
        self._invalid_since |= {key: min(since, self._invalid_since.get(key, since)) for key in keys}
        return keys

    def job(self, record: FailureRecord, now: datetime | None) -> Callable[[], None] | None:
        """The slow part of `update`, if there is any, to be run first in a thread."""
        uncached = [
            request for request in self._due(record, self._requests(record, now)) if self._find(request) is None
        ]
        if not uncached:
            return None
        self._latest_moment = max(filter(None, (self._latest_moment, *(request.moment for request in uncached))))

        def compute() -> None:
            for request in uncached:
                if self._find(request) is None:
                    self._compute(request)

        return compute

    def update(self, record: FailureRecord, now: datetime | None) -> Sheets:
        """Returns the rows of the sheets that are new to the record."""
        requests, own = self._requests(record, now), self._own.get(record.key, {})
        # Later evidence may show that a sheet's rejection is neither the first nor the latest.
        superseded = own.keys() - {request.at for request in requests} if requests else set()
        record.sheets = [ref for ref in record.sheets if ref.seen_at not in superseded]
        own = {at: moment for at, moment in own.items() if at not in superseded}
        sheets, refs = {}, {ref.seen_at: ref for ref in record.sheets}
        for request in self._due(record, requests):
            computed = self._find(request) or self._compute(request)
            exact = computed.moment == request.moment or self._inventory.is_unchanged(computed.moment, request.moment)
            sheet = (
                msgspec.structs.replace(computed.assessment.sheet, at=request.at)
                if exact
                else computed.assessment.sheet
            )
            refs[request.at] = SheetRef(request.at, msgspec.structs.replace(computed.assessment, sheet=sheet))
            sheets[sheet.id] = computed.rows
            own[request.at] = request.moment
            self._latest_moment = max(request.moment, self._latest_moment or request.moment)
        self._invalid_since.pop(record.key, None)
        record.sheets = [refs[at] for at in sorted({min(refs), max(refs)})] if refs else []
        self._own[record.key] = own
        self._copy_changes_at_binding(record)
        return sheets

    def forget(self, *, before: datetime) -> None:
        recent = (
            (key, {at: moment for at, moment in own.items() if moment >= before}) for key, own in self._own.items()
        )
        self._own = {key: own for key, own in recent if own}
        self._invalid_since = {key: since for key, since in self._invalid_since.items() if key in self._own}
        self._cache, self._rows_kept = {}, 0

    def _requests(self, record: FailureRecord, now: datetime | None) -> list[_Request]:
        """The first and the latest rejection that were seen while the pod was known to wait."""
        pod = self._inventory.pods.get(record.key)
        if pod is None or now is None:
            return []
        # Claims and volumes show why a claim is unbound, even without the nodes.
        if Node not in self._inventory.objects and not (pod.claim_names and Claim in self._inventory.objects):
            return []
        # A fragment of text may lack the pod's tolerations or requests, and the sheet would show wrong blockers.
        if record.caveats and not pod.uid and not self._inventory.described.has_pod(pod):
            return []
        if pod.dumped:
            rejection = None if pod.node or pod.gone_at else wait.newest_rejection(wait.rejections(record))
            return [self._request(pod, rejection.message, now, LATEST)] if rejection else []
        until = min(filter(None, (pod.counted_from, pod.counted_until)), default=LATEST)
        seen = [sighting for sighting in wait.rejection_times(record) if pod.first_seen <= sighting[0] < until]
        return [self._request(pod, message, at, at) for at, message in dict.fromkeys(seen[:1] + seen[-1:])]

    def _request(self, pod: PodRecord, message: str, at: datetime, moment: datetime) -> _Request:
        devices = claims.resolve(pod, self._inventory.devices_at(moment)).identity if pod.spec.resource_claims else None
        return _Request(pod, message, at, moment, devices)

    def _due(self, record: FailureRecord, requests: list[_Request]) -> list[_Request]:
        """The sheets to compute. Those of an earlier run stay, since this run lacks the state of that time."""
        refs = [ref.seen_at for ref in record.sheets]
        own, since = self._own.get(record.key, {}), self._invalid_since.get(record.key)

        def is_due(request: _Request) -> bool:
            if request.at in own:
                return since is not None and request.moment >= since
            return not refs or not refs[0] <= request.at <= refs[-1] or (request.at not in refs and bool(own))

        return list(filter(is_due, requests))

    def _find(self, request: _Request) -> _Computed | None:
        for computed in self._cache.get(request.template, ()):
            apart = abs(computed.moment - request.moment)
            if (
                not apart
                or (len(computed.rows) >= _LARGE_CLUSTER and apart <= _REUSE_FOR)
                or self._inventory.is_unchanged(computed.moment, request.moment)
            ):
                return computed
        return None

    def _compute(self, request: _Request) -> _Computed:
        parsed, cache = scheduler.parse(request.message), self._cache
        verdict = SchedulerVerdict(
            parsed.nodes_total, tuple((reason.reason, reason.nodes) for reason in parsed.reasons), parsed.truncated
        )
        cluster, history = self._inventory.at(request.moment), self._inventory.history
        assessor = assess_from_text if rests_on_text(request.pod, cluster) else assess
        assessment, rows = assessor(
            request.pod, cluster, verdict, at=request.at, history=history, redact=self._redactor.text
        )
        computed = _Computed(request.moment, self._redactor.view(assessment), rows)
        if self._rows_kept > _MAX_ROWS_KEPT:
            cache.clear()
            self._rows_kept = 0
        # If `invalidate` ran meanwhile, this writes to the discarded cache, as it should.
        cache[request.template] = [computed, *cache.get(request.template, [])[:3]]
        self._rows_kept += len(rows)
        return computed

    def _copy_changes_at_binding(self, record: FailureRecord) -> None:
        pod = self._inventory.pods.get(record.key)
        if pod is None or pod.counted_from is None or not record.sheets:
            return
        rejected_at = record.sheets[-1].seen_at
        # Pods that have left the node since then may be forgotten.
        is_incomplete = rejected_at < (self._inventory.forgotten_before or rejected_at)
        if is_incomplete and record.changes_at_binding is not None:
            return
        after = self._inventory.node_at(pod.node, pod.counted_from)
        if after and pod.first_seen <= rejected_at and not pod.dumped:
            changes = what_changed(self._inventory.node_at(pod.node, rejected_at), after)
            # DRA's devices are not compared.
            nothing: list[str] | None = None if pod.spec.resource_claims or is_incomplete else []
            record.changes_at_binding = list(map(self._redactor.text, changes)) or record.changes_at_binding or nothing
