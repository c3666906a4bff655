import msgspec
import pytest

from collector.alerts.cutoff import AlertCutoff
from collector.alerts.outbox import Outbox
from collector.alerts.planner import Planner
from collector.alerts.setup import AlertSetup
from collector.alerts.sinks import SINKS
from collector.config.alerts import AlertSettings
from collector.incidents.engine.reconciler import Outcome
from collector.incidents.evidence.record import FailureRecord
from collector.observations import Cursor
from collector.store.batch import Batch
from collector.store.writer import Writer
from collector.util import clock
from tests.support.objects import at

URL = "http://127.0.0.1:9"
KEY = "0123456789abcdef0123456789secret"
WATCHING = {name: Cursor("1", at(0), at(-100)) for name in ("pods", "events")}
SINK_TYPES = {settings.__struct_config__.tag: sink_type for settings, sink_type in SINKS.items()}
every_sink = pytest.mark.parametrize("kind", SINK_TYPES)


def sink(kind, url=URL, **more):
    """The settings of any registered sink. Each required key other than the URL gets `KEY`."""
    fields = msgspec.structs.fields(SINK_TYPES[kind].settings_type)
    required = {field.name: KEY for field in fields if field.required}
    return {"type": kind, **required, **({"urls": [url]} if "urls" in required else {"url": url}), **more}


def setup_of(*sinks, **settings):
    return AlertSetup.build(msgspec.convert({"sinks": sinks, **settings}, AlertSettings), "https://inquest.example")


def batch_of(*bundles, **more):
    return Batch("test", [Outcome(FailureRecord(key=bundle.id), [bundle], False, {}) for bundle in bundles], **more)


class PlannerHarness:
    """The real store and planner under a clock that the test moves. The sinks accept every message at once."""

    def __init__(self, store):
        self.store, self.second, self.is_delivering = store, 0, True

    def start(self, *sinks, cursors=WATCHING, has_logs=False, **settings):
        self._cutoff = AlertCutoff(at(self.second))
        self._cutoff.add_cursors(cursors)
        self._planner = Planner(self.store, "test", setup_of(*sinks, **settings), self._cutoff, has_logs=has_logs)
        self.record, self.messages = self._planner.record, []
        return self

    def committed(self, batch):
        self._cutoff.add_cursors(batch.cursors)

    async def commit(self, *bundles, **more):
        await Writer(self.store, self).commit(batch_of(*bundles, **more))
        return await self._deliver()

    async def until(self, second, step=None):
        sent = []
        for now in range(self.second + step, second + 1, step) if step else [second]:
            self.second = now
            while await self._planner.plan_due():
                pass
            sent += await self._deliver()
        return sent

    async def _deliver(self):
        outbox, sent = Outbox(self.store, ["test"]), []
        for name in self._planner.setup.sinks if self.is_delivering else ():
            while rows := await outbox.due(name, at(self.second), 1000):
                await outbox.record_attempts(name, rows, [])
                self.messages += [(name, row.message) for row in rows]
                sent += [_describe(row.message) for row in rows]
        return sent


def _describe(message):
    group = message.group
    return f"{message.kind} {f'{group.total} of a {group.kind}' if group else message.incident.pod.name}"


@pytest.fixture
def planner(store, monkeypatch):
    harness = PlannerHarness(store)
    monkeypatch.setattr(clock, "now", lambda: at(harness.second))
    return harness
