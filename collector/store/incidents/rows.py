"""Turns an incident into its row in the `incidents` table."""

import hashlib
from datetime import UTC, datetime

from collector.incidents.model.bundle import Bundle, Incident
from collector.kube.teams import TEAM_KEY
from collector.privacy.namespace_filter import search_texts
from collector.query.filters import storable
from collector.query.grouping import family_of, state_of
from collector.store.db.database import Row
from collector.store.db.packing import pack
from collector.store.db.search import LONG_INCIDENT

_FAR_FUTURE = datetime(9000, 1, 1, tzinfo=UTC)
_MAX_TEXT, _MAX_NAME_BYTES = 4000, 400


def minute_of(at: datetime) -> int:
    return int(at.timestamp() // 60)


def incident_row(bundle: Bundle, known_until: datetime | None) -> Row:
    return headline_row(bundle, search_texts(bundle), known_until)


def headline_row(incident: Incident, texts: tuple[str, str], known_until: datetime | None) -> Row:
    end = incident.resolved_at or known_until
    end = end and max(end, incident.last_seen, incident.first_seen)
    names = {
        "cluster": incident.cluster,
        "namespace": incident.namespace,
        "pod": incident.pod.name if incident.pod else None,
        "workload_kind": incident.workload.kind if incident.workload else None,
        "workload_name": incident.workload.name if incident.workload else None,
        "family": family_of(incident),
        "node": incident.node,
        "caused_by": incident.caused_by,
        "episode": incident.episode.id if incident.episode else None,
    }
    text, private_text = (storable(text, _MAX_TEXT) for text in texts)
    return {
        **{column: None if name is None else _indexable(name) for column, name in names.items()},
        "id": incident.id,
        "revision": incident.revision,
        "category": incident.category.value,
        "cause": incident.cause.value,
        "state": state_of(incident).value,
        "first_seen": incident.first_seen,
        "minute": minute_of(incident.first_seen),
        "lasted_until": end,
        "long_until": _FAR_FUTURE if end is None else end if end - incident.first_seen > LONG_INCIDENT else None,
        "label_set": _label_set(indexed_labels(incident)),
        "text": text,
        "private_text": private_text,
        "headline": pack(incident.headline()),
    }


def indexed_labels(incident: Incident) -> dict[str, str]:
    labels = {key: value for key, value in incident.labels.items() if key != TEAM_KEY}
    return labels | {TEAM_KEY: incident.team} if incident.team else labels


def label_rows(labels: dict[str, str]) -> list[Row]:
    label_set = _label_set(labels)
    return [{"label_set": label_set, "key": storable(key), "value": storable(value)} for key, value in labels.items()]


def _indexable(name: str) -> str:
    """One index has five names, and PostgreSQL rejects an index entry of more than 2,704 bytes."""
    return storable(name).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


def _label_set(labels: dict[str, str]) -> str:
    return hashlib.sha256(ascii(sorted(labels.items())).encode()).hexdigest()[:20]
