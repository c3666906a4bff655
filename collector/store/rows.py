"""An incident as the row by which it is found."""

import hashlib
from datetime import UTC, datetime
from typing import Any

from collector.disclosure.restricting import searchable
from collector.incidents.bundle import Bundle
from collector.incidents.likeness import family_of, state_of
from collector.store.conditions import LONG
from collector.store.filters import storable
from collector.store.packing import pack

Row = dict[str, Any]

_FOR_EVER = datetime(9000, 1, 1, tzinfo=UTC)
_MAX_TEXT = 4000


def minute_of(at: datetime) -> int:
    return int(at.timestamp() // 60)


def incident_row(bundle: Bundle, known_until: datetime | None) -> Row:
    end = bundle.resolved_at or known_until
    end = end and max(end, bundle.last_seen, bundle.first_seen)
    names = {
        "cluster": bundle.cluster,
        "namespace": bundle.namespace,
        "pod": bundle.pod.name if bundle.pod else None,
        "workload_kind": bundle.workload.kind if bundle.workload else None,
        "workload_name": bundle.workload.name if bundle.workload else None,
        "family": family_of(bundle),
        "node": bundle.node,
        "caused_by": bundle.caused_by,
        "episode": bundle.episode.id if bundle.episode else None,
    }
    text, private_text = (storable(each, _MAX_TEXT) for each in searchable(bundle))
    return {
        **{column: None if name is None else storable(name) for column, name in names.items()},
        "id": bundle.id,
        "revision": bundle.revision,
        "category": bundle.category.value,
        "cause": bundle.cause.value,
        "state": state_of(bundle).value,
        "first_seen": bundle.first_seen,
        "minute": minute_of(bundle.first_seen),
        "lasted_until": end,
        "long_until": _FOR_EVER if end is None else end if end - bundle.first_seen > LONG else None,
        "label_set": _label_set(bundle.labels),
        "text": text,
        "private_text": private_text,
        "headline": pack(bundle.headline()),
    }


def label_rows(labels: dict[str, str]) -> list[Row]:
    label_set = _label_set(labels)
    return [{"label_set": label_set, "key": storable(key), "value": storable(value)} for key, value in labels.items()]


def _label_set(labels: dict[str, str]) -> str:
    return hashlib.sha256(ascii(sorted(labels.items())).encode()).hexdigest()[:20]
