"""The SQL conditions on an incident's id, workload, reason and words."""

from collections.abc import Iterator, Sequence

from sqlalchemy import ColumnElement, FromClause, and_, false, func, or_

from collector.incidents.model.causes import Cause
from collector.kube.kinds import canonical_kind
from collector.query import stand_ins
from collector.query.grouping import family_name
from collector.query.patterns import SHORT_LIVED_KINDS, WILDCARD, name_expression, reason_expression
from collector.query.words import IdPrefix, Meaning, OneOfCauses, QualifiedName

Condition = ColumnElement[bool]


def has_stand_in(table: FromClause) -> Condition:
    return and_(table.c.cause == str(Cause.QUEUED), table.c.pod.is_not(None))


def has_id(table: FromClause, prefixes: Sequence[str]) -> Condition:
    paired_ids = filter(None, map(stand_ins.paired_id, prefixes))
    paired = [and_(table.c.id == other, has_stand_in(table)) for other in paired_ids]
    return or_(*(_starts_with(table.c.id, prefix) for prefix in prefixes), *paired)


def is_workload(table: FromClause, kind: str | None, name: str) -> Condition:
    """A pod whose owner is unknown is its own workload."""
    columns = table.c
    if kind == "pod" or WILDCARD in name or "*" in name:
        family = family_name(name.replace(WILDCARD, "0").replace("*", "0"))
        owners = [owner for owner in SHORT_LIVED_KINDS if kind in (None, owner.lower())]
        in_family = columns.family.in_(f"{owner}/{stem}" for owner in owners for stem in dict.fromkeys((family, name)))
        if "*" in name and name in (family, "*"):
            return in_family
        own_name, pattern = func.coalesce(columns.workload_name, columns.pod, WILDCARD), name.replace("*", WILDCARD)
        return and_(
            in_family, own_name.regexp_match(name_expression(pattern)) if WILDCARD in pattern else own_name == name
        )
    has_name = columns.workload_name == name
    # Without `coalesce`, PostgreSQL expects few rows of the kind, and sorts all of a workload's incidents.
    return and_(has_name, func.coalesce(func.lower(columns.workload_kind) == kind, false())) if kind else has_name


def has_reason(table: FromClause, reason: str) -> Condition:
    return table.c.text.regexp_match(reason_expression(reason))


def has_meaning(table: FromClause, meaning: Meaning) -> Condition:
    """Can use an index. For causes, it also works on the tallies."""
    match meaning:
        case OneOfCauses(causes):
            return table.c.cause.in_(map(str, causes))
        case IdPrefix(prefix):
            return or_(has_id(table, [prefix]), _starts_with(table.c.episode, prefix))
        case QualifiedName(qualifiers, name):
            return or_(*_readings(table, qualifiers, name))


def _readings(table: FromClause, qualifiers: tuple[str, ...], name: str) -> Iterator[Condition]:
    """With one qualifier, it may be a namespace or a kind."""
    columns, kind = table.c, (canonical_kind(qualifiers[-1]) or qualifiers[-1]).lower()
    # Inside a function, the namespace cannot make the planner choose its index over that of the name.
    in_namespace = func.coalesce(columns.namespace == qualifiers[0], false())
    of_kind = [is_workload(table, kind, name), *[columns.pod == name] * (kind == "pod")]
    if len(qualifiers) > 1:
        yield from (and_(condition, in_namespace) for condition in of_kind)
        return
    yield from (*of_kind, *[columns.node == name] * (kind in ("node", "nodes", "no")))
    yield from (and_(condition, in_namespace) for condition in (is_workload(table, None, name), columns.pod == name))


def _starts_with(column: ColumnElement[str], prefix: str) -> Condition:
    """Written as a range, which can use an index. Ids are hexadecimal, and every collation sorts "z" after them."""
    return and_(column >= prefix, column < prefix + "z") if not prefix.strip("0123456789abcdef") else false()
