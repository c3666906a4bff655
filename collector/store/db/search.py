"""Turns a filter and a viewer's scope into SQL conditions."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, and_, false, func, or_, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from collector.incidents.model.causes import Cause
from collector.kube.selectors import Requirement
from collector.privacy.scope import Scope
from collector.query import stand_ins
from collector.query.filters import Filter
from collector.query.grouping import IncidentState
from collector.query.words import Meaning, meaning_of
from collector.store.db import matching, tables, text_index
from collector.store.db.database import Database

Condition = ColumnElement[bool]

# A longer incident has `long_until` set, so a query finds it without reading every incident that began earlier.
LONG_INCIDENT = timedelta(hours=1)
# The best index depends on the values, which a generic plan ignores. JIT compilation takes longer than these queries.
# The settings are made in each transaction, because a connection pooler keeps no session.
_PLANNER = text("SELECT set_config('plan_cache_mode', 'force_custom_plan', true), set_config('jit', 'off', true)")


@dataclass(frozen=True)
class Search:
    """The first argument of every query for a viewer, so that no such query runs without a scope."""

    database: Database
    scope: Scope
    filters: Filter
    is_paging: bool = False  # A page ends after a few matches, so labels are looked up row by row.
    label_sets: tuple[str, ...] | None = None  # If known, the only label sets that can match the selector.
    text_matches: tuple[str, ...] | None = None  # If known, the ids of the only incidents that have the words.
    # `parts` sets these, in place of words: meanings that an incident must have, and meanings that it must not have.
    meanings: tuple[Meaning, ...] = ()
    without_meanings: tuple[Meaning, ...] = ()

    def with_filters(self, **fields: Any) -> "Search":
        return replace(self, filters=replace(self.filters, **fields))

    def began_in(self, start: datetime | None, end: datetime | None) -> "Search":
        return replace(self, filters=self.filters.began_in(start, end))

    @asynccontextmanager
    async def tuned_transaction(self) -> AsyncIterator[AsyncConnection]:
        """A read transaction with PostgreSQL's planner set up for queries of incidents."""
        async with self.database.transaction() as connection:
            if self.database.path is None:
                await connection.execute(_PLANNER)
            yield connection

    async def parts(self, connection: AsyncConnection, *, reads_many: bool = True) -> list["Search"]:
        """Splits the search into searches that share no incident, and that can each use an index or the tallies.

        A word matches by its meaning or by its text, and no one index has both. The result holds only in the
        transaction of `connection`.
        """
        words = self.filters.words
        word, meaning = next(((word, meaning) for word in words if (meaning := meaning_of(word))), ("", None))
        if meaning is None or not self._may_use_text_index:
            return [await self.with_text_matches(connection)]
        plain = [other for other in words if not meaning_of(other)]
        others = [_lacks(tables.incidents, meaning)] if reads_many else []
        if (ids := await text_index.few_matches(connection, [word, *plain], *others)) is None:
            return [self]
        rest = self.with_filters(words=tuple(other for other in words if other != word))
        by_meaning = await replace(rest, meanings=(*self.meanings, meaning)).parts(connection, reads_many=reads_many)
        return [*by_meaning, replace(self, text_matches=ids, without_meanings=(meaning,))] if ids else by_meaning

    async def with_text_matches(self, connection: AsyncConnection) -> "Search":
        """Looks up rare words in the text index. The result holds only in the transaction of `connection`."""
        plain = [word for word in self.filters.words if not meaning_of(word)]
        if not plain or not self._may_use_text_index:
            return self
        return replace(self, text_matches=await text_index.few_matches(connection, plain))

    def conditions(self, table: Table) -> list[Condition]:
        """Every condition except the time range, for a table that has the columns of incidents."""
        conditions = list(self._conditions(table))
        # SQLite has no statistics. `likely` makes it choose the index of the first, most selective, condition.
        return [*conditions[:1], *map(self.likely, conditions[1:])]

    def likely(self, condition: Condition) -> Condition:
        return func.likely(condition) if self.database.path else condition

    def label_sets_with(self, requirement: Requirement) -> Select[Any]:
        """The label sets that have the requirement's key, with one of its values if it names any."""
        labels = tables.labels.c
        sets, has_key = select(labels.label_set), labels.key == requirement.key
        if not requirement.values:
            return sets.where(has_key)
        return sets.where(labels.value.in_(requirement.values), self.likely(has_key))

    def in_clusters(self, column: ColumnElement[str]) -> list[Condition]:
        choices = (self.filters.clusters or None, None if self.scope.cluster is None else [self.scope.cluster])
        return [column.in_(sorted(names)) for names in choices if names is not None]

    def in_namespaces(self, column: ColumnElement[str]) -> list[Condition]:
        choices = (self.filters.namespaces or None, self.scope.namespaces)
        return [column.in_(sorted(names)) for names in choices if names is not None]

    def in_workloads(self, table: Table, kind_column: str, name_column: str, *, roles: bool = False) -> list[Condition]:
        """The conditions on cluster, namespace and workload, for a table of usage. A role is named NAME:ROLE."""
        names = table.c[name_column]
        workloads = [
            and_(
                or_(names == name, *[names.startswith(f"{name}:", autoescape=True)] * roles),
                *([func.lower(table.c[kind_column]) == kind] if kind else ()),
            )
            for kind, name in self.filters.workloads
        ]
        conditions = self.in_clusters(table.c.cluster) + self.in_namespaces(table.c.namespace)
        return [*conditions, or_(*workloads)] if workloads else conditions

    def overlaps(self, start: ColumnElement[Any], end: ColumnElement[Any]) -> Iterator[Condition]:
        if self.filters.since:
            yield or_(end.is_(None), end >= self.filters.since)
        if self.filters.until:
            yield start <= self.filters.until

    def queries(self, columns: Sequence[ColumnElement[Any]], *extra: Condition) -> list[Select[Any]]:
        """A query for the matches that began in or just before the period, then one for the earlier matches."""
        incidents, filters, since = tables.incidents.c, self.filters, self.filters.since
        conditions = [*self.conditions(tables.incidents), *extra]
        # Of two bounds on the same side, SQLite may use the wider one for its index, so only the narrower one is given.
        if filters.began_before and not (filters.until and filters.until < filters.began_before):
            conditions.append(incidents.first_seen < filters.began_before)
        elif filters.until:
            conditions.append(incidents.first_seen <= filters.until)
        lower_bound = [incidents.first_seen >= filters.began_from] if filters.began_from else []
        if since is None:
            return [select(*columns).where(*conditions, *lower_bound)]
        recent = select(*columns).where(
            *conditions, or_(incidents.lasted_until.is_(None), incidents.lasted_until >= since)
        )
        cutoff = since - LONG_INCIDENT
        if filters.began_from and filters.began_from >= cutoff:
            return [recent.where(*lower_bound)]
        # Inside a function, the conditions cannot make the planner choose another index.
        matches = func.coalesce(and_(*conditions, *lower_bound, incidents.first_seen < cutoff), false())
        is_long = (incidents.long_until >= since, incidents.minute <= int(cutoff.timestamp() // 60))
        earlier = select(*columns).where(*is_long, matches).cte().prefix_with("MATERIALIZED")
        return [recent.where(incidents.first_seen >= cutoff), select(earlier)]

    @property
    def _sees_all_text(self) -> bool:
        return self.scope.namespaces is None and self.scope.logs is None

    @property
    def _may_use_text_index(self) -> bool:
        """The index has the text of all namespaces and logs, so the time of a lookup would tell what is in them."""
        filters = self.filters
        return self._sees_all_text and not (filters.ids or filters.pinned or filters.pods or filters.episodes)

    def _conditions(self, table: Table) -> Iterator[Condition]:
        """The most selective come first."""
        filters, scope, columns = self.filters, self.scope, table.c
        if self.text_matches is not None:
            yield columns.id.in_(self.text_matches) if self.text_matches else false()
        if filters.ids:
            yield matching.has_id(table, filters.ids)
        if filters.pinned:
            yield columns.id.in_(select(tables.pins.c.id))
        for name, values in (("pod", filters.pods), ("episode", filters.episodes)):
            if values:
                yield columns[name].in_(values)
        if filters.workloads:
            yield or_(*(matching.is_workload(table, kind, name) for kind, name in filters.workloads))
        yield from (matching.has_meaning(table, meaning) for meaning in self.meanings)
        if filters.nodes:
            yield columns.node.in_(filters.nodes)
        if self.label_sets is not None:
            yield columns.label_set.in_(self.label_sets)
        labels = [self._matches_label(table, requirement) for requirement in filters.selector]
        yield from () if self.is_paging else labels
        states = (*filters.states, *([IncidentState.BRIEF] if IncidentState.RESOLVED in filters.states else ()))
        states_are_rare = IncidentState.BRIEF not in states
        has_stand_ins = stand_ins.are_wanted(filters) and "pod" in columns
        stood_for = (Cause.QUEUED,) if has_stand_ins and Cause.UNSCHEDULABLE in filters.causes else ()
        choices = (
            ("state", states if states_are_rare else ()),
            ("namespace", filters.namespaces),
            ("cause", (*filters.causes, *stood_for)),
            ("category", filters.categories),
            ("cluster", filters.clusters),
            ("state", () if states_are_rare else states),
        )
        yield from (columns[name].in_(map(str, values)) for name, values in choices if values)
        if scope.namespaces is not None:
            yield columns.namespace.in_(sorted(scope.namespaces))
        if scope.cluster is not None:
            yield columns.cluster == scope.cluster
        if not states:
            yield columns.state != IncidentState.WITHDRAWN.value
        if filters.without_brief:
            yield columns.state != IncidentState.BRIEF.value
        if filters.excluded_causes and not filters.ids:
            is_known = columns.cause.not_in(map(str, filters.excluded_causes))
            yield or_(is_known, matching.has_stand_in(table)) if has_stand_ins else is_known
        yield from labels if self.is_paging else ()
        if table is tables.changes:  # For the incidents themselves, `queries` does this.
            yield from [columns.first_seen >= filters.began_from] if filters.began_from else ()
            yield from [columns.first_seen < filters.began_before] if filters.began_before else ()
        yield from (_lacks(table, meaning) for meaning in self.without_meanings)
        yield from (self._has_word(table, word) for word in filters.words)
        if filters.reason:
            yield matching.has_reason(table, filters.reason)

    def _has_word(self, table: Table, word: str) -> Condition:
        in_text = text_index.has_word(table, word, with_private=self._sees_all_text)
        return or_(matching.has_meaning(table, meaning), in_text) if (meaning := meaning_of(word)) else in_text

    def _matches_label(self, table: Table, requirement: Requirement) -> Condition:
        sets, label_set = self.label_sets_with(requirement), table.c.label_set
        found = sets.where(tables.labels.c.label_set == label_set).exists() if self.is_paging else label_set.in_(sets)
        return found if requirement.operator in ("In", "Exists") else ~found


def _lacks(table: Table, meaning: Meaning) -> Condition:
    """A comparison with a missing name is null, and so is its negation."""
    return ~func.coalesce(matching.has_meaning(table, meaning), false())
