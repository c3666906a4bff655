"""Loads alert states, runs the decisions, and saves the states and the new messages, all in one transaction."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlalchemy import Table, delete, insert, select, tuple_
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.alerts import decisions, details, grouping, replicas
from collector.alerts.cutoff import AlertCutoff
from collector.alerts.messages import MessageKind
from collector.alerts.outbox import DECODE_ERRORS
from collector.alerts.setup import AlertSetup
from collector.alerts.state import Alert, SinkState
from collector.query.stand_ins import stand_in
from collector.store.batch import Revision
from collector.store.db.database import Database, upsert
from collector.store.db.packing import pack, unpack
from collector.store.db.search import Condition
from collector.store.db.tables import alert_states, outbox
from collector.store.incidents.indexing import lock_for_writing
from collector.util import clock

log = logging.getLogger(__name__)

_MAX_DUE_PER_TRANSACTION = 200
_SELECT_STATES = select(alert_states.c.sink, alert_states.c.key, alert_states.c.state)
StatesBySink = dict[str, SinkState]


class Planner:
    def __init__(
        self, database: Database, cluster: str, setup: AlertSetup, cutoff: AlertCutoff, *, has_logs: bool = False
    ) -> None:
        self._has_logs = has_logs  # Whether the logs of killed containers are fetched.
        self._database, self._cluster, self.setup, self._cutoff = database, cluster, setup, cutoff
        self.sinks_to_wake: set[str] = set()  # The sinks with new messages. `AlertService` clears the set.
        self._synced: AlertSetup | None = None  # The setup whose sinks the stored states are known to match.

    async def record(self, connection: AsyncConnection, revisions: Sequence[Revision]) -> None:
        """Plans the messages for new revisions, inside the transaction that stores the revisions."""
        setup = self.setup
        if not (revisions and setup.sinks):
            return
        if self._synced is not setup:
            await replicas.copy_alerts_to_new_replicas(connection, self._cluster, setup.sinks.values())
        routed = [(revision, setup.router.rules(revision.incident)) for revision in revisions]
        for revision, own_rules in list(routed):
            if shown := stand_in(revision.incident):
                rules = {route: rule for route, rule in setup.router.rules(shown).items() if route not in own_rules}
                before = revision.before and stand_in(revision.before)
                routed.append((revision._replace(before=before, incident=shown), rules))
        states, incident_ids = _empty_states(setup), {revision.incident.id for revision, _ in routed}
        await self._load(connection, states, dict.fromkeys(states, incident_ids))
        for (previous, incident, awaits_status, bundle), rules in routed:
            found = details.details_of(bundle) if bundle else details.Details()
            awaits_log = self._has_logs and bundle is not None and details.awaits_log(bundle)
            previous_rules = setup.router.rules(previous) if previous else {}
            for name, sink in setup.sinks.items():
                state, was_routed = states[name], sink.route in previous_rules
                failed_at = self._cutoff.new_failure_at(previous, incident, state.now, was_routed=was_routed)
                needs_log = awaits_log and sink.log_lines > 0
                own = found.with_last_lines(sink.log_lines)
                decisions.apply_revision(state, incident, own, rules.get(sink.route), failed_at)
                decisions.hold(state, incident, failed_at, awaits_status=awaits_status, awaits_log=needs_log)
        await self._advance(connection, states)

    async def plan_due(self) -> bool:
        """Plans the messages that have become due with time. Returns False if nothing was due."""
        if self._synced is not self.setup:
            await self.sync_sinks()
        now, states, columns = clock.now(), _empty_states(self.setup), alert_states.c
        is_due = (columns.cluster == self._cluster, columns.sink.in_(states), columns.due_at <= now)
        query = _SELECT_STATES.where(*is_due).order_by(columns.due_at)
        async with self._database.transaction() as connection:
            if (await connection.execute(query.limit(1))).first() is None:
                return False
        async with self._database.transaction(writing=True) as connection:
            await lock_for_writing(connection)
            for sink, key, packed in await connection.execute(query.limit(_MAX_DUE_PER_TRANSACTION)):
                _add_row(states[sink], key, packed)
            await self._advance(connection, states)
        return True

    async def sync_sinks(self) -> None:
        """Gives new replicas the open alerts, and deletes the alerts of removed sinks.

        A sink that is added back would otherwise keep firing the alerts that resolved while the sink was removed.
        """
        async with self._database.transaction(writing=True) as connection:
            await lock_for_writing(connection)
            setup, columns = self.setup, alert_states.c
            await replicas.copy_alerts_to_new_replicas(connection, self._cluster, setup.sinks.values())
            is_removed = (columns.cluster == self._cluster, columns.sink.not_in(setup.sinks))
            await connection.execute(delete(alert_states).where(*is_removed))
        self._synced = setup

    async def _advance(self, connection: AsyncConnection, states: StatesBySink) -> None:
        states = {name: state for name, state in states.items() if state.alerts or state.stored}
        missing_groups = {name: set(_group_keys(state)) - set(state.groups) for name, state in states.items()}
        await self._load(connection, states, missing_groups)
        await self._load_undelivered(connection, states)
        for state in states.values():
            decisions.advance(state)
        await self._save(connection, states)

    async def _load(self, connection: AsyncConnection, states: StatesBySink, keys: Mapping[str, set[str]]) -> None:
        if all_keys := set[str]().union(*keys.values()):
            query = _SELECT_STATES.where(*self._filter(alert_states, states, all_keys))
            for sink, key, packed in await connection.execute(query):
                if key in keys[sink]:
                    _add_row(states[sink], key, packed)

    async def _load_undelivered(self, connection: AsyncConnection, states: StatesBySink) -> None:
        alerts = (alert for state in states.values() for alert in (state.alerts | state.groups).values())
        if keys := {alert.key for alert in alerts if alert.sent_at}:
            query = select(outbox.c.sink, outbox.c.key, outbox.c.kind).where(outbox.c.state == "pending")
            for sink, key, kind in await connection.execute(query.where(*self._filter(outbox, states, keys))):
                states[sink].undelivered.setdefault(key, set()).add(MessageKind(kind))

    async def _save(self, connection: AsyncConnection, states: StatesBySink) -> None:
        changed, ended, messages = [], [], []
        for name, state in states.items():
            owner, alerts = {"cluster": self._cluster, "sink": name}, state.alerts | state.groups
            for key, alert in alerts.items():
                if (packed := pack(alert)) != state.stored.get(key):
                    changed.append({**owner, "key": key, "due_at": alert.due_at, "state": packed})
            ended += [(name, key) for key in state.stored if key not in alerts]
            pending = {**owner, "state": "pending", "attempts": 0, "created_at": state.now, "due_at": state.now}
            for message in state.messages:
                messages.append({**pending, "key": message.key, "kind": message.kind.value, "message": pack(message)})
        await upsert(connection, alert_states, changed)
        if ended:
            candidates = delete(alert_states).where(*self._filter(alert_states, states, {key for _, key in ended}))
            await connection.execute(candidates.where(tuple_(alert_states.c.sink, alert_states.c.key).in_(ended)))
        if messages:
            await connection.execute(insert(outbox), messages)
            self.sinks_to_wake |= {name for name, state in states.items() if state.messages}

    def _filter(self, table: Table, sinks: Collection[str], keys: Collection[str]) -> tuple[Condition, ...]:
        return table.c.cluster == self._cluster, table.c.sink.in_(list(sinks)), table.c.key.in_(list(keys))


def _empty_states(setup: AlertSetup) -> StatesBySink:
    now = clock.now()
    return {name: SinkState(sink.mode, setup.digest_after, now) for name, sink in setup.sinks.items()}


def _add_row(state: SinkState, key: str, packed: bytes) -> None:
    state.stored[key] = packed
    try:
        alert = unpack(packed, replicas.ALERT_OR_GROUP)
    except DECODE_ERRORS:  # `_save` deletes the row, since the row has no alert or group.
        log.warning("this release cannot read a stored alert, so the alert's resolution will not be sent")
    else:
        (state.alerts if isinstance(alert, Alert) else state.groups)[key] = alert


def _group_keys(state: SinkState) -> Iterable[str]:
    for alert in state.alerts.values():
        yield from grouping.candidate_groups(state.mode, alert)
        yield from filter(None, [alert.group])
