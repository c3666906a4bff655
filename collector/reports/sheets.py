"""Lays out an eligibility sheet as a table or a grid, grouping the nodes that are blocked for the same reasons."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from collector.placement import units
from collector.placement.model import Blocker, NodeRow
from collector.placement.sheet import distance, label
from collector.reports.table import Table, and_more

_GROUPS_SHOWN, _NAMES_SHOWN, _HOLDERS_SHOWN = 20, 2, 3


def table(rows: Sequence[NodeRow], *, wide: bool = False) -> Table:
    groups, note = _groups(rows, wide=wide)
    lines = []
    for group in groups:
        reasons = [(same[0].filter, _describe(same, with_resource=True)) for same in _blockers(group)]
        for index, reason in enumerate(reasons or [("none", group[0].warning or "eligible")]):
            lines.append(("" if index else _names(group), *reason))
    return Table(("Nodes", "Filter", "Reason"), lines, note)


def grid(rows: Sequence[NodeRow]) -> Table:
    """Has a column for each filter or resource that blocks some node. A cell is empty where the nodes pass."""
    groups, note = _groups(rows, wide=False)
    labels = [label(blocker) for group in groups for blocker in group[0].blockers]
    columns = list(dict.fromkeys(labels or ["All filters"]))
    lines = []
    for group in groups:
        reasons = [(label(same[0]), _describe(same, with_resource=False)) for same in _blockers(group)]
        cells = ("; ".join(text for name, text in reasons if name == column) for column in columns)
        lines.append((_names(group) + (f" ({group[0].warning})" if group[0].warning else ""), *cells))
    return Table(("Nodes", *columns), lines, note)


def _groups(rows: Sequence[NodeRow], *, wide: bool) -> tuple[list[list[NodeRow]], str]:
    """The nodes that are closest to fitting come first."""
    groups: defaultdict[object, list[NodeRow]] = defaultdict(list)
    for row in sorted(rows, key=distance):
        groups[row.name if wide else tuple(map(_group_key, row.blockers))].append(row)
    shown = list(groups.values())[: None if wide else _GROUPS_SHOWN]
    return shown, and_more(len(rows) - sum(map(len, shown)), " nodes in the JSON output")


def _group_key(blocker: Blocker) -> tuple[str, ...]:
    if blocker.filter in ("InterPodAffinity", "NodePorts"):
        # Ignore which pod is in the way. A stored blocker has that pod only as NAMESPACE/NAME in its detail.
        return blocker.filter, *(word for word in blocker.detail.split() if "/" not in word)
    return blocker.filter, blocker.resource or blocker.detail


def _names(group: list[NodeRow]) -> str:
    return f"{', '.join(row.name for row in group[:_NAMES_SHOWN])} {and_more(len(group) - _NAMES_SHOWN)}".rstrip()


def _blockers(group: list[NodeRow]) -> Iterator[tuple[Blocker, ...]]:
    """Yields, for each reason that blocks the group, the blocker of every node."""
    return zip(*(row.blockers for row in group), strict=True)


def _describe(blockers: Sequence[Blocker], *, with_resource: bool) -> str:
    first = blockers[0]
    same_detail = all(blocker.detail == first.detail for blocker in blockers)
    if first.filter == "DynamicResources":
        return first.detail + _device_holders(blockers)
    if first.resource is None or first.requested is None:
        figures = "" if first.requested is None else f" ({first.requested} needed, {first.available} allowed)"
        return first.detail + figures + ("" if same_detail else ", or similar")
    show = partial(units.show, first.resource)
    available = [blocker.available or 0 for blocker in blockers]
    free = " to ".join(map(show, sorted({min(available), max(available)})))
    note = first.detail if same_detail else ""
    if first.holders and len(blockers) == 1:
        holders = (f"{pod.namespace}/{pod.name} ({show(pod.amount)})" for pod in first.holders[:_HOLDERS_SHOWN])
        note = f"reserved by {', '.join(holders)}{' and others' * (len(first.holders) > _HOLDERS_SHOWN)}"
    prefix = f"{first.resource}: " if with_resource else ""
    return f"{prefix}needs {show(first.requested)}, has {free} free" + (f"; {note}" if note else "")


def _device_holders(blockers: Sequence[Blocker]) -> str:
    holders = [holder for blocker in blockers for holder in blocker.holders]
    named = ", ".join(f"{holder.namespace}/{holder.name} ({holder.amount})" for holder in holders[:_HOLDERS_SHOWN])
    return f"; held by {named}{' and others' * (len(holders) > _HOLDERS_SHOWN)}" if holders else ""
