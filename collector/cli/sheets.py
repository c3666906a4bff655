"""An eligibility sheet as a table, with alike nodes grouped."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from collector.cli import terminal
from collector.placement import units
from collector.placement.findings import Blocker, NodeRow
from collector.placement.sheet import distance

_GROUPS_SHOWN, _NAMES_SHOWN, _HOLDERS_SHOWN = 20, 2, 3


def table(rows: Sequence[NodeRow], *, wide: bool = False) -> Iterator[str]:
    """The nodes that came nearest stand first."""
    groups: defaultdict[object, list[NodeRow]] = defaultdict(list)
    for row in sorted(rows, key=distance):
        groups[
            row.name if wide else tuple((each.filter, each.resource or _kind(each)) for each in row.blockers)
        ].append(row)
    shown = list(groups.values())[: None if wide else _GROUPS_SHOWN]
    lines: list[Sequence[object]] = [("NODES", "FILTER", "WHY")]
    for group in shown:
        first, others = group[0], len(group) - _NAMES_SHOWN
        names = ", ".join(row.name for row in group[:_NAMES_SHOWN]) + (f" and {others:,} more" if others > 0 else "")
        reasons = [
            (each.filter, _why([row.blockers[place] for row in group])) for place, each in enumerate(first.blockers)
        ]
        for place, (name, why) in enumerate(reasons or [("none", first.warning or "eligible")]):
            lines.append(("" if place else names, name, why))
    if rows:
        yield from terminal.table(lines)
    if hidden := len(rows) - sum(map(len, shown)):
        yield f"and {hidden:,} more nodes, in -o json"


def _kind(blocker: Blocker) -> str:
    """Nodes that differ only in which pod is in the way are alike."""
    return " ".join(
        word
        for word in blocker.detail.split()
        if "/" not in word or blocker.filter not in ("InterPodAffinity", "NodePorts")
    )


def _why(alike: list[Blocker]) -> str:
    first = alike[0]
    if first.resource is None or first.requested is None:
        figures = "" if first.requested is None else f" ({first.requested} against {first.available})"
        return first.detail + figures + (", and the like" if any(each.detail != first.detail for each in alike) else "")
    name, free = first.resource, [each.available or 0 for each in alike]
    has = (
        units.show(name, max(free))
        if min(free) == max(free)
        else f"{units.show(name, min(free))} to {units.show(name, max(free))}"
    )
    holders = ", ".join(
        f"{each.namespace}/{each.name} {units.show(name, each.amount)}" for each in first.holders[:_HOLDERS_SHOWN]
    )
    note = (
        f"held by {holders}"
        if holders and len(alike) == 1
        else first.detail
        if len({each.detail for each in alike}) == 1
        else ""
    )
    return f"{name}: needs {units.show(name, first.requested)}, has {has} free" + (f"; {note}" if note else "")
