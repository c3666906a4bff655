"""Lists the names that leave the process but come from Python names, so that a rename cannot change one unnoticed.

`python -m tests.formats.pinned_names` adds the new ones to `pinned_names.txt`. A line there is never removed.
"""

from pathlib import Path

from msgspec import inspect

from collector.alerts.forecast_messages import ForecastMessage
from collector.alerts.messages import Message
from collector.alerts.sinks import AnySinkSettings
from collector.alerts.state import Alert, AlertGroup
from collector.cli.commands.schema import json_schema
from collector.forecasts.model import Forecast
from collector.incidents.evidence.record import FailureRecord
from collector.signals.sample import Sample
from collector.store.incidents.documents import StoredSheet
from collector.usage.capacity.gpus import GpuLevels
from collector.usage.capacity.spans import GpuSpan
from collector.usage.envelopes.record import UsageRecord
from collector.usage.envelopes.versions import VersionHistory
from collector.web import app, openapi

FILE = Path(__file__).with_suffix(".txt")
# By table. The fields of bundles are in each release's surface.
_STORED = {
    "dossiers": FailureRecord,
    "sheets": StoredSheet,
    "samples": Sample,
    "envelopes": UsageRecord,
    "workload_versions": VersionHistory,
    "gpu_levels": GpuLevels,
    "gpu_spans": GpuSpan,
    "forecasts": Forecast,
    "outbox_forecasts": ForecastMessage,
    "alert_states": Alert | AlertGroup,
    "outbox": Message,
}


def current():
    document = openapi.document(app.OPERATIONS, "")
    for path, methods in document["paths"].items():
        yield from (f"operation {path} {operation['operationId']}" for operation in methods.values())
    for place, schemas in (("openapi", document["components"]["schemas"]), ("export", json_schema()["$defs"])):
        for name, schema in schemas.items():
            yield f"schema {place} {name} {schema['title']}"
    yield from (f"sink {sink.tag_field}={sink.tag}" for sink in inspect.type_info(AnySinkSettings).types)
    for table, stored_type in _STORED.items():
        yield from (f"stored {path}" for path in _keys(inspect.type_info(stored_type), table))


def _keys(info, path, parents=()):
    match info:
        case inspect.StructType() if info.cls not in parents:
            path += f"<{info.tag_field}={info.tag}>" if info.tag else ""
            for index, field in enumerate(info.fields):
                key = f"{path}[{index}={field.name}]" if info.array_like else f"{path}.{field.encode_name}"
                yield key
                yield from _keys(field.type, key, (*parents, info.cls))
        case inspect.UnionType():
            for member in info.types:
                yield from _keys(member, path, parents)
        case inspect.CollectionType():
            yield from _keys(info.item_type, f"{path}[]", parents)
        case inspect.TupleType():
            for index, item in enumerate(info.item_types):
                yield from _keys(item, f"{path}[{index}]", parents)
        case inspect.DictType():
            yield from _keys(info.value_type, f"{path}.*", parents)


def pinned():
    return set(FILE.read_text().splitlines())


if __name__ == "__main__":
    FILE.write_text("".join(f"{line}\n" for line in sorted(pinned() | set(current()))))
